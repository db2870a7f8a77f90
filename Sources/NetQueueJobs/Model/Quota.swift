import NetQueueCore
import Synchronization

/// The limits on size that one new job must fit within.
struct Quota: Sendable {
    /// Identifies the jobs that share one `max_backlog`.
    struct BacklogKey: Hashable {
        var bases: [JobTarget.Base]
        var group: String?
    }

    var maxSize: Int
    /// `max_backlog`, and every base whose jobs count towards it.
    var maxBacklog: (size: Int, bases: [JobTarget.Base])?
    var partition: Partition
    var whenFull = WhenFull.refuse

    var backlogKey: BacklogKey { BacklogKey(bases: maxBacklog?.bases ?? [], group: partition.group) }

    var maxSizeError: QueueError {
        .full(
            "the queue is at max_size (\(maxSize.asByteSize)); remove failed jobs or collected downloads, or let the backlog drain"
        )
    }

    var maxBacklogError: QueueError {
        .full("the backlog of \(partition.base) is at max_backlog (\((maxBacklog?.size ?? 0).asByteSize))")
    }

    func exceedsMaxSize(adding size: Int, to counts: JobCounts) -> Bool { counts.sizeAgainstLimit + size > maxSize }

    func exceedsMaxBacklog(adding size: Int, to counts: JobCounts) -> Bool {
        backlogExcess(adding: size, to: counts) > 0
    }

    /// By how many bytes the backlog would be over its limit.
    func backlogExcess(adding size: Int, to counts: JobCounts) -> Int {
        maxBacklog.map { counts.unfinishedSize(at: $0.bases, group: partition.group) + size - $0.size } ?? 0
    }
}

/// A run of jobs that one limit has refused.
package struct QuotaRefusal: Sendable {
    /// How long a job that could never fit stays a problem. Any other does until there is room for it.
    private static let oversizeMemory = Duration.seconds(600)

    /// The destination that is at `max_backlog`, or nil if the queue is at `max_size`.
    package let destination: Destination?
    package let since: QueueTime
    package fileprivate(set) var count = 0
    fileprivate var latest: (at: QueueTime, size: Int, quota: Quota)
    fileprivate var loggedAt = QueueTime.distantPast

    package var limit: Int { destination == nil ? latest.quota.maxSize : latest.quota.maxBacklog?.size ?? 0 }

    /// Whether the latest of these jobs would still be refused.
    fileprivate func stillHolds(in counts: JobCounts, at now: QueueTime) -> Bool {
        let (time, size, quota) = latest
        if size > limit { return now - time < Self.oversizeMemory }
        return destination == nil
            ? quota.exceedsMaxSize(adding: size, to: counts) : quota.exceedsMaxBacklog(adding: size, to: counts)
    }
}

/// Counts the jobs that are refused for want of room, which only their senders would otherwise hear of.
final class QuotaRefusals: Sendable {
    private static let maxDestinations = 1024
    private static let logInterval = Duration.seconds(60)

    private let runs = Mutex<[Destination?: QuotaRefusal]>([:])

    /// Counts one refusal. Returns how many there have been in its run, if it is time to log that.
    func record(size: Int, quota: Quota, at destination: Destination?, now: QueueTime) -> Int? {
        runs.withLock { runs in
            if runs[destination] == nil, runs.count >= Self.maxDestinations { runs.remove(at: runs.startIndex) }
            var run =
                runs[destination] ?? QuotaRefusal(destination: destination, since: now, latest: (now, size, quota))
            defer { runs[destination] = run }
            run.count += 1
            run.latest = (now, size, quota)
            guard now - run.loggedAt >= Self.logInterval else { return nil }
            run.loggedAt = now
            return run.count
        }
    }

    /// The runs that have not ended, oldest first. It forgets the others.
    func current(in counts: JobCounts, at now: QueueTime) -> [QuotaRefusal] {
        runs.withLock { runs in
            runs = runs.filter { $0.value.stillHolds(in: counts, at: now) }
            return runs.values.sorted { $0.since < $1.since }
        }
    }

    func removeAll() { runs.withLock { $0 = [:] } }
}
