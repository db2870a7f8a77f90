import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import Synchronization

/// The running hashes of the bytes that a download has spooled. They are kept between attempts, so that the bytes are
/// read back only after a restart.
final class DownloadHashes: Sendable {
    let bodyName: String
    private let state: Mutex<(size: Int, digest: Digest.Builder, sha256: SHA256?)>

    init(bodyName: String, withSHA256: Bool) {
        self.bodyName = bodyName
        state = Mutex((0, Digest.Builder(), withSHA256 ? SHA256() : nil))
    }

    var size: Int { state.withLock { $0.size } }
    var digest: Digest { state.withLock { $0.digest.digestSoFar } }
    var sha256: String? { state.withLock { $0.sha256 }?.finish().hex }

    func add(_ chunk: Data) async throws {
        try await BlockingExecutor.compute(bytes: chunk.count) { [self] in
            state.withLock { state in
                state.size += chunk.count
                state.digest.add(chunk)
                state.sha256?.add(chunk)
            }
        }
    }
}

/// The start of one version of a file, in the spool, and the checkpoint from which it can be continued.
struct PartialDownload {
    private static let format = 1

    /// The head of the response that began it, which becomes the job's.
    let status: Int
    let headers: Headers
    /// The path that answered, after any redirects. A validator means nothing for another one.
    let sourcePath: String
    /// Nil if it cannot be continued.
    var resumePoint: ResumePoint?
    var total: Int?

    private let attempt: TransferAttempt
    private let writer: any SpoolWriter
    private let hashes: DownloadHashes

    var size: Int { hashes.size }

    /// Starts on the body of a whole response, and drops any earlier bytes.
    init(starting response: RawResponse, in attempt: TransferAttempt) async throws {
        self.attempt = attempt
        status = response.status
        headers = response.headers
        sourcePath = (response.redirectedTo ?? attempt.request.url).path
        resumePoint = attempt.request.method == .get ? ResumePoint(response) : nil
        total = response.body.length
        writer = try await attempt.committer.traits.spool.create()
        hashes = DownloadHashes(bodyName: writer.name, withSHA256: attempt.job.options.sha256 != nil)
        attempt.tracked.download.withLock { [hashes] in $0 = hashes }
    }

    /// Opens what the attempt's checkpoint holds. Nil if that is nothing, or is no longer intact.
    init?(resuming attempt: TransferAttempt) async throws {
        let checkpoint = attempt.checkpoint
        guard let name = checkpoint.partialBody, checkpoint.done > 0 else { return nil }
        self.attempt = attempt
        total = checkpoint.total
        let spool = attempt.committer.traits.spool
        do {
            var reader = try RecordReader(checkpoint.state, version: Self.format)
            status = try reader.int()
            headers = try reader.headers()
            sourcePath = try reader.string()
            resumePoint = try ResumePoint(from: &reader)
            hashes = try await Self.hashes(ofFirst: checkpoint.done, of: name, in: attempt)
            guard try hashes.digest == reader.digest() else { return nil }
            writer = try await spool.resume(name, at: checkpoint.done)
        } catch RecordError.damaged {
            return nil
        }
    }

    private static func hashes(ofFirst size: Int, of name: String, in attempt: TransferAttempt) async throws
        -> DownloadHashes
    {
        if let known = attempt.tracked.download.withLock({ $0 }), known.bodyName == name, known.size == size {
            return known
        }
        let hashes = DownloadHashes(bodyName: name, withSHA256: attempt.job.options.sha256 != nil)
        for try await chunk in try await attempt.committer.traits.spool.read(name, range: 0..<size) {
            try Task.checkCancellation()
            try await hashes.add(chunk)
        }
        attempt.tracked.download.withLock { $0 = hashes }
        return hashes
    }

    func append(_ chunk: Data) async throws {
        async let hashed: Void = hashes.add(chunk)
        try await writer.append(chunk)
        try await hashed
        attempt.tracked.advance(to: size, of: total)
    }

    /// Makes the bytes so far durable, if they can be continued, and reserves the download's share of `max_size`.
    func saveCheckpoint() async throws {
        var checkpoint = Checkpoint(total: total, partialBody: writer.name, reserved: total ?? size)
        if let resumePoint, hashes.size > 0 {
            var record = RecordWriter(version: Self.format)
            record.write(status)
            record.write(headers)
            record.write(sourcePath)
            resumePoint.write(to: &record)
            record.write(hashes.digest)
            checkpoint.state = record.data
            checkpoint.done = hashes.size
            if checkpoint != attempt.checkpoint { try await writer.sync() }
        }
        try await attempt.save(checkpoint)
    }

    /// Ends the body, and returns it with its SHA-256 if the job has one to compare.
    func finish() async throws -> (body: StoredBody, sha256: String?) {
        if total == nil { try await saveCheckpoint() }
        try await writer.finish()
        return (StoredBody(size: size, digest: hashes.digest, place: .spooled(name: writer.name)), hashes.sha256)
    }

    /// Removes the body, if no checkpoint has come to refer to it.
    func discard() { attempt.committer.traits.spool.remove([writer.name]) }
}
