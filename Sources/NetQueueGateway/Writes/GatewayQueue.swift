import NetQueueCore
import NetQueueJobs
import Synchronization

/// The queue as one gateway sees it. Its jobs are known by their label, which names the upstream and the path.
final class GatewayQueue: Sendable {
    /// `Netqueue-Pending` counts no further.
    private static let mostCounted = 10_000

    /// What is known about pending writes, so that a read seldom has to ask the store.
    private final class Knowledge: Sendable {
        static let mostLabels = 4096

        /// `version` moves with each change, so that an answer which a change has overtaken is not kept.
        let state = Mutex((version: 0, isEmpty: false, counts: [String: Int]()))
    }

    let jobs: JobQueue
    let labelPrefix: String
    private let upstream: Upstream
    private let known = Knowledge()
    private let subscription: EventHub.Subscription

    init(_ jobs: JobQueue, upstream: Upstream, onDelivery: @escaping @Sendable () -> Void) {
        self.jobs = jobs
        self.upstream = upstream
        labelPrefix = "gateway:\(upstream.name):"
        subscription = jobs.events.observe { [known, labelPrefix] events in
            for case .job(let change) in events {
                guard let label = change.job.options.label, label.utf8.starts(with: labelPrefix.utf8) else { continue }
                if change.wasAttempted, change.job.state == .delivered { onDelivery() }
                let wasPending = change.from?.hasEnded == false
                let isPending = !change.job.state.hasEnded && !change.wasRemoved
                guard wasPending != isPending else { continue }
                known.state.withLock { state in
                    state.version += 1
                    state.isEmpty = false
                    state.counts[label] = nil
                }
            }
        }
    }

    /// False only if it is known, without asking the store, that no queued write names the path of `target`.
    func mayHavePending(at target: String) -> Bool {
        known.state.withLock { !$0.isEmpty && $0.counts[label(for: target)] != 0 }
    }

    /// The number of queued writes that name the path of `target`. A failing store does not fail a read.
    func pendingCount(at target: String) async -> Int {
        let label = label(for: target)
        let (version, remembered) = known.state.withLock { ($0.version, $0.isEmpty ? 0 : $0.counts[label]) }
        if let remembered { return remembered }
        do {
            let isEmpty = try await jobs.unfinishedCount(at: .upstream(upstream.name)) == 0
            let labelled = isEmpty ? [] : try await jobs.jobs(labelled: label, limit: Self.mostCounted)
            let count = labelled.count { !$0.state.hasEnded }
            known.state.withLock { state in
                // On a shared store another daemon may deliver them, and no event here would say so.
                guard state.version == version, count == 0 || jobs.traits.peerChanges == nil else { return }
                if state.counts.count >= Knowledge.mostLabels { state.counts = [:] }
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
    func holdsBack(_ options: JobOptions) async throws -> Bool {
        let destination = Destination(origin: upstream.url.origin, group: options.group)
        if await jobs.activity(of: []).status(of: destination).state == .paused { return true }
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

    /// The job that a write to the gateway's `target` becomes.
    func newJob(_ write: RawRequest, target: String, options: JobOptions) async throws -> NewJob {
        // Otherwise a caller could read another job's response, through the values that are filled in.
        if let parent = options.after, try await job(parent) == nil {
            throw InputError("Netqueue-After: this gateway has no job \(parent)")
        }
        var job = NewJob(
            write.method, JobTarget(base: .upstream(upstream.name), path: target), headers: write.headers,
            body: write.body, options: options)
        job.options.label = label(for: target)
        return job
    }

    /// Returns once the job is on disk.
    func submit(_ job: NewJob, mayHaveBeenSeen: Bool, isWanted: @escaping @Sendable () -> Bool) async throws -> JobID {
        if mayHaveBeenSeen {
            // The attempt just made counts as the job's first. With a past, a known key is not compared, so that
            // case is left to the ordinary submission.
            var attempted = job
            attempted.priorState = NewJob.PriorState()
            attempted.priorState?.attempts = 1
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

    private func label(for target: String) -> String { labelPrefix + target.withoutQuery }
}
