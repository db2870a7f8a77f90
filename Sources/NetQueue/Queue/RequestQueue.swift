import NetQueueWire

/// Writes requests to disk, and delivers them when their server can be reached.
///
///     let queue = try await RequestQueue.embedded(path: "queue", clients: [client])
///     let ticket = try await queue.enqueue(RenameTodo(id: 7, title: "Coffee"), using: client)
///     let todo = try await ticket.value
///
/// Delivery is at least once, with the same `Idempotency-Key` at each attempt. Its errors are ``RequestError``s.
public struct RequestQueue: Sendable {
    static let unfinished: Set<JobState> = [.waiting, .running, .held]
    static let kept = unfinished.union([.failed])

    let backend: any QueueBackend

    /// Where an embedded queue keeps its jobs.
    public struct Store: Sendable {
        var encryption = StoreEncryption.off
        let make: @Sendable (any TimeSource, StoreEncryption) throws -> sending any JobStore

        func open(_ time: any TimeSource) throws -> sending any JobStore { try make(time, encryption) }

        /// A SQLite database in the folder at `path`, which is created if need be.
        public static func sqlite(path: String) -> Store {
            Store { try SQLiteJobStore(folder: path, time: $0, encryption: $1) }
        }

        /// A file for each job in the folder at `path`, for up to 100,000 jobs.
        public static func files(path: String) -> Store {
            Store { try FileJobStore(folder: path, time: $0, encryption: $1) }
        }

        /// Memory. Its jobs are lost when the queue closes.
        public static let transient = Store { time, _ in try SQLiteJobStore.inMemory(time: time) }
    }

    /// Opens a queue in the folder at `path`, and delivers its jobs from this process until it is closed.
    public static func embedded(path: String, clients: [Client] = []) async throws -> RequestQueue {
        try await embedded(store: .sqlite(path: path), clients: clients)
    }

    /// Opens a queue on any store. If another process has it open, this waits briefly and then throws.
    public static func embedded(store: Store, clients: [Client] = [], time: (any TimeSource)? = nil) async throws
        -> RequestQueue
    {
        try await embedded(store: store, clients: clients, settings: Settings(), time: time)
    }

    /// Opens a queue in the folder at `path`, with routes and other ``Settings``.
    public static func embedded(path: String, clients: [Client] = [], settings: Settings) async throws -> RequestQueue {
        try await embedded(store: .sqlite(path: path), clients: clients, settings: settings)
    }

    /// Opens a queue on any store, with routes and other ``Settings``.
    public static func embedded(
        store: Store, clients: [Client] = [], settings: Settings, time: (any TimeSource)? = nil
    ) async throws -> RequestQueue {
        try await withQueueErrors {
            let time = time ?? SystemTime()
            return RequestQueue(
                backend: try await EmbeddedBackend(store: store, clients: clients, settings: settings, time: time))
        }
    }

    /// A queue that `netqueued` runs, so that jobs are delivered after the app has exited.
    ///
    /// The socket is by default the one that the `netqueue` command would use. Nothing is connected until it is needed,
    /// which for a client with a ``ResponseCache`` is at once: the queue then follows deliveries, to outdate its copies.
    public static func daemon(socket: String? = nil, clients: [Client] = []) -> RequestQueue {
        RequestQueue(backend: DaemonBackend(DaemonClient(socket: socket ?? DaemonSocket.find()), clients: clients))
    }

    /// Makes a client known by its name, in place of any earlier one. An embedded queue sends its jobs through it.
    public func register(_ client: Client) async throws {
        try await withQueueErrors { try await backend.register(client) }
    }

    /// Queues a request, and returns once it is on disk. The block can add parts, such as ``QueueOptions``.
    @discardableResult
    public func enqueue<Value>(
        _ endpoint: some Endpoint<Value>, using client: Client = .current,
        isolation: isolated (any Actor)? = #isolation, @RequestBuilder parts: () throws -> Parts = { Parts() }
    ) async throws -> Ticket<Value> {
        try await enqueue(endpoint.with(parts), storing: endpoint as? any DurableEndpoint, using: client)
    }

    /// The same as ``enqueue(_:using:isolation:parts:)``, which a call picks since it runs the block on its own actor.
    @_disfavoredOverload @discardableResult
    public func enqueue<Value>(
        _ endpoint: some Endpoint<Value>, using client: Client = .current,
        @RequestBuilder parts: () throws -> Parts = { Parts() }
    ) async throws -> Ticket<Value> {
        try await enqueue(endpoint.with(parts), storing: endpoint as? any DurableEndpoint, using: client)
    }

    /// The rest of `enqueue`, which leaves the caller's actor once the block of parts has run there.
    private func enqueue<Value>(
        _ endpoint: Request<Value>, storing durable: (any DurableEndpoint)?, using client: Client
    )
        async throws -> Ticket<Value>
    {
        var prepared = try PreparedRequest(endpoint, over: client.settings)
        // A multipart boundary derives from the key, so the key must be there when the body is encoded.
        if let key = prepared.settings.job.key {
            prepared.settings.headers.add(Header(.idempotencyKey, key), named: .idempotencyKey)
        }
        let request = try await prepared.rawWithPlaceholders()
        let id = try await withQueueErrors {
            var job = try NewJob(request, settings: prepared.settings, client: client)
            if let durable {
                job.options.label = JobMetadata.label(client: client.jobName, kind: type(of: durable).kind)
                job.options.userInfo = try JobMetadata.userInfo(for: durable)
            }
            return try await backend.submit(
                job, effects: request.writeEffects, settings: prepared.settings, client: client)
        }
        return Ticket(id: id, prepared: prepared, backend: backend)
    }

