import FoundationEssentials
import NetQueueCore

/// How a queue stands, in facts. Its cost depends on the number of destinations, not on the number of jobs.
package struct QueueSnapshot: Sendable {
    /// How things stand with a destination.
    package struct Flow: Sendable {
        package var state = DestinationState.online
        package var since: QueueTime?
        package var cause: String?
        /// The setting or the party to blame, while it is out of reach.
        package var errorCause: RequestError.Cause?
        /// When something is next sent there, if that is known and in the future.
        package var nextTry: QueueTime?
        /// Deliveries a second, lately.
        package var rate = 0.0
    }

    /// An attempt that has been under way for longer than its size explains.
    package struct SlowAttempt: Sendable {
        package var job: JobID
        package var destination: Destination
        package var startedAt: QueueTime
    }

    /// What the worker knows.
    package struct Activity: Sendable {
        package var flows: [Destination: Flow] = [:]
        package var logins: [Scope.ID: (cause: String, since: QueueTime)] = [:]
        package var restraints = Restraints()
        package var slowAttempts: [SlowAttempt] = []

        /// A destination's flow, also if the worker has nothing for it.
        package func flow(to destination: Destination) -> Flow {
            flows[destination] ?? Flow(state: restraints.isPaused(destination) ? .paused : .online)
        }

        /// The destinations that were paused by name.
        package var paused: [Destination] { restraints.pauses.filter(\.value).map(\.key) }
    }

    package var settings: QueueSettings
    package var activity: Activity
    package var tallies: Tallies
    package var running: [Scope.ID: Int]
    /// Some of the held and failed jobs that other jobs in their lanes wait for.
    package var laneBlockers: [QueuedJob]
    package var space: StoreSpace
    package var storeFailure: String?
    package var loss: StoreLoss?
    package var refusals: [Refusal]
}

extension JobQueue {
    package func snapshot() async throws -> QueueSnapshot {
        let (activity, settings, failure) = (await worker.activity(), settings, journal.lastFailure)
        return try await journal.read { ledger in
            let store = ledger.store
            let blockers = try store.jobs(.marked(.blockingLane, after: 0), limit: 100).filter { job in
                try job.state == .failed || store.jobs(.lane(job.options.lane ?? ""), limit: 2).count > 1
            }
            let tallies = try store.tallies()
            return QueueSnapshot(
                settings: settings, activity: activity, tallies: tallies, running: try store.running(),
                laneBlockers: blockers, space: store.space(), storeFailure: failure, loss: store.traits.loss,
                refusals: self.refusals.current(in: tallies, at: store.traits.clock.now))
        }
    }

    /// The daemons that share the store, or nil if it has one owner.
    package func daemons() async throws -> [QueueDaemon]? {
        traits.othersChanges == nil ? nil : try await journal.read { try $0.shared?.daemons() }
    }

    /// What the worker knows about some scopes and their destinations.
    package func activity(of scopes: Set<Scope>) async -> QueueSnapshot.Activity { await worker.activity(of: scopes) }

    /// When the oldest unfinished job of each scope was accepted.
    package func oldestJobs(in scopes: [Scope.ID]) async throws -> [Scope.ID: Date] {
        try await journal.read { ledger in
            try scopes.reduce(into: [:]) {
                $0[$1] = try ledger.store.jobs(.unfinished(in: $1), limit: 1).first?.createdAt
            }
        }
    }

    /// How many unfinished jobs there are, for one base or for all.
    package func unfinishedCount(at base: JobTarget.Base? = nil) async throws -> Int {
        try await journal.read { ledger in
            try ledger.store.tallies().backlogs.values.reduce(0) {
                $0 + (base == nil || $1.scope.base == base ? $1.unfinished.count : 0)
            }
        }
    }
}

extension QueueWorker {
    fileprivate func activity(of scopes: Set<Scope>? = nil) -> QueueSnapshot.Activity {
        let now = clock.now
        var activity = QueueSnapshot.Activity(restraints: scheduler.restraints)
        if scopes == nil { activity.slowAttempts = slowAttempts(at: now) }
        activity.flows.reserveCapacity(scopes?.count ?? scheduler.outlets.count)
        for channel in scopes?.compactMap({ scheduler.channels[$0.id] }) ?? Array(scheduler.channels.values) {
            activity.logins[channel.scope.id] = channel.login
            guard let outlet = channel.outlet, activity.flows[outlet.destination] == nil else { continue }
            guard !scheduler.restraints.isPaused(outlet.destination) else { continue }
            let health = outlet.health
            let due = outlet.channels.lazy.filter { $0.login == nil }.compactMap(\.due).min()
            let next = health.state == .online ? due : max(health.nextProbe, due ?? .distantPast)
            activity.flows[outlet.destination] = QueueSnapshot.Flow(
                state: health.state, since: health.since, cause: health.cause, errorCause: outlet.errorCause,
                nextTry: next.flatMap { $0 > now ? $0 : nil },
                rate: outlet.deliveries.perSecond(at: now))
        }
        return activity
    }
}
