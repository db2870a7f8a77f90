import FoundationEssentials
import NetQueueCore

/// The store's part of the facts from which status is built.
///
/// Its counts are flat copies. Holding on to the store's own tables would make its next change copy them all.
package struct QueueSnapshot: Sendable {
    package struct DestinationStatus: Sendable {
        package var state = DestinationState.online
        package var since: QueueTime?
        package var cause: String?
        /// The setting or the party to blame, while it is out of reach.
        package var errorCause: RequestError.Cause?
        /// Whether the state is that of its partitions' blocks, and says nothing about the server.
        package var isBlocked = false
        /// Deliveries a second, lately.
        package var rate = 0.0
        var asOf = QueueTime.distantPast
        var nextProbe = QueueTime.distantPast
        /// The earliest time at which one of the partitions that were asked about has a job to claim.
        var nextClaim: QueueTime?

        /// When something is next sent there, if that is known and in the future.
        package var nextTry: QueueTime? {
            let next = state == .online ? nextClaim : max(nextProbe, nextClaim ?? .distantPast)
            return next.flatMap { $0 > asOf ? $0 : nil }
        }
    }

    /// An attempt that has been under way for longer than its size explains.
    package struct SlowAttempt: Sendable {
        package var job: JobID
        package var destination: Destination
        package var startedAt: QueueTime
    }

    /// What the dispatcher knows about some partitions and their destinations. It is in memory, and needs no store.
    package struct Activity: Sendable {
        package var destinations: [Destination: DestinationStatus] = [:]
        package var blocks: [Partition.ID: PartitionBlock] = [:]
        package var pauseState = PauseState()
        package var link = LinkCondition.unmetered

        /// A destination's status. One that has no jobs is online, unless it is paused.
        package func status(of destination: Destination) -> DestinationStatus {
            destinations[destination] ?? DestinationStatus(state: pauseState.isPaused(destination) ? .paused : .online)
        }
    }

    package var settings: QueueSettings
    /// The partitions that have unfinished or failed jobs.
    package var backlogs: [JobCounts.Backlog]
    package var buckets: [(key: JobCounts.Bucket, value: JobCounts.Total)]
    /// Unfinished and failed jobs.
    package var kept: JobCounts.Total
    package var deliveredSize: Int
    package var slowAttempts: [SlowAttempt]
    package var running: [Partition.ID: Int]
    /// Some of the held and failed jobs that other jobs in their lanes wait for.
    package var laneBlockers: [QueuedJob]
    package var space: StoreSpace
    package var storeFailure: String?
    package var loss: StoreLoss?
    package var refusals: [QuotaRefusal]
    package var drops: [DropRun] = []
}

extension JobQueue {
    private static let oldestJobsPerRead = 64

    package func snapshot() async throws -> QueueSnapshot {
        let slowAttempts = dispatcher.slowAttempts
        let settings = settings
        let failure = committer.lastFailure
        return try await committer.read { machine in
            let store = machine.store
            let blockers = try store.jobs(.marked(.blockingLane, after: 0), limit: 100).filter { job in
                try job.state == .failed || store.jobs(.lane(job.options.lane ?? ""), limit: 2).count > 1
            }
            let jobCounts = try store.jobCounts()
            return QueueSnapshot(
                settings: settings, backlogs: Array(jobCounts.backlogs.values), buckets: Array(jobCounts.buckets),
                kept: .init(count: jobCounts.kept.count, size: jobCounts.sizeAgainstLimit),
                deliveredSize: jobCounts.deliveredSize, slowAttempts: slowAttempts, running: try store.running(),
                laneBlockers: blockers, space: store.space(), storeFailure: failure, loss: store.traits.loss,
                refusals: self.refusals.current(in: jobCounts, at: store.traits.clock.now),
                drops: self.drops.current(in: jobCounts, at: store.traits.clock.now))
        }
    }

    /// The daemons that share the store, or nil if it has one owner.
    package func daemons() async throws -> [QueueDaemon]? {
        traits.peerChanges == nil ? nil : try await committer.read { try $0.shared?.daemons() }
    }

    /// What the dispatcher knows about some partitions and their destinations. Any thread may ask.
    package func activity(of partitions: [Partition]) -> QueueSnapshot.Activity { dispatcher.activity(of: partitions) }

    /// The totals of unfinished and failed jobs, and of delivered and cancelled ones. The first has the size of
    /// delivered downloads too, since those count against `max_size`.
    package func totals() async throws -> (kept: JobCounts.Total, done: JobCounts.Total) {
        try await committer.read { machine in
            let counts = try machine.store.jobCounts()
            return (
                JobCounts.Total(count: counts.kept.count, size: counts.sizeAgainstLimit),
                JobCounts.Total(count: counts.done.count, size: counts.done.size - counts.downloadedSize)
            )
        }
    }

    /// When the oldest unfinished job of each partition was accepted. New jobs are accepted between every few.
    package func oldestJobs(in partitions: [Partition.ID]) async throws -> [Partition.ID: Date] {
        var oldest: [Partition.ID: Date] = [:]
        for start in stride(from: 0, to: partitions.count, by: Self.oldestJobsPerRead) {
            let found: [Partition.ID: Date] = try await committer.read { machine in
                try partitions[start...].prefix(Self.oldestJobsPerRead).reduce(into: [:]) {
                    $0[$1] = try machine.store.jobs(.unfinished(in: $1), limit: 1).first?.createdAt
                }
            }
            oldest.merge(found) { $1 }
        }
        return oldest
    }

    /// The partitions of one base that have unfinished or failed jobs.
    package func backlogs(at base: JobTarget.Base) async throws -> [JobCounts.Backlog] {
        try await committer.read { try $0.store.jobCounts().backlogs.values.filter { $0.partition.base == base } }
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
