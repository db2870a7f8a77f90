import NetQueueCore
import NetQueueJobs
import Synchronization

/// The number of a gateway's unfinished jobs with each label, for `Netqueue-Pending`.
///
/// The store counts a label once, a page at a time, and the queue's events then keep the number up to date. Both
/// arrive on the store's thread, so each change is seen either by a page or as an event, and never by both.
package final class PendingWriteCounts: Sendable {
    /// `Netqueue-Pending` counts no further.
    private static let maxCount = 10_000
    private static let maxLabels = 4096
    /// Jobs can also go without an event, as when a damaged store is rebuilt, so a label is counted again after this.
    private static let lifetime = Duration.seconds(10)
    private static let emptinessCheckInterval = Duration.seconds(1)

    private struct Tally {
        let startedAt: Duration
        var count = 0
        /// The jobs up to this sequence number have been counted. Nil once they all have.
        var cursor: Int? = 0
        /// A label that has never had a job cannot lose one, so its tally does not expire.
        var hasHadJobs = false

        var isSettled: Bool { cursor == nil || count >= PendingWriteCounts.maxCount }
    }

    private struct State {
        var tallies: [String: Tally] = [:]
        /// Whether the upstream is known to have no unfinished job, so that no label needs counting.
        var isEmpty = false
        var nextEmptinessCheck = Duration.zero
        /// How many jobs have become pending, so that a check which raced with one is not believed.
        var additions = 0
    }

    private let jobs: JobQueue
    private let upstream: String
    private let time: any TimeSource
    private let state = Mutex(State())
    /// Readers of one label wait for the first one's count.
    private let counting = KeyedLock<String>()

    package init(_ jobs: JobQueue, upstream: String, time: any TimeSource = SystemTime()) {
        self.jobs = jobs
        self.upstream = upstream
        self.time = time
    }

    /// Call it from an observer of the queue's events, for each change to one of the gateway's jobs.
    package func record(_ change: JobChange, label: String) {
        let wasPending = change.from?.hasEnded == false
        let isPending = !change.job.state.hasEnded && !change.wasRemoved
        guard wasPending != isPending else { return }
        state.withLock { state in
            if isPending {
                state.additions += 1
                state.isEmpty = false
            }
            guard var tally = state.tallies[label], change.job.id.sequence <= tally.cursor ?? .max else { return }
            tally.count += isPending ? 1 : -1
            tally.hasHadJobs = true
            state.tallies[label] = tally
        }
    }

    /// Whether a label is known to have no pending job. It does no I/O.
    package func isZero(_ label: @autoclosure () -> String) -> Bool {
        state.withLock { $0.isEmpty || settledCount(of: label(), in: $0, since: oldestUsableStart) == 0 }
    }

    package func count(of label: String) async throws -> Int {
        let since = oldestUsableStart
        if let known = state.withLock({ settledCount(of: label, in: $0, since: since) }) { return known }
        return try await counting.withLock(label) {
            try await checkEmptinessIfDue()
            while true {
                if let known = state.withLock({ settledCount(of: label, in: $0, since: since) }) { return known }
                try await countNextPage(of: label, since: since)
            }
        }
    }

    /// On a shared store another daemon may deliver jobs with no event here, so each reader needs a count that began
    /// after it came.
    private var oldestUsableStart: Duration { time.uptime - (jobs.traits.peerChanges == nil ? Self.lifetime : .zero) }

    private func settledCount(of label: String, in state: State, since: Duration) -> Int? {
        if state.isEmpty { return 0 }
        guard let tally = state.tallies[label], tally.isSettled, tally.startedAt >= since || !tally.hasHadJobs else {
            return nil
        }
        return min(max(0, tally.count), Self.maxCount)
    }

    private func countNextPage(of label: String, since: Duration) async throws {
        let cursor = state.withLock { state in
            if let tally = state.tallies[label], tally.startedAt >= since, let cursor = tally.cursor { return cursor }
            if state.tallies.count >= Self.maxLabels { state.tallies = [:] }
            state.tallies[label] = Tally(startedAt: time.uptime)
            return 0
        }
        try await jobs.countUnfinished(label: label, after: cursor) { [self] count, last in
            state.withLock { state in
                guard var tally = state.tallies[label] else { return }
                tally.count += count
                tally.cursor = last
                tally.hasHadJobs = tally.hasHadJobs || count > 0
                state.tallies[label] = tally
            }
        }
    }

    /// The check costs more with each group that has jobs, so it is not made for every new label.
    private func checkEmptinessIfDue() async throws {
        let additions = state.withLock { state -> Int? in
            guard time.uptime >= state.nextEmptinessCheck else { return nil }
            state.nextEmptinessCheck = time.uptime + Self.emptinessCheckInterval
            return state.additions
        }
        guard let additions, try await jobs.unfinishedCount(at: .upstream(upstream)) == 0 else { return }
        state.withLock { state in
            guard state.additions == additions else { return }
            state.isEmpty = true
            state.tallies = [:]
        }
    }
}
