// Recovery of a store's jobs after a crash, and after corruption has lost some of them.

/// The jobs to check after damage: those that cannot be read, and those that may wait for one that is lost.
struct DamageReport {
    fileprivate var damaged: [JobID] = []
    fileprivate var lanes: Set<String> = []
    fileprivate var waiters: [JobID] = []
    fileprivate var batchLeaders: Set<JobID> = []

    mutating func add(_ job: QueuedJob) {
        if job.isDamaged, !job.state.hasEnded { damaged.append(job.id) }
        if job.occupiesLane, job.waits.contains(.lane), let lane = job.options.lane { lanes.insert(lane) }
        if !job.state.hasEnded, !job.waits.isDisjoint(with: [.parent, .predecessor]) { waiters.append(job.id) }
        if let leader = job.batchLeader { batchLeaders.insert(leader) }
    }
}

extension JobStateMachine {
    /// The partitions with unfinished jobs, and the pauses: what a dispatcher must be told when a store is opened.
    func outstandingWork() throws -> CommitEffects {
        var effects = CommitEffects(needsSweep: true, pauseChanges: try allPauses())
        for backlog in try store.jobCounts().backlogs.values where backlog.unfinished.count > 0 {
            effects.runnable[backlog.partition] = .distantPast
        }
        return effects
    }

    /// Ends the attempts that a crash interrupted, and returns how many it found.
    ///
    /// Most such jobs are simply still waiting. Only those that were at most once, or had a pending cancel, hold or
    /// expiry, left a mark in the store.
    func recoverInterrupted(limit: Int) throws -> Int {
        let interrupted = try store.jobs(.marked(.needsRecovery, after: 0), limit: limit).filter { !$0.isClaimed }
        for id in interrupted.map(\.id) { try finishInterrupted(job(id)) }
        return interrupted.count
    }

    /// Fails damaged jobs, and moves on whatever waited for them or for jobs that are gone. In a sound store it
    /// writes nothing.
    func repair(_ report: DamageReport) throws {
        for id in report.damaged { try save(job(id)) { $0.failAsDamaged(at: now) } }
        for id in report.waiters {
            let old = try job(id)
            var job = old
            if !job.state.hasEnded, job.waits.contains(.parent) {
                job.follow(try awaitedParents(of: job.options), at: now)
            }
            if job.waits.contains(.predecessor), let tag = job.options.replace,
                try store.jobs(.tag(tag, keyspace: job.partition.keyspace), limit: 2).count < 2
            {
                job.stopWaiting(for: .predecessor, at: now)
            }
            if job != old { try save(old, as: job) }
        }
        if try report.batchLeaders.contains(where: { try find($0)?.openBatch == nil }) {
            try searchForOrphanedMembers()
        }
        for lane in report.lanes { try advanceLane(lane) }
    }
}