    /// The ticket of a job whose id the app kept. `endpoint` says how to read the result, and is not sent.
    public func ticket<Value>(_ id: JobID, for endpoint: some Endpoint<Value>, using client: Client = .current) throws
        -> Ticket<Value>
    {
        Ticket(id: id, prepared: try PreparedRequest(endpoint, over: client.settings), backend: backend)
    }

    /// The jobs that have not ended, oldest first. Of the daemon's, only those of this queue's clients.
    public func pending() async throws -> [JobStatus] { try await list(Self.unfinished) }

    /// A client's endpoints of one type that have not ended, oldest first, including those from earlier runs.
    public func pending<Operation>(_ type: Operation.Type, using client: Client = .current) async throws
        -> [Queued<Operation>]
    {
        try await jobs(type, using: client, in: Self.unfinished)
    }

    /// A client's endpoints of one type, in any of these states, oldest first. Delivered ones are kept for a week.
    ///
    /// One that no longer decodes is left out; ``unreadable(_:using:)`` finds it.
    public func jobs<Operation>(
        _ type: Operation.Type, using client: Client = .current, in states: Set<JobState> = Set(JobState.allCases)
    ) async throws -> [Queued<Operation>] {
        if states.isEmpty { return [] }
        return try await list(states, label: JobMetadata.label(client: client.jobName, kind: type.kind))
            .compactMap { queued(type, $0, using: client) }
    }

    /// Tickets for a client's jobs of one type whose stored endpoint no longer decodes, as after a change to the type.
    ///
    /// Such a job is still delivered, since its request was stored too. Its ticket can cancel or remove it.
    public func unreadable(_ type: (some DurableEndpoint).Type, using client: Client = .current) async throws
        -> [Ticket<Void>]
    {
        try await list([], label: JobMetadata.label(client: client.jobName, kind: type.kind))
            .filter { queued(type, $0, using: client) == nil }
            .map { try ticket($0.id, for: Request<Void>(""), using: client) }
    }

    func queued<Operation>(_ type: Operation.Type, _ job: JobStatus, using client: Client) -> Queued<Operation>? {
        guard let endpoint = try? JobMetadata.endpoint(type, of: job),
            let ticket = try? ticket(job.id, for: endpoint, using: client)
        else { return nil }
        return Queued(endpoint: endpoint, status: job, ticket: ticket)
    }

    /// Tries waiting jobs now, as when the app knows that the link is back. Delays and `Retry-After` still hold.
    public func flush() async throws { try await withQueueErrors { try await backend.flush() } }

    /// Delivers what can be delivered, as before a short program exits. Returns whether no job is left pending.
    ///
    /// Unless `waitsForNetwork`, it returns early once every remaining job has been tried and waits for the network.
    @discardableResult
    public func drain(timeout: Duration, waitsForNetwork: Bool = false) async throws -> Bool {
        try await flush()
        try await withThrowingTaskGroup { group in
            group.addTask { try await Task.sleep(for: min(max(timeout, .zero), .longest)) }
            group.addTask {
                while let job = try await list(Self.unfinished, limit: 1).first { try await waitForEnd(of: job) }
            }
            if !waitsForNetwork {
                group.addTask {
                    try await waitUntilStalled()
                    // The failure may be that of an attempt which began before the network came back, so try again.
                    try await flush()
                    try await waitUntilStalled()
                }
            }
            defer { group.cancelAll() }
            try await group.next()
        }
        return try await list(Self.unfinished, limit: 1).isEmpty
    }

    /// Polls with backoff, because a probe that fails again changes no state and so raises no event.
    private func waitUntilStalled() async throws {
        var pause = Duration.milliseconds(5)
        repeat {
            try await Task.sleep(for: pause)
            pause = min(pause * 2, .milliseconds(250))
        } while try await !withQueueErrors({ try await backend.isStalled() })
    }

    private func waitForEnd(of job: JobStatus) async throws {
        do {
            _ = try await withQueueErrors { try await backend.waitForEnd(of: job.id) }
        } catch let error as RequestError {
            // The error is ignored if the job has left the queue meanwhile, as when it was removed.
            if try await list(Self.unfinished, limit: 1).first?.id == job.id { throw error }
        }
    }

    /// Lets the jobs for a server go on, after an ``AnswerRule`` or an operator has paused it.
    public func resume(_ origin: Origin) async throws { try await withQueueErrors { try await backend.resume(origin) } }

    /// Stops an embedded queue and lets another process open it. Its jobs stay on disk. The daemon carries on.
    ///
    /// On either kind of queue, it ends ``changes(of:using:)`` and ``statuses``.
    public func close() async throws { try await withQueueErrors { try await backend.close() } }

    private func list(_ states: Set<JobState>, label: String? = nil, limit: Int = .max) async throws -> [JobStatus] {
        try await withQueueErrors { try await backend.jobs(JobFilter(states: states, label: label), limit: limit) }
    }
}

extension DestinationState {
    /// Whether nothing can be sent there for now. A flush clears the time of the next try, so if there is one, the
    /// destination has failed since the flush.
    func isStalled(hasNextTry: Bool) -> Bool {
        switch self {
        case .offline, .portal, .untrusted: hasNextTry
        case .paused: true
        case .online, .failing, .throttled: false
        }
    }
}
