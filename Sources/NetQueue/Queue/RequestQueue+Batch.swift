extension RequestQueue {
    /// How a ``Route`` joins jobs into one request. Each job keeps its own ticket, whose value is the batch's response.
    ///
    ///     var settings = RequestQueue.Settings()
    ///     let batch = RequestQueue.Batch(.json(wrap: "events"), to: "/bulk", wait: .seconds(30))
    ///     settings.routes = [RequestQueue.Route("https://api.example/events", batch: batch, compresses: true)]
    public struct Batch: Sendable {
        /// How bodies are joined.
        public struct Format: Sendable {
            fileprivate let kind: BatchSettings.Format
            fileprivate var wrap: String?

            /// With a newline between them.
            public static let lines = Format(kind: .lines)
            /// As one JSON array. A body that is an array is spliced in.
            public static let json = Format(kind: .json)
            /// As they are, which merges protobuf messages.
            public static let bytes = Format(kind: .bytes)

            /// As one JSON array, which is the member `wrap` of an object.
            public static func json(wrap: String) -> Format { Format(kind: .json, wrap: wrap) }
        }

        private var settings: BatchSettings

        /// Describes batches.
        ///
        /// - Parameters:
        ///   - format: How bodies are joined.
        ///   - path: Where on the server batches go, in place of their jobs' path.
        ///   - maxJobs: The most jobs in one batch; by default 5,000.
        ///   - maxSize: The most bytes in one batch, before compression; by default 1 MiB.
        ///   - wait: How long a job waits for its batch to fill. A flush ends the wait.
        public init(
            _ format: Format, to path: String? = nil, maxJobs: Int? = nil, maxSize: Int? = nil, wait: Duration = .zero
        ) {
            settings = BatchSettings(format: format.kind)
            settings.wrap = format.wrap
            settings.to = path
            settings.maxJobs = maxJobs ?? settings.maxJobs
            settings.maxSize = maxSize ?? settings.maxSize
            settings.wait = wait
        }

        func validated() throws -> BatchSettings {
            if let path = settings.to { try BatchSettings.validate(path: path) }
            guard BatchSettings.maxJobsRange.contains(settings.maxJobs) else {
                throw InputError("a batch's maxJobs must be from 1 to \(BatchSettings.maxJobsRange.upperBound)")
            }
            guard BatchSettings.maxSizeRange.contains(settings.maxSize) else {
                throw InputError(
                    "a batch's maxSize must be from 1 byte to \(BatchSettings.maxSizeRange.upperBound.asByteSize)")
            }
            guard (.zero ... .longest).contains(settings.wait) else {
                throw InputError("a batch's wait must be from zero to \(Duration.longest.roughText)")
            }
            guard (1...Limits.name).contains(settings.wrap?.utf8.count ?? 1) else {
                throw InputError("a batch's wrap must have from 1 to \(Limits.name) bytes")
            }
            return settings
        }
    }
}
