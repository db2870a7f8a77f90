/// The jobs that would wait for ever if the job that they wait for had been lost.
struct DamageSurvey {
    fileprivate var damaged: [JobID] = []
    fileprivate var lanes: Set<String> = []
    fileprivate var followers: [JobID] = []

    mutating func add(_ job: QueuedJob) {
        if job.isDamaged, !job.state.hasEnded { damaged.append(job.id) }
        if job.occupiesLane, job.waits.contains(.lane), let lane = job.options.lane { lanes.insert(lane) }
        if !job.state.hasEnded, !job.waits.isDisjoint(with: [.parent, .predecessor]) { followers.append(job.id) }
    }
}

extension Ledger {
    /// Fails damaged jobs, and moves on whatever waited for them or for jobs that are gone. In a sound store it
    /// writes nothing.
    func mend(_ survey: DamageSurvey) throws {
        for id in survey.damaged {
            let old = try job(id)
            var job = old
            job.end(as: .failed, .damaged, note: job.note, at: now)
            try save(old, as: job)
        }
        for id in survey.followers {
            let old = try job(id)
            var job = old
            if !job.state.hasEnded, job.waits.contains(.parent), let parent = job.options.after {
                switch try find(parent)?.state {
                case .delivered: job.stopWaiting(for: .parent, at: now)
                case let state where state?.hasEnded != false: job.fail(after: parent, which: state, at: now)
                default: break
                }
            }
            if job.waits.contains(.predecessor), let tag = job.options.replace,
                try store.jobs(.tag(tag, keyspace: job.scope.keyspace), limit: 2).count < 2
            {
                job.stopWaiting(for: .predecessor, at: now)
            }
            if job != old { try save(old, as: job) }
        }
        for lane in survey.lanes { try passTurn(in: lane) }
    }
}
