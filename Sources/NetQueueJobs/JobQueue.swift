import NetQueueCore
import NetQueueSystem
import Synchronization

/// A durable queue of requests, which the daemon serves and an app can embed. The rest of this module is behind it.
///
/// A job passes through the folders in order: `Model` describes it, the ``JobStateMachine`` accepts it, the
/// ``GroupCommitter`` syncs that to the ``JobStore``, the ``Dispatcher`` claims it, the ``JobExecutor`` sends it, and
/// the ``Sweeper`` prunes it.
///
///     let queue = try await JobQueue(store: { try SQLiteJobStore(folder: path) }) { _, redirects in
///         RequestExecutor(redirects: redirects, transport: transport)
///     }
///     let accepted = try await queue.submit(NewJob(.post, target, body: body))
///
/// It works until ``stop(grace:)``, which its owner must call.
package final class JobQueue: Sendable {
    /// Makes the executor for an attempt, without a retry step: the queue schedules its retries durably.
    package typealias Pipeline = @Sendable (Identity?, RedirectPolicy) -> any Transport
    /// Finds the identity that a credential's name stands for now, and says whether it may go to an origin.
    package typealias Identify = @Sendable (_ name: String, Origin) -> (identity: Identity, isBound: Bool)?
    /// Whether an identity signs each request as a webhook, which must then go exactly as it was given.
    package typealias SignsWebhooks = @Sendable (Identity) -> Bool

    package let events: EventHub
    /// Whether the link is metered, and what that permits.
    package let link: NetworkLink
    /// Shared with whoever sends a write that would be queued here.
    package let portals = PortalCheck.Sightings()
    let callers = WaitingCallers()
    let transfers: TransferTracker
    let refusals = QuotaRefusals()
    let drops = DropCounts()
    /// Held for each step of work on many jobs, so that a new job waits for one step however many callers there are.
    let bulkSteps = KeyedLock<Bool>()
    /// Held for the whole of a replay, which would otherwise release the lanes that another still holds.
    let replays = KeyedLock<Bool>()
    let committer: GroupCommitter
    let dispatcher: Dispatcher
    let linkStore: LinkStore
    let identify: Identify
    let executor: (any TaskExecutor)?
    /// The partition of the latest job. Making one takes hashing, and the next job usually has the same.
    let lastPartition = Mutex<Partition?>(nil)
    private let sweeper: Sweeper
    private let metering: MeteringUpdater
    private let currentSettings: SettingsBox
    private let listeners = CommitListeners()
    private let hasStoppedIntake = Atomic(false)
    private let tasks: [Task<Void, Never>]

    /// Lets the sweeper read the settings without holding on to the queue.
    private final class SettingsBox: Sendable {
        let value: Mutex<QueueSettings>

        init(_ settings: QueueSettings) { value = Mutex(settings) }
    }

    /// Passes each commit's effects on, from the store's thread. The sweeper and the dispatcher need the committer, so
    /// they are set after it has been made.
    private final class CommitListeners: Sendable {
        let value = Mutex<(sweeper: Sweeper, dispatcher: Dispatcher)?>(nil)

        func apply(_ effects: CommitEffects) {
            guard let (sweeper, dispatcher) = value.withLock({ $0 }) else { return }
            sweeper.schedule(after: effects)
            dispatcher.apply(effects)
        }
    }

    /// Opens a store, ends the attempts that a crash interrupted, and starts delivering.
    package init(
        store open: @escaping @Sendable () throws -> sending any JobStore, settings: QueueSettings = QueueSettings(),
        events: EventHub = EventHub(), link: NetworkLink = NetworkLink(), runtime: QueueRuntime = QueueRuntime(),
        identify: @escaping Identify = { name, _ in (Identity(name: name), true) },
        signsWebhooks: @escaping SignsWebhooks = { _ in false }, pipeline: @escaping Pipeline
    ) async throws {
        executor = runtime.executor
        self.events = events
        self.link = link
        self.identify = identify
        let storeThread = try runtime.storeQueue ?? BlockingExecutor(name: "netqueue-store")
        transfers = TransferTracker(events: events)
        committer = try await storeThread.run { [listeners, transfers, drops] in
            GroupCommitter(try open(), on: storeThread, callerExecutor: runtime.executor) { effects in
                if !effects.changes.isEmpty { events.publish(effects.changes.map(QueueEvent.job)) }
                for line in drops.record(effects) { events.warn(line) }
                transfers.apply(effects)
                listeners.apply(effects)
            }
        }
        currentSettings = SettingsBox(settings)
        let jobExecutor = JobExecutor(
            committer: committer, pipeline: pipeline, callers: callers, portals: portals, transfers: transfers,
            packer: RequestPacker(committer: committer, pageSize: runtime.batchPageSize, signsWebhooks: signsWebhooks))
        dispatcher = Dispatcher(jobExecutor: jobExecutor, settings: settings, events: events, runtime: runtime)
        let timer = WakeupTimer(committer.traits.clock, executor: executor)
        sweeper = Sweeper(committer: committer, timer: timer, events: events) { [currentSettings] in
            currentSettings.value.withLock { $0 }
        }
        linkStore = LinkStore(link, owner: runtime.linkOwner, committer: committer, events: events, executor: executor)
        metering = MeteringUpdater(committer: committer, dispatcher: dispatcher, executor: executor)
        linkStore.update(settings.link)
        try await linkStore.open(for: dispatcher)
        try await metering.open(with: settings)
        while try await committer.write(.immediately, { try $0.recoverInterrupted(limit: Self.bulkSize) }) > 0 {}
        try await committer.read { [listeners, sweeper, dispatcher] machine in
            machine.keepsBodies = settings.keepsBodies
            machine.batchPageSize = runtime.batchPageSize
            let work = try machine.outstandingWork()
            listeners.value.withLock { $0 = (sweeper, dispatcher) }
            dispatcher.apply(work)
        }

        let peerWatcher = PeerWatcher(committer: committer, events: events, sweeper: sweeper)
        tasks = [
            Task(executorPreference: executor) { [dispatcher] in await dispatcher.runTimer() },
            Task(executorPreference: executor) { [sweeper] in await sweeper.run() },
            Task(executorPreference: executor) { [linkStore] in await linkStore.saveCounts() },
            Task(executorPreference: executor) { [linkStore] in await linkStore.watchBudget() },
            Task(executorPreference: executor) { [metering] in await metering.run() },
            Task(executorPreference: executor) { await peerWatcher.run() },
        ]
    }

    package var traits: StoreTraits { committer.traits }
    package var settings: QueueSettings { currentSettings.value.withLock { $0 } }
    var isStopping: Bool { hasStoppedIntake.load(ordering: .relaxed) }

    /// Takes on new settings, and tries everything that was stuck, since they may have fixed the cause.
    package func update(_ settings: QueueSettings) async {
        // This fails only once the queue has stopped.
        try? await metering.update(settings)
        linkStore.update(settings.link)
        currentSettings.value.withLock { $0 = settings }
        _ = try? await committer.read { $0.keepsBodies = settings.keepsBodies }
        portals.removeAll()
        refusals.removeAll()
        sweeper.timer.fire()
        dispatcher.update(settings)
    }

    /// Probes every destination that is out of reach now, as when the network has changed.
    package func probeNow() async { dispatcher.probeNow() }

    /// Lets the jobs that wait for this identity to log in try again.
    package func identityChanged(_ name: String) async { dispatcher.loginChanged(name) }

    /// Probes now, and retries the jobs that match. Delays and `Retry-After` still hold. Returns how many backoffs were
    /// cut short.
    @discardableResult
    package func flush(_ filter: JobFilter = JobFilter()) async throws -> Int {
        let selection = try await selection(filter)
        var total = 0
        var cursor: Int? = 0
        while let after = cursor {
            let (count, last) = try await committer.write {
                try $0.flush(selection, after: after, limit: Self.bulkSize)
            }
            total += count
            cursor = last
        }
        dispatcher.probeNow()
        dispatcher.loginChanged(nil)
        return total
    }

    /// Pauses or resumes a destination, or all if it is nil. Returns whether that changed anything.
    package func set(paused: Bool, _ destination: Destination?) async throws -> Bool {
        try await changePauses(of: destination, isPaused: paused) { try $0.set(paused: paused, destination) }
    }

    /// Pauses a destination because an answer rule matched the response to a request that was sent without a job.
    package func pauseByRule(_ destination: Destination) async throws {
        try await changePauses(of: destination, isPaused: true) { try $0.pauseByRule(destination) }
    }

    @discardableResult
    private func changePauses(
        of destination: Destination?, isPaused: Bool, _ change: @escaping @Sendable (JobStateMachine) throws -> Bool
    ) async throws -> Bool {
        let changed = try await committer.write(.immediately, change)
        if changed { events.publish([.pause(destination, isPaused: isPaused)]) }
        return changed
    }

    /// Refuses new jobs and ends every wait. Attempts go on until ``stop(grace:)``.
    package func stopIntake() {
        hasStoppedIntake.store(true, ordering: .relaxed)
        events.close()
    }

    /// Gives running attempts `grace` to end, records their outcomes, and closes the store.
    package func stop(grace: Duration) async throws {
        stopIntake()
        transfers.stopAll()
        await dispatcher.stop(grace: grace)
        for task in tasks { task.cancel() }
        for task in tasks { await task.value }
        await linkStore.close()
        listeners.value.withLock { $0 = nil }
        try await committer.read { try $0.store.close() }
    }
}

