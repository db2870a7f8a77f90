import NetQueueWire
import Synchronization

/// Where a ``RequestQueue`` keeps its jobs: in this process, or with the daemon.
protocol QueueBackend: Sendable {
    func register(_ client: Client) async throws
    /// `settings` are the client's, with the request's on top.
    func submit(_ job: NewJob, effects: WriteEffects?, settings: RequestSettings, client: Client) async throws -> JobID
    func job(_ id: JobID) async throws -> JobStatus
    func waitForEnd(of id: JobID) async throws -> JobStatus
    func response(of id: JobID) async throws -> (response: RawResponse, isTruncated: Bool)?
    /// The jobs that are this app's and match, oldest first.
    func jobs(_ filter: JobFilter, limit: Int) async throws -> [JobStatus]
    func perform(_ action: DaemonClient.Action, on id: JobID) async throws
    func flush() async throws
    func resume(_ origin: Origin) async throws
    /// Whether each of this app's unfinished jobs waits for a login, a paused destination, or a server that was found
    /// unreachable after the last flush.
    func isStalled() async throws -> Bool
    func status() async throws -> QueueStatus
    /// Raises `signal` whenever the jobs whose label starts with `label` may have changed, or what they wait for, and
    /// finishes it when the queue is closed. That lasts for as long as the result is kept.
    func watch(label: String?, _ signal: ChangeSignal) -> Cleanup
    func close() async throws
}

/// Runs a backend's operation and converts its errors, which are not public types, to `RequestError`.
func withQueueErrors<Value>(_ operation: () async throws -> Value) async throws -> Value {
    do {
        return try await operation()
    } catch {
        throw RequestError.fromQueue(error)
    }
}

extension RequestError {
    static func fromQueue(_ error: any Error) -> any Error {
        switch error {
        case is RequestError, is CancellationError: error
        case let error as SubmissionUnconfirmed:
            RequestError(.queue, "\(error); its key is \(error.key)", mayHaveBeenSent: true)
        case _ where error is InputError || (error as? DaemonRefusal)?.status == 400:
            RequestError(.invalidRequest, "\(error)")
        default: RequestError(.queue, "\(error)")
        }
    }
}

/// The signals of a queue's sequences, which end when it is closed.
final class OpenSignals: Sendable {
    private let signals = Mutex<[ObjectIdentifier: ChangeSignal]>([:])

    /// Keeps a signal until the result is released, and then calls `unsubscribe`.
    func add(_ signal: ChangeSignal, unsubscribe: @escaping @Sendable () -> Void) -> Cleanup {
        signals.withLock { $0[ObjectIdentifier(signal)] = signal }
        return Cleanup {
            self.signals.withLock { $0[ObjectIdentifier(signal)] = nil }
            unsubscribe()
        }
    }

    func raiseAll() {
        for signal in signals.withLock({ $0 }).values { signal.raise() }
    }

    func finishAll() {
        for signal in signals.withLock({ $0 }).values { signal.finish() }
    }
}

extension NewJob {
    init(_ request: RawRequest, settings: RequestSettings, client: Client) throws {
        var request = request
        let substitutions = try Placeholder.extract(from: &request)
        var headers = request.headers
        if let header = headers.first(where: { $0.name.hasPrefix(JobOption.headerPrefix) }) {
            throw InputError("the header \(header.name) is reserved; use QueueOptions")
        }
        var options = settings.job
        options.substitutions = substitutions
        options.key = options.key ?? headers[.idempotencyKey]
        headers[.idempotencyKey] = nil
        if options.lane == nil, settings.usesClientLane { options.lane = client.jobName }
        options.label = JobMetadata.label(client: client.jobName)
        // A status that `Expect` accepts must count as delivered too.
        options.successOn += settings.checks.expectedBeyondSuccess
        try options.validate()
        self.init(request.method, JobTarget(request.url), headers: headers, body: request.body, options: options)
    }
}
