extension QueueOptions {
    /// A protocol that uploads a body in pieces, so that a broken link costs only the piece under way.
    public struct Upload: Hashable, Sendable {
        let kind: UploadKind

        /// tus 1.0. The request's URL is the creation URL, and the job's result is the upload's URL as text.
        public static let tus = Self(kind: .tus)
        /// S3's multipart upload. The request's URL is the object's.
        public static let s3 = Self(kind: .s3)
    }

    /// Makes a job a resumable upload.
    ///
    ///     try await queue.enqueue(clip, using: client) { QueueOptions(upload: .tus) }
    public init(upload: Upload) { self.init(parts: .change { $0.job.upload = upload.kind }) }

    /// Makes a job a resumable download, which keeps its whole response. ``Ticket/save(to:)`` collects it.
    ///
    /// - Parameters:
    ///   - download: Whether it is one.
    ///   - sha256: What the file must hash to, in hexadecimal. If it does not, the job fails.
    public init(download: Bool, sha256: String? = nil) {
        self.init(
            parts: .change { settings in
                settings.job.isDownload = download
                settings.job.sha256 = sha256?.lowercased()
            })
    }
}
