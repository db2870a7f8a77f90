import NetQueueWire

/// How a queue's jobs stand. Of the daemon's, only those of this queue's clients count.
public struct QueueStatus: Hashable, Sendable {
    /// How many jobs are on their way, including any that are being sent now.
    public var waiting = 0
    /// How many jobs are held.
    public var held = 0
    /// How many jobs have failed, and have not been retried or removed.
    public var failed = 0
    /// Whether a job waits for the network. A queue without jobs tries no server, so it is never offline.
    public var isOffline = false
    /// Whether a job waits for its client, or its credential, to log in.
    public var needsLogin = false

    /// Makes the status of an empty queue.
    public init() {}

    mutating func add(_ count: Int, in state: JobState) {
        switch state {
        case .waiting, .running: waiting += count
        case .held: held += count
        case .failed: failed += count
        case .delivered, .cancelled: break
        }
    }
}

extension RequestQueue {
    /// A client's unfinished and failed endpoints of one type, oldest first: now, and after each change.
    ///
    ///     for try await edits in queue.changes(of: AddTodo.self, using: client) { show(edits.map(\.endpoint.title)) }
    ///
    /// The sequence outlasts a restart of the daemon. It ends when its task is cancelled or the queue is closed.
    public func changes<Operation>(of type: Operation.Type, using client: Client = .current)
        -> LiveSequence<[Queued<Operation>]>
    {
        let label = JobMetadata.label(client: client.jobName, kind: type.kind)
        return LiveSequence {
            QueueStateSource(backend: backend, label: label) {
                let jobs = try await backend.jobs(JobFilter(states: Self.kept, label: label), limit: .max)
                return (jobs, jobs.contains { $0.state == .running })
            } present: { jobs in
                jobs.compactMap { queued(type, $0, using: client) }
            }
        }
    }

    /// The queue's status: now, and after each change.
    ///
    /// The sequence outlasts a restart of the daemon. It ends when its task is cancelled or the queue is closed.
    public var statuses: LiveSequence<QueueStatus> {
        LiveSequence { [backend] in
            QueueStateSource(backend: backend, label: nil) {
                (try await backend.status(), false)
            } present: {
                $0
            }
        }
    }
}

/// Reads some state of a queue again whenever the queue has an event, and gives it to the reader if it differs.
private actor QueueStateSource<State: Equatable & Sendable, Element: Sendable>: SequenceSource {
    /// `isUnsettled` says that the state can change without an event, as when an attempt finds the server still away.
    typealias Read = @Sendable () async throws -> (state: State, isUnsettled: Bool)

    private static var recheckDelay: Duration { .milliseconds(250) }
    /// How long the first read waits for a daemon that may be restarting. Later reads wait for as long as it takes.
    private static var firstReadTimeout: Duration { .seconds(10) }
    private static var longestRest: Duration { .seconds(5) }

    private let backend: any QueueBackend
    private let label: String?
    private let read: Read
    private let present: @Sendable (State) -> Element
    private let clock = SystemTime()
    private let signal = ChangeSignal()
    private var subscription: Cleanup?
    private var shown: State?
    private var isUnsettled = false
    private var restsUntil = Duration.zero

    init(
        backend: any QueueBackend, label: String?, read: @escaping Read, present: @escaping @Sendable (State) -> Element
    ) {
        self.backend = backend
        self.label = label
        self.read = read
        self.present = present
    }

    func next() async throws -> Element? {
        let start = clock.uptime
        while await isDue() {
            do {
                if let state = try await changedState() { return present(state) }
            } catch {
                if Task.isCancelled || signal.isFinished { return nil }
                isUnsettled = true
                let mayWait = shown != nil || clock.uptime - start < Self.firstReadTimeout
                guard mayWait, DaemonClient.looksLikeRestart(error) else { throw RequestError.fromQueue(error) }
            }
        }
        return nil
    }

    /// Waits until there is a reason to read. Returns false if the task is cancelled or the queue is closed.
    private func isDue() async -> Bool {
        if signal.isFinished { return false }
        guard subscription != nil else {
            subscription = backend.watch(label: label, signal)
            return !Task.isCancelled && !signal.isFinished
        }
        guard await signal.wait(atMost: isUnsettled ? Self.recheckDelay : nil, on: clock) else { return false }
        if restsUntil > clock.uptime { try? await clock.sleep(until: restsUntil) }
        return !Task.isCancelled && !signal.isFinished
    }

    private func changedState() async throws -> State? {
        let start = clock.uptime
        let result = try await read()
        // A read costs more the more jobs there are. This rest keeps a busy queue's reads to a fifth of the time.
        restsUntil = clock.uptime + min((clock.uptime - start) * 4, Self.longestRest)
        isUnsettled = result.isUnsettled
        return exchange(&shown, with: result.state) == result.state ? nil : result.state
    }
}

extension JobFilter {
    init(states: Set<JobState>, label: String?) {
        self.init()
        self.states = states
        self.label = label
    }
}
