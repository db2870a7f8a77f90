import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs

/// One gateway's view of the job queue. Its jobs are recognised by their label, `gateway:UPSTREAM:PATH`.
final class GatewayQueue: Sendable {
    let jobs: JobQueue
    let labelPrefix: String
    private let upstream: Upstream
    private let pending: PendingWriteCounts
    private let subscription: EventHub.Subscription

    init(_ jobs: JobQueue, upstream: Upstream, onDelivery: @escaping @Sendable () -> Void) {
        self.jobs = jobs
        self.upstream = upstream
        labelPrefix = "gateway:\(upstream.name):"
        pending = PendingWriteCounts(jobs, upstream: upstream.name)
        subscription = jobs.events.observe { [pending, labelPrefix] events in
            for case .job(let change) in events {
                guard let label = change.job.options.label, label.utf8.starts(with: labelPrefix.utf8) else { continue }
                if change.wasAttempted, change.job.state == .delivered { onDelivery() }
                pending.record(change, label: label)
            }
        }
    }

    /// False only if it is known, without the store, that no queued write has the request's path.
    func mayHavePending(for request: ServerRequest) -> Bool { !pending.isZero(labelPrefix + request.path) }

    /// The number of queued writes to `path`. It is 0 if the store fails, so that the read still succeeds.
    func pendingCount(at path: String) async -> Int {
        do {
            return try await pending.count(of: labelPrefix + path)
        } catch {
            Log.warning("the gateway for \(upstream.name) could not count its pending writes: \(error)")
            return 0
        }
    }

    /// Whether a write must not be sent at once: its lane has a backlog, or an operator has paused its destination.
    func isBlocked(_ options: JobOptions) async throws -> Bool {
        let destination = Destination(origin: upstream.url.origin, group: options.group)
        if jobs.activity(of: []).pauseState.isPaused(destination) { return true }
        guard let lane = options.lane else { return false }
        return try await jobs.isOccupied(lane: lane)
    }

    /// The lane for a caller's next write: the first of these that has a backlog, or else the last.
    func lane(among lanes: [String]) async throws -> String? {
        for lane in lanes.dropLast() where try await jobs.isOccupied(lane: lane) { return lane }
        return lanes.last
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
        if prior.attempts > 0 { prior.packing = .verbatim }
        // One that the link stopped may have been seen, but does not count against the job.
        if failure?.cause == .link { prior.attemptsBeforeRetry = prior.attempts }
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

    /// Whether a job is one of this gateway's, and one that the caller may see.
    func has(_ job: QueuedJob, for caller: CallerResolver.Caller) -> Bool {
        job.options.label?.utf8.starts(with: labelPrefix.utf8) == true && caller.mayAccess(job)
    }

    /// The job, if it is one of this gateway's that the caller may see.
    func job(_ id: JobID, for caller: CallerResolver.Caller) async throws -> QueuedJob? {
        do {
            let job = try await jobs.job(id)
            return has(job, for: caller) ? job : nil
        } catch QueueError.noSuchJob {
            return nil
        }
    }
}
