import FoundationEssentials
import NetQueueCore
import Synchronization

/// A way to carry one job in several requests: tus, S3 multipart, or a download by ranges.
protocol TransferProtocol: Sendable {
    /// Goes on from the attempt's checkpoint, and returns the job's response.
    ///
    /// A response that stops the transfer is returned too, and is judged as any job's would be. A `RequestError` is
    /// passed on. Neither spends the attempt if a checkpoint with more bytes done has been saved.
    func run(_ attempt: TransferAttempt) async throws -> RawResponse
}

/// Ends a transfer as failed, for a reason that no status code expresses.
struct TransferFailure: Error {
    var reason = EndReason.rejected
    var note: String
    /// The status of the answer that showed it.
    var status: Int?
}

/// Ends an attempt without spending it, because the server has asked for a wait.
struct TransferPostponed: Error {
    var delay: Duration
    var cause: String
}

extension RequestError {
    /// Something unexpected from a transfer's server that is worth another attempt.
    static func setback(_ message: String) -> RequestError {
        RequestError(.unexpectedResponse, message, mayHaveBeenSent: true)
    }

    static var lostUpload: RequestError { setback("the server has lost the upload, which will start again") }
}

/// One attempt at a transfer, with all that a ``TransferProtocol`` may do: send requests, read ranges of the job's
/// body, and save checkpoints.
final class TransferAttempt: Sendable {
    private struct State {
        var checkpoint: Checkpoint
        var hasStartedAgain = false
        /// The bytes that each request under way has sent, by its number.
        var sending: [Int: Int] = [:]
        var requestCount = 0
    }

    let job: QueuedJob
    /// The job as one plain request, with its `Idempotency-Key`. An upload's has no body; see ``body(_:)``.
    let request: RawRequest
    let target: ResolvedTarget
    let policy: RetryPolicy
    let tracked: TrackedTransfer
    let committer: GroupCommitter
    private let maxSize: Int
    private let executor: any Transport
    private let state: Mutex<State>

    init(
        job: QueuedJob, request: RawRequest, target: ResolvedTarget, policy: RetryPolicy, maxSize: Int,
        executor: any Transport, committer: GroupCommitter, tracked: TrackedTransfer
    ) {
        self.job = job
        self.request = request
        self.target = target
        self.policy = policy
        self.maxSize = maxSize
        self.executor = executor
        self.committer = committer
        self.tracked = tracked
        state = Mutex(State(checkpoint: job.checkpoint ?? Checkpoint()))
    }

    var time: any TimeSource { committer.traits.clock.source }

    // MARK: Checkpoints

    /// The last one that was saved, by this attempt or an earlier one.
    var checkpoint: Checkpoint { state.withLock { $0.checkpoint } }

    /// Returns once the checkpoint is on disk. It works in a cancelled task too, so that a stop loses nothing.
    func save(_ new: Checkpoint) async throws {
        guard new != checkpoint else { return }
        try await committer.write { [id = job.id, rate = tracked.progress.rate, maxSize] in
            try $0.save(new, of: id, rate: rate ?? 0, maxSize: maxSize)
        }
        let isBehind = state.withLock { state in
            let isBehind = new.done < state.checkpoint.done
            if isBehind { state.hasStartedAgain = true }
            state.checkpoint = new
            return isBehind
        }
        if isBehind { tracked.startAgain(from: new.done) }
        tracked.advance(to: new.done, of: new.total)
    }

    /// Whether the next attempt has less to do. After a new start, only a point that was never reached before counts.
    /// Otherwise a server that forgets every upload, or ignores every range, would be tried for ever without a pause.
    var hasMadeProgress: Bool {
        let before = job.sections.transfer ?? TransferState()
        return state.withLock { $0.checkpoint.done > ($0.hasStartedAgain ? before.furthest : before.checkpoint.done) }
    }

    /// The ``Checkpoint/cleanup`` that sends a `DELETE` to `url`. A 404 or 410 counts as done.
    func cleanup(deleting url: RawURL, adding headers: Headers = Headers()) -> Checkpoint.Cleanup {
        let delete = request(.delete, url)
        var place = url.description
        // By its upstream's name, it keeps that upstream's settings, and follows a change of its `url`.
        if case .upstream(let name) = job.partition.base, let root = target.upstream?.url(for: "/"),
            url.origin == root.origin, url.target.utf8.starts(with: root.target.utf8)
        {
            place = name + ":" + String(decoding: url.target.utf8.dropFirst(root.target.utf8.count - 1), as: UTF8.self)
        }
        return Checkpoint.Cleanup(
            target: place, headers: Headers(delete.headers.filter { !headers.contains($0.name) } + headers),
            hasLeftOrigin: delete.hasLeftOrigin)
    }

    // MARK: Requests

    /// A request of the protocol's own. It has the job's settings and headers, but not its key, its conditions or what
    /// describes its body. To another origin it carries no header or credential of the job's.
    func request(_ method: HTTPMethod, _ url: RawURL) -> RawRequest {
        var new = request
        new.method = method
        new.url = url
        new.body = .empty
        new.headers.removeAll {
            $0.name == .idempotencyKey || $0.name.hasPrefix("Content-") || $0.name.hasPrefix("If-")
        }
        if !request.url.origin.covers(url.origin) { new.leaveOrigin() }
        return new
    }

    /// Some of the job's body, which can be read any number of times. The body's last bytes are given out only if all
    /// of it is intact.
    func body(_ range: Range<Int>) -> RawBody { tracked.upload.read(range) }

    /// Sends one request. With `countsAsProgress`, its body is shown as done while it goes out. Requests may overlap.
    func send(_ request: RawRequest, countsAsProgress: Bool = false) async throws -> RawResponse {
        var request = request
        let number = state.withLock { state in
            state.requestCount += 1
            if countsAsProgress { state.sending[state.requestCount] = 0 }
            return state.requestCount
        }
        defer { state.withLock { $0.sending[number] = nil } }
        if countsAsProgress {
            request.transfer.onProgress = { [self] progress in
                let done = state.withLock { state in
                    if state.sending[number] != nil { state.sending[number] = progress.sent }
                    return state.sending.values.reduce(state.checkpoint.done, +)
                }
                tracked.advance(to: min(done, job.body.size))
            }
        }
        try Task.checkCancellation()
        let response = try await executor.send(request)
        if response.isSuccess { tracked.reportAnswer() }
        return response
    }

    /// Sends a request that creates an upload. If the attempt is stopped meanwhile, the request gets a moment to end,
    /// since an upload whose name was never learned could not be removed from the server.
    func sendCreation(_ request: RawRequest) async throws -> RawResponse {
        try Task.checkCancellation()
        let creation = Task {
            var response = try await send(request)
            if response.isSuccess { response.body = RawBody(try await response.body.collect(upTo: 1 << 20)) }
            return response
        }
        return try await withTaskCancellationHandler {
            try await creation.value
        } onCancel: {
            Task { [time] in
                try? await time.sleep(for: .seconds(5))
                creation.cancel()
            }
        }
    }
}

extension RawRequest {
    /// Takes everything that could identify the sender out of a request for an origin that a server has named.
    mutating func leaveOrigin() {
        hasLeftOrigin = true
        identity = nil
        transfer.clientCertificate = nil
        transfer.clientKey = nil
        headers.removeAll { $0.name != .userAgent && $0.name != "Tus-Resumable" }
    }
}
