/// Job counts and sizes for quotas and status. A store updates them with each change, so no query has to count rows.
package struct JobCounts: Sendable {
    package struct Total: Equatable, Sendable {
        package var count: Int
        package var size: Int

        package init(count: Int = 0, size: Int = 0) {
            self.count = count
            self.size = size
        }

        package static func += (left: inout Self, right: Self) {
            left = Total(count: left.count &+ right.count, size: left.size &+ right.size)
        }

        fileprivate mutating func add(_ change: Self) -> Self {
            self += change
            return self
        }

        package static prefix func - (total: Self) -> Self { Total(count: 0 &- total.count, size: 0 &- total.size) }
    }

    /// Jobs that are counted together.
    package struct Bucket: Hashable, Sendable {
        /// The `cause` of jobs that wait for their batch to fill, and of those that wait for its leader.
        package static let fillingCause = "filling"
        package static let batchedCause = "batched"

        /// 0 for delivered and cancelled jobs, so that a partition with no other jobs takes no memory.
        package var partition: Partition.ID
        package var state: JobState
        /// For a failed job, its reason and any status, as "rejected 400", or "replaced" if it can no longer be
        /// retried. For a job that is being retried, its last status, or "0" if there was no response. For a delivered
        /// download, "download", and for a job that was dropped, "dropped". Otherwise empty.
        package var cause: String

        fileprivate static let download = "download"

        package init(partition: Partition.ID, state: JobState, cause: String) {
            self.partition = partition
            self.state = state
            self.cause = cause
        }

        /// Leaves out the state, whose name would be hashed as text. A partition has only a few.
        package func hash(into hasher: inout Hasher) {
            hasher.combine(partition)
            if !cause.isEmpty { hasher.combine(cause) }
        }

        package init(of job: QueuedJob) {
            let status = job.lastStatus
            let cause =
                switch job.state {
                case .failed where job.isSuperseded: EndReason.replaced.rawValue
                case .failed: (job.reason?.rawValue ?? "") + (status.map { " \($0)" } ?? "")
                case .waiting where job.waits.contains(.batch): Self.batchedCause
                case .cancelled where job.reason == .dropped: EndReason.dropped.rawValue
                case .waiting where job.countedAttempts > 0: String(status ?? 0)
                case .waiting where job.isFilling: Self.fillingCause
                case .delivered where job.keepsDownload: Self.download
                default: ""
                }
            let isDone = job.state == .delivered || job.state == .cancelled
            self.init(partition: isDone ? 0 : job.partition.id, state: job.state, cause: cause)
        }
    }

    /// A partition that has unfinished or failed jobs.
    package struct Backlog: Sendable {
        package var partition: Partition
        package var unfinished = Total()
        fileprivate var keptCount = 0
        fileprivate let group: DestinationGroup

        package var hasFailedJobs: Bool { keptCount > unfinished.count }

        fileprivate init(partition: Partition) {
            self.partition = partition
            group = DestinationGroup(base: partition.base, group: partition.group)
        }
    }

    /// A base and a group, reduced to a 64-bit hash so that a table of very many stays small.
    fileprivate struct DestinationGroup: Hashable {
        private let digest: Int

        init(base: JobTarget.Base, group: String?) {
            var hasher = Hasher()
            hasher.combine(base)
            hasher.combine(group)
            digest = hasher.finalize()
        }
    }

    package private(set) var buckets: [Bucket: Total] = [:]
    package private(set) var backlogs: [Partition.ID: Backlog] = [:]
    /// Unfinished and failed jobs.
    package private(set) var kept = Total()
    /// Delivered and cancelled jobs.
    package private(set) var done = Total()
    /// The part of `done.size` that delivered downloads take.
    package private(set) var downloadedSize = 0
    private var unfinishedSizes: [DestinationGroup: Total] = [:]

    package init() {}

    /// The bytes that count against `max_size`.
    package var sizeAgainstLimit: Int { kept.size + downloadedSize }

    /// How many of the cancelled jobs were dropped.
    var dropped: Int { buckets[Bucket(partition: 0, state: .cancelled, cause: EndReason.dropped.rawValue)]?.count ?? 0 }

    package mutating func add(_ change: Total, to bucket: Bucket, of partition: Partition?) {
        if buckets[bucket, default: Total()].add(change).count == 0 { buckets[bucket] = nil }
        guard bucket.partition != 0 else {
            if !bucket.cause.isEmpty, bucket.cause == Bucket.download { downloadedSize &+= change.size }
            return done += change
        }
        kept += change
        // Each table is changed in place, so that its key is hashed once.
        Self.add(change, in: bucket.state, to: &backlogs[bucket.partition], of: partition, sizes: &unfinishedSizes)
    }

    private static func add(
        _ change: Total, in state: JobState, to stored: inout Backlog?, of partition: Partition?,
        sizes: inout [DestinationGroup: Total]
    ) {
        guard var backlog = stored.take() ?? partition.map(Backlog.init) else { return }
        backlog.keptCount &+= change.count
        if !state.hasEnded {
            backlog.unfinished += change
            if sizes[backlog.group, default: Total()].add(change).count == 0 { sizes[backlog.group] = nil }
        }
        stored = backlog.keptCount == 0 ? nil : backlog
    }

    /// What delivered jobs take besides their records, which `keep_delivered_size` bounds.
    package var deliveredSize: Int {
        let delivered = buckets[Bucket(partition: 0, state: .delivered, cause: "")] ?? Total()
        return max(0, delivered.size &- delivered.count &* QueuedJob.recordSize)
    }

    /// The size of the unfinished jobs for any of `bases` in one group.
    func unfinishedSize(at bases: [JobTarget.Base], group: String?) -> Int {
        bases.reduce(0) { $0 + (unfinishedSizes[DestinationGroup(base: $1, group: group)]?.size ?? 0) }
    }
}