/// A queue's threads and its source of randomness. The simulation replaces them, so that a run can be repeated.
package struct QueueRuntime: Sendable {
    /// Runs the queue's tasks. Nil is Swift's global executor.
    package var executor: (any TaskExecutor)?
    /// Runs the store's blocking calls. Nil is a thread of the queue's own.
    package var storeQueue: (any WorkQueue)?
    /// A number from 0 to 1 that spreads retries out.
    package var jitter: @Sendable () -> Double = { Double(SecureRandom().next() >> 11) * 0x1p-53 }
    /// From this many deliveries a second to one destination, their outcomes wait a moment to share a commit.
    package var busyRate = 500.0
    /// How many members of a batch one transaction writes, which bounds how long a new job waits for it.
    package var batchPageSize = JobQueue.bulkSize
    /// Tells this daemon from the others that share its store, across restarts. Each has a link of its own.
    package var linkOwner = ""

    package init(executor: (any TaskExecutor)? = nil) { self.executor = executor }
}

extension Task<Void, Never> {
    /// Starts a task on a hot path. `Task(executorPreference: nil)` still records a preference, which the runtime then
    /// looks up under a lock at each `await`.
    @discardableResult
    static func start(on executor: (any TaskExecutor)?, _ operation: sending @escaping @isolated(any) () async -> Void)
        -> Self
    {
        guard let executor else { return Task(operation: operation) }
        return Task(executorPreference: executor, operation: operation)
    }
}
