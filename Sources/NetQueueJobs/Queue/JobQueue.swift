import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import Synchronization

/// A durable queue of requests with its worker: what the daemon serves, and what an app embeds.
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

    package let events: EventHub
    /// Shared with whoever sends a write that would be queued here.
    package let portals = PortalCheck.Sightings()
    let callers = WaitingCallers()
    let refusals = Refusals()
    let journal: Journal
    let worker: QueueWorker
    let identify: Identify
    let executor: (any TaskExecutor)?
    /// Jobs come in runs to one server, and making a scope takes hashing.
    let lastScope = Mutex<Scope?>(nil)
    private let housekeeper: Housekeeper
    private let current: Current
    private let tasks: [Task<Void, Never>]

    private final class Current: Sendable {
        let settings: Mutex<QueueSettings>
        let isStopping = Atomic(false)

        init(_ settings: QueueSettings) { self.settings = Mutex(settings) }
    }

    /// Opens a store, settles what a crash left in it, and starts delivering.
    package init(
        store open: @escaping @Sendable () throws -> sending any JobStore, settings: QueueSettings = QueueSettings(),
        events: EventHub = EventHub(), runtime: QueueRuntime = QueueRuntime(),
        identify: @escaping Identify = { name, _ in (Identity(name: name), true) }, pipeline: @escaping Pipeline
    ) async throws {
        executor = runtime.executor
        let (commits, onCommit) = AsyncStream<Effects>.makeStream()
        let journal = try await Journal.open(open, on: runtime.storeQueue ?? BlockingExecutor(name: "netqueue-store")) {
            effects in
            if !effects.changes.isEmpty { events.publish(effects.changes.map(QueueEvent.job)) }
            var rest = effects
            rest.changes = []
            onCommit.yield(rest)
        }
        let current = Current(settings)
        let courier = Courier(journal: journal, pipeline: pipeline, callers: callers, portals: portals)
        let worker = QueueWorker(
            journal: journal, courier: courier, settings: settings, events: events, runtime: runtime)
        let housekeeper = Housekeeper(
            journal: journal, alarm: Alarm(journal.traits.clock, executor: executor), events: events
        ) {
            current.settings.withLock { $0 }
        }
        while try await journal.write({ try $0.recoverInterrupted(limit: 256) }) > 0 {}
        await worker.absorb(try await journal.read { try $0.outstandingWork() })

        (self.events, self.journal, self.worker, self.identify) = (events, journal, worker, identify)
        (self.housekeeper, self.current) = (housekeeper, current)
        let follower = Follower(journal: journal, events: events, housekeeper: housekeeper)
        tasks = [
            Task(executorPreference: executor) { await worker.keepTime() },
            Task(executorPreference: executor) { await housekeeper.run() },
            Task(executorPreference: executor) { await follower.run() },
            Task(executorPreference: executor) {
                for await effects in commits {
                    housekeeper.notice(effects)
                    await worker.absorb(effects)
                }
            },
        ]
    }

    package var traits: StoreTraits { journal.traits }
    package var settings: QueueSettings { current.settings.withLock { $0 } }
    var isStopping: Bool { current.isStopping.load(ordering: .relaxed) }

    /// Takes on new settings, and tries everything that was stuck, since they may be the cure.
    package func update(_ settings: QueueSettings) async {
        current.settings.withLock { $0 = settings }
        portals.removeAll()
        refusals.removeAll()
        housekeeper.alarm.ring()
        await worker.update(settings)
    }

    /// Probes every destination that is out of reach now, as when the network has changed.
    package func probeNow() async { await worker.probeNow() }

    /// Lets the jobs that wait for this identity to log in try again.
    package func identityChanged(_ name: String) async { await worker.loginChanged(name) }

    /// Probes and retries now. Delays and `Retry-After` still hold. Returns how many backoffs were cut short.
    @discardableResult
    package func flush() async throws -> Int {
        var (total, cursor) = (0, Optional(0))
        while let after = cursor {
            let (count, last) = try await journal.write { try $0.flush(after: after, limit: Self.bulkSize) }
            (total, cursor) = (total + count, last)
        }
        await worker.probeNow()
        await worker.loginChanged(nil)
        return total
    }

    /// Pauses or resumes a destination, or all if it is nil. Returns whether that changed anything.
    package func set(paused: Bool, _ destination: Destination?) async throws -> Bool {
        try await changePauses(announcing: .pause(destination, isPaused: paused)) {
            $0.set(paused: paused, destination)
        }
    }

    /// Pauses a destination because a rule says so of an answer to a request that was no job.
    package func pauseByRule(_ destination: Destination) async throws {
        try await changePauses(announcing: .pause(destination, isPaused: true)) { $0.pauseByRule(destination) }
    }

    @discardableResult
    private func changePauses(announcing event: QueueEvent, _ change: @escaping @Sendable (inout Restraints) -> Void)
        async throws -> Bool
    {
        let (changed, restraints) = try await journal.write { ledger in
            (try Restraints.update(in: ledger, change), try Restraints(in: ledger.store))
        }
        // The worker hears of the commit soon anyway, but the caller must not be told first.
        await worker.absorb(Effects(restraints: restraints))
        if changed { events.publish([event]) }
        return changed
    }

    /// Refuses new jobs and ends every wait. Attempts go on until ``stop(grace:)``.
    package func stopIntake() {
        current.isStopping.store(true, ordering: .relaxed)
        events.close()
    }

    /// Gives running attempts `grace` to end, records their outcomes, and closes the store.
    package func stop(grace: Duration) async throws {
        stopIntake()
        await worker.stop(grace: grace)
        for task in tasks { task.cancel() }
        for task in tasks { await task.value }
        try await journal.read { try $0.store.close() }
    }
}

extension Ledger {
    /// What a worker that has just started needs to know.
    func outstandingWork() throws -> Effects {
        var effects = Effects(needsSweep: true, restraints: try Restraints(in: store))
        for backlog in try store.tallies().backlogs.values where backlog.unfinished.count > 0 {
            effects.runnable[backlog.scope] = .distantPast
        }
        return effects
    }
}
