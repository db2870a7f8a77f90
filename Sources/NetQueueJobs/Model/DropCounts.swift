import NetQueueCore
import Synchronization

/// The jobs that one backlog has dropped since it was last short.
package struct DropRun: Sendable {
    /// How long a drop stays a problem once half of the backlog has drained.
    private static let memory = Duration.seconds(600)

    package let since: QueueTime
    package fileprivate(set) var count = 0
    fileprivate var quota: Quota
    fileprivate var latestAt: QueueTime
    fileprivate var loggedAt = QueueTime.distantPast

    /// The partition of the job that the latest were dropped for.
    package var partition: Partition { quota.partition }
    package var limit: Int { quota.maxBacklog?.size ?? 0 }

    fileprivate func stillHolds(in counts: JobCounts, at now: QueueTime) -> Bool {
        let size = limit + quota.backlogExcess(adding: 0, to: counts)
        return size > limit / 2 || (size > 0 && now - latestAt < Self.memory)
    }
}

/// Counts the jobs that `when_full = "drop_oldest"` has dropped, for each backlog, so that status can report them.
final class DropCounts: Sendable {
    private static let maxBacklogs = 1024
    private static let logInterval = Duration.seconds(60)

    private let runs = Mutex<[Quota.BacklogKey: DropRun]>([:])

    /// Counts a commit's drops. Returns a line for the log about each backlog for which it is time for one.
    func record(_ effects: CommitEffects) -> [String] {
        effects.drops.values.compactMap { record($0.count, within: $0.quota, at: $0.at) }
    }

    private func record(_ count: Int, within quota: Quota, at now: QueueTime) -> String? {
        runs.withLock { runs in
            let key = quota.backlogKey
            if runs[key] == nil, runs.count >= Self.maxBacklogs { runs.remove(at: runs.startIndex) }
            var run = runs[key] ?? DropRun(since: now, quota: quota, latestAt: now)
            defer { runs[key] = run }
            run.count += count
            run.quota = quota
            run.latestAt = now
            guard now - run.loggedAt >= Self.logInterval else { return nil }
            run.loggedAt = now
            return "\(run.count.counting("job")) dropped: \(quota.maxBacklogError)"
        }
    }

    /// The runs that have not ended, oldest first. It forgets the others.
    func current(in counts: JobCounts, at now: QueueTime) -> [DropRun] {
        runs.withLock { runs in
            runs = runs.filter { $0.value.stillHolds(in: counts, at: now) }
            return runs.values.sorted { $0.since < $1.since }
        }
    }
}
