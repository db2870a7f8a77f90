import NetQueueCore

/// How a route joins jobs into one request: its `batch`. docs/batches.md describes each key.
package struct BatchSettings: Equatable, Sendable {
    /// The raw values are stored.
    package enum Format: String, CaseIterable, Sendable {
        case lines, json, bytes
    }

    package static let maxJobsRange = 1...100_000
    /// A batch is built in memory, which this bounds.
    package static let maxSizeRange = 1...(64 << 20)
    /// A body over `maxSize` is a batch of one up to this size, and beyond it goes as it was given.
    private static let largestSingleBody = 16 << 20

    package var format: Format
    /// The member of an object that holds the `json` array.
    package var wrap: String?
    /// Where batches go in place of their jobs' path, relative to the upstream's `url`.
    package var to: String?
    package var maxJobs = 5000
    /// Of the joined body, before it is compressed.
    package var maxSize = 1 << 20
    /// How long a job waits for its batch to fill.
    package var wait = Duration.zero

    package init(format: Format) { self.format = format }

    var largestBody: Int { max(maxSize, Self.largestSingleBody) }

    /// Throws unless `path` can be the value of ``to``.
    package static func validate(path: String) throws {
        try RawURL.validate(target: path)
        guard !path.utf8.contains(UInt8(ascii: "#")), !RawURL.hasParentSegment(path.cut(at: "?")?.before ?? path)
        else { throw InputError("the path of batches takes no fragment or \"..\"") }
    }

    /// How a job's batch is written. It keeps the job's query, unless ``to`` has its own.
    func encoding(for job: QueuedJob, under upstream: Upstream?, compresses: Bool) -> BatchEncoding {
        var encoding = BatchEncoding(format: format, wrap: wrap, isCompressed: compresses)
        guard var path = to else { return encoding }
        if path.cut(at: "?") == nil, let query = job.path.cut(at: "?")?.after { path += "?" + query }
        if case .origin = job.partition.base, let upstream { path = upstream.url(for: path).target }
        encoding.path = path
        return encoding
    }
}

/// A route's `compress`.
package enum Compression: CaseIterable, Sendable {
    case gzip
}

extension JobOptions {
    /// Whether nothing in them needs the job to be a request of its own.
    var allowBatching: Bool { !atMostOnce && !hasParents && !isTransfer && record == nil }

    /// Without the options that concern one job alone. Jobs join only if the rest are equal, since those decide how the
    /// request is sent and what its answer means.
    var sharedByBatch: JobOptions {
        var shared = self
        shared.key = nil
        shared.isStrict = false
        shared.replace = nil
        shared.delay = nil
        shared.at = nil
        shared.expire = nil
        shared.priority = 0
        shared.credential = nil
        shared.label = nil
        shared.userInfo = nil
        return shared
    }
}

extension Headers {
    /// Headers that sign, check or place the body's exact bytes.
    private static let boundToBody: [Header.Name] = [
        "Content-MD5", "Content-Digest", "Repr-Digest", "Digest", "Content-Range", "webhook-signature",
        "x-amz-content-sha256", "x-ms-content-sha256", "x-ms-content-crc64", "x-goog-hash", "X-Hub-Signature",
        "X-Hub-Signature-256", "Stripe-Signature", "svix-signature",
    ]

    /// Whether a change to the body would make one of them wrong.
    var areBoundToBody: Bool { contains { Self.boundToBody.contains($0.name) || $0.name.hasPrefix("x-amz-checksum-") } }

    var declareGzip: Bool {
        self[.contentEncoding].map { ["gzip", "x-gzip"].contains($0.trimmed.lowercased()) } ?? false
    }

    /// A form in which those of jobs that may join are equal, or nil if their job can join no other.
    var sharedByBatch: [Header]? {
        guard !areBoundToBody, declareGzip || !contains(.contentEncoding) else { return nil }
        return filter { $0.name != .contentEncoding }
            .sorted { $0.name.rawValue.lowercased() < $1.name.rawValue.lowercased() }
    }
}
