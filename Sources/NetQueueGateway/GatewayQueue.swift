import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import Synchronization

/// One gateway's view of the job queue. Its jobs are recognised by their label, `gateway:UPSTREAM:PATH`.
final class GatewayQueue: Sendable {
    /// `Netqueue-Pending` counts no further.
    private static let maxPendingCount = 10_000

    /// A cache of the number of pending writes for each label, so that a read seldom queries the store.
    private final class PendingCounts: Sendable {
        static let maxLabels = 4096

        /// `version` goes up with each change, so that the result of a query that raced with one is not cached.
        /// `isEmpty` means that the upstream is known to have no pending job at all.
        let state = Mutex((version: 0, isEmpty: false, counts: [String: Int]()))
    }

    let jobs: JobQueue
    let labelPrefix: String
    private let upstream: Upstream
    private let pending = PendingCounts()
    private let subscription: EventHub.Subscription

    init(_ jobs: JobQueue, upstream: Upstream, onDelivery: @escaping @Sendable () -> Void) {
        self.jobs = jobs
        self.upstream = upstream
        labelPrefix = "gateway:\(upstream.name):"
        subscription = jobs.events.observe { [pending, labelPrefix] events in
            for case .job(let change) in events {
                guard let label = change.job.options.label, label.utf8.starts(with: labelPrefix.utf8) else { continue }
                if change.wasAttempted, change.job.state == .delivered { onDelivery() }
                let wasPending = change.from?.hasEnded == false
                let isPending = !change.job.state.hasEnded && !change.wasRemoved
                guard wasPending != isPending else { continue }
                pending.state.withLock { state in
                    state.version += 1
                    state.isEmpty = false
                    state.counts[label] = nil
                }
            }
        }
    }

    /// False only if the cached counts show that no queued write has the request's path.
    func mayHavePending(for request: ServerRequest) -> Bool {
        pending.state.withLock { !$0.isEmpty && $0.counts[labelPrefix + request.path] != 0 }
    }

    /// The number of queued writes to `path`. It is 0 if the store fails, so that the read still succeeds.
    func pendingCount(at path: String) async -> Int {
        let label = labelPrefix + path
        let (version, cached) = pending.state.withLock { ($0.version, $0.isEmpty ? 0 : $0.counts[label]) }
        if let cached { return cached }
        do {
            let isEmpty = try await jobs.unfinishedCount(at: .upstream(upstream.name)) == 0
            let labelled = isEmpty ? [] : try await jobs.jobs(.label(label), limit: Self.maxPendingCount)
            let count = labelled.count { !$0.state.hasEnded }
            pending.state.withLock { state in
                // On a shared store another daemon may deliver them with no event here, so only 0 is cached.
                guard state.version == version, count == 0 || jobs.traits.peerChanges == nil else { return }
                if state.counts.count >= PendingCounts.maxLabels { state.counts = [:] }
                state.isEmpty = isEmpty
                state.counts[label] = count
            }
            return count
        } catch {
            Log.warning("the gateway for \(upstream.name) could not count its pending writes: \(error)")
            return 0
        }
    }

    /// Whether a write must not be sent at once: its lane has a backlog, or an operator has paused its destination.
    func isBlocked(_ options: JobOptions) async throws -> Bool {
        let destination = Destination(origin: upstream.url.origin, group: options.group)
        if jobs.activity(of: []).pauseState.isPaused(destination) { return true }
        return try await jobs.isOccupied(lane: options.lane ?? upstream.name)
    }

    /// Pauses the destination, as an answer rule asks. The caller gets that answer even if the store fails.
    func pause(group: String?) async {
        do {
            try await jobs.pauseByRule(Destination(origin: upstream.url.origin, group: group))
        } catch {
            Log.error("the gateway for \(upstream.name) could not pause its destination: \(error)")
        }
    }

    /// Returns once the job is on disk.
    func submit(_ job: NewJob, after failure: RequestError?, isWanted: @escaping @Sendable () -> Bool) async throws
        -> JobID
    {
        var prior = NewJob.PriorState()
        prior.attempts = failure?.mayHaveBeenSent == true ? 1 : 0
        prior.portalAnswer = failure?.kind == .portal ? failure?.response : nil
        if prior.attempts > 0 || prior.portalAnswer != nil {
            // The direct attempt counts as the job's first. A job with prior state is not compared with an existing job
            // of the same key, so a duplicate is submitted again below, without it.
            var attempted = job
            attempted.priorState = prior
            let accepted = try await jobs.submit(attempted, isWanted: isWanted)
            if accepted.isNew { return accepted.id }
        }
        return try await jobs.submit(job, isWanted: isWanted).id
    }

    /// The job, if it is one of this gateway's.
    func job(_ id: JobID) async throws -> QueuedJob? {
        do {
            let job = try await jobs.job(id)
            return job.options.label?.utf8.starts(with: labelPrefix.utf8) == true ? job : nil
        } catch QueueError.noSuchJob {
            return nil
        }
    }
}
