import FoundationEssentials
import NetQueueWire

/// A handle on a queued request, which gives its typed result and controls its job.
///
/// Dropping a ticket changes nothing. Its errors are ``RequestError``s.
public struct Ticket<Value: Sendable>: Sendable, Identifiable, CustomStringConvertible {
    /// The job's id, from which ``RequestQueue/ticket(_:for:using:)`` makes the ticket again.
    public let id: JobID
    let prepared: PreparedRequest<Value>
    let backend: any QueueBackend

    /// The result, once the job has ended, however long that takes. Cancelling the wait leaves the job queued.
    public var value: Value {
        get async throws { try await response.value }
    }

    /// The result with its status and headers, once the job has ended.
    public var response: Response<Value> {
        get async throws {
            let job = try await withQueueErrors { try await backend.waitForEnd(of: id) }
            do {
                return try await read(job)
            } catch {
                throw RequestError.addingContext(error, request: RawRequest(job.method, job.url))
            }
        }
    }

    /// Waits until the job has ended, writes its response's body to a file, and returns the number of bytes.
    ///
    /// This is how a download is collected, since the body never has to fit in memory. The file appears only once it is
    /// whole and on disk. The queue keeps its own copy until ``remove()``.
    @discardableResult
    public func save(to path: String) async throws -> Int {
        let job = try await withQueueErrors { try await backend.waitForEnd(of: id) }
        guard job.state == .delivered, let stored = try await withQueueErrors({ try await backend.response(of: id) })
        else {
            _ = try await response
            throw RequestError(.undelivered, "the job \(id) has no response", mayHaveBeenSent: true)
        }
        guard !stored.isTruncated else {
            throw RequestError(.tooLarge, "the response was cut; queue it as a download", mayHaveBeenSent: true)
        }
        let file = try DownloadFile(path: path, url: "job \(id)", headers: Headers())
        _ = try await file.openForApp()
        return try await withQueueErrors {
            try await DownloadFile.save(ResumingDownload.Answer(stored.response), to: file) { _, _ in }
        }
    }

    /// The job's current status.
    public var status: JobStatus {
        get async throws { try await withQueueErrors { try await backend.job(id) } }
    }

    /// The job's id.
    public var description: String { id.description }

    /// Makes sure that the job is not sent again. An attempt under way may still deliver it.
    public func cancel() async throws { try await perform(.cancel) }
    /// Puts a failed job back at its old place. A cancelled one cannot be retried.
    public func retry() async throws { try await perform(.retry) }
    /// Keeps the job back, and its lane with it, until ``release()``.
    public func hold() async throws { try await perform(.hold) }
    /// Lets a held job go on.
    public func release() async throws { try await perform(.release) }
    /// Forgets the job, with its result and its key.
    public func remove() async throws { try await perform(.remove) }

    private func perform(_ action: DaemonClient.Action) async throws {
        try await withQueueErrors { try await backend.perform(action, on: id) }
    }

    private func read(_ job: JobStatus) async throws -> Response<Value> {
        let wasAnswered = job.state == .delivered || job.reason == .rejected || job.reason == .exhausted
        guard wasAnswered, var stored = try await withQueueErrors({ try await backend.response(of: id) }) else {
            let cause = [job.reason?.description, job.note?.printable].compactMap { $0 }.joined(separator: ": ")
            throw RequestError(
                .undelivered, "the job \(job.id) is \(job.state.rawValue) (\(cause))",
                mayHaveBeenSent: job.attempts > 0 || job.reason == .uncertain)
        }
        var prepared = prepared
        let readsBody = Value.self != Void.self || !prepared.settings.checks.validations.isEmpty
        // A download can be larger than memory should hold, and one can wait for it without wanting it there.
        let isOversized = stored.response.body.length ?? 0 > prepared.settings.pipeline.bodyLimit
        if stored.isTruncated || (isOversized && !readsBody && job.state == .delivered) {
            if job.state == .delivered, readsBody {
                let kept = stored.response.body.length.map { " after \($0.asByteSize)" } ?? ""
                throw RequestError(.tooLarge, "delivered, but the response was cut\(kept)", mayHaveBeenSent: true)
            }
            // The truncated body is dropped, because `ErrorBody` could decode it as if it were complete.
            stored.response.body = .empty
        }
        let response = try await stored.response.collect(
            upTo: prepared.settings.pipeline.bodyLimit, answering: RawRequest(job.method, job.url))
        guard job.state == .delivered else {
            throw prepared.settings.checks.refusal(of: response, coding: prepared.settings.coding)
        }
        // A job that was delivered with a status outside 2xx had it in `successOn`, so `Expect` must accept it.
        if !response.raw.isSuccess { prepared.settings.checks.expected = { _ in true } }
        return try prepared.read(response)
    }
}
