import FoundationEssentials
import NetQueueCore

/// The facts from which status is built. Its cost grows with the number of destinations, not of jobs.
package struct QueueSnapshot: Sendable {
    package struct DestinationStatus: Sendable {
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

    /// The dispatcher's part of a snapshot, which is in memory and needs no store.
    package struct Activity: Sendable {
        package var destinations: [Destination: DestinationStatus] = [:]
        package var logins: [Partition.ID: (cause: String, since: QueueTime)] = [:]
        package var tokenFailures: [Partition: (cause: String, since: QueueTime)] = [:]
        package var pauseState = PauseState()
        package var slowAttempts: [SlowAttempt] = []

        /// A destination's status. One that has no jobs is online, unless it is paused.
        package func status(of destination: Destination) -> DestinationStatus {
            destinations[destination] ?? DestinationStatus(state: pauseState.isPaused(destination) ? .paused : .online)
        }

        /// The destinations that were paused by name.
        package var paused: [Destination] { pauseState.pauses.filter(\.value).map(\.key) }
    }

    package var settings: QueueSettings
    package var activity: Activity
    package var jobCounts: JobCounts
    package var running: [Partition.ID: Int]
    /// Some of the held and failed jobs that other jobs in their lanes wait for.
    package var laneBlockers: [QueuedJob]
    package var space: StoreSpace
    package var storeFailure: String?
    package var loss: StoreLoss?
    package var refusals: [QuotaRefusal]
}

extension JobQueue {
    package func snapshot() async throws -> QueueSnapshot {
        let activity = await dispatcher.activity()
        let settings = settings
        let failure = committer.lastFailure
        return try await committer.read { machine in
            let store = machine.store
            let blockers = try store.jobs(.marked(.blockingLane, after: 0), limit: 100).filter { job in
                try job.state == .failed || store.jobs(.lane(job.options.lane ?? ""), limit: 2).count > 1
            }
            let jobCounts = try store.jobCounts()
            return QueueSnapshot(
                settings: settings, activity: activity, jobCounts: jobCounts, running: try store.running(),
                laneBlockers: blockers, space: store.space(), storeFailure: failure, loss: store.traits.loss,
                refusals: self.refusals.current(in: jobCounts, at: store.traits.clock.now))
        }
    }

    /// The daemons that share the store, or nil if it has one owner.
    package func daemons() async throws -> [QueueDaemon]? {
        traits.peerChanges == nil ? nil : try await committer.read { try $0.shared?.daemons() }
    }

    /// What the dispatcher knows about some partitions and their destinations.
    package func activity(of partitions: Set<Partition>) async -> QueueSnapshot.Activity {
        await dispatcher.activity(of: partitions)
    }

    /// When the oldest unfinished job of each partition was accepted.
    package func oldestJobs(in partitions: [Partition.ID]) async throws -> [Partition.ID: Date] {
        try await committer.read { machine in
            try partitions.reduce(into: [:]) {
                $0[$1] = try machine.store.jobs(.unfinished(in: $1), limit: 1).first?.createdAt
            }
        }
    }

    /// How many unfinished jobs there are, for one base or for all.
    package func unfinishedCount(at base: JobTarget.Base? = nil) async throws -> Int {
        try await committer.read { machine in
            try machine.store.jobCounts().backlogs.values.reduce(0) {
                $0 + (base == nil || $1.partition.base == base ? $1.unfinished.count : 0)
            }
        }
    }
}
