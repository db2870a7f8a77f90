import FoundationEssentials
import NetQueueCore

// `when_full = "drop_oldest"`: making room at `max_backlog` by cancelling waiting jobs. `DropSearch` finds them.
extension JobStateMachine {
    /// What must go so that a new job fits.
    struct DropPlan {
        var jobs: [QueuedJob] = []
        /// Whether the new job goes itself, since all that could make room for it have a higher priority.
        var dropsNewJob = false

        var size: Int { jobs.reduce(0) { $0 + $1.size } }
    }

    /// The records of dropped jobs take space too, so only this many of the latest are kept.
    private static let keptDropLimit = 10_000
    private static let pruneLimit = 500

    /// Chooses the jobs to drop for a new one that adds `growth` bytes, and throws if no choice makes room.
    /// It changes nothing. `spared` are the jobs that the new one follows or replaces.
    func planDrops(for new: NewJob, growth: Int, within quota: Quota, sparing spared: [JobID]) throws -> DropPlan {
        let excess = quota.backlogExcess(adding: growth, to: try store.jobCounts())
        guard excess > 0, new.priorState?.state.hasEnded != true else { return DropPlan() }
        let limit = quota.maxBacklog?.size ?? 0
        guard growth <= limit else { throw quota.maxBacklogError }

        let found = try findDroppable(bytes: excess, within: quota, sparing: spared)
        let mayDropNewJob = !new.options.isStrict && new.priorState?.state != .held
        if mayDropNewJob, found.jobs.last?.options.priority ?? .min > new.options.priority {
            return DropPlan(dropsNewJob: true)
        }
        let plan = DropPlan(jobs: found.jobs)
        if plan.size >= excess { return plan }
        // One transaction looks at a bounded number of jobs, and the sweeper drops the rest. Until then the backlog is
        // over its limit, but it stops growing once that is by a quarter.
        let mayGrow = excess - growth <= limit / 4
        guard found.mayHaveMore else { throw quota.maxBacklogError }
        dropSearch.unfinished[quota.backlogKey] = quota
        effects.needsSweep = true
        guard mayGrow || plan.size >= growth else { throw quota.maxBacklogError }
        return plan
    }

    func drop(_ jobs: [QueuedJob], within quota: Quota) throws {
        // Newest first, so that a lane's head is not handed to each dropped job in turn.
        for id in jobs.map(\.id).sorted(by: { $0.sequence > $1.sequence }) {
            // The job is read again, since an earlier change may have changed it.
            guard let old = try find(id).map(leavingBatch), !old.state.hasEnded, !old.isInBatch else { continue }
            var job = old
            try dropBody(.response, of: &job)
            try store.setPayload(markDropped(&job, within: quota), .request, of: id)
            try save(old, as: job)
        }
    }

    /// Ends a job as dropped, and returns the empty payload that replaces its request.
    func markDropped(_ job: inout QueuedJob, within quota: Quota) -> Payload {
        job.end(as: .cancelled, .dropped, note: "the backlog was at max_backlog, and when_full is drop_oldest", at: now)
        if job.body.place != .dropped { job.size -= job.body.size }
        job.body.place = .dropped
        effects.drops[quota.backlogKey, default: (quota, 0, now)].count += 1
        effects.needsSweep = true
        return Payload(headers: Headers(), inlineBody: Data())
    }

    /// The sweeper's part: goes on with one backlog that is still over its limit, and removes the oldest records of
    /// dropped jobs. Returns whether there is more to do.
    func continueDrops() throws -> Bool {
        if let (key, quota) = dropSearch.unfinished.first {
            let excess = quota.backlogExcess(adding: 0, to: try store.jobCounts())
            let found = try findDroppable(bytes: excess, within: quota, sparing: [])
            try drop(found.jobs, within: quota)
            if !found.mayHaveMore { dropSearch.unfinished[key] = nil }
        }
        let surplus = try store.jobCounts().dropped - Self.keptDropLimit
        guard surplus > 0 else { return !dropSearch.unfinished.isEmpty }
        let oldest = try store.jobs(.marked(.dropped, after: 0), limit: min(surplus, Self.pruneLimit))
        for job in oldest { try save(job, as: nil) }
        return oldest.count == Self.pruneLimit || !dropSearch.unfinished.isEmpty
    }
}
