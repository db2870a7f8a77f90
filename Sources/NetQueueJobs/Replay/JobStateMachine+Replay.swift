import NetQueueCore

// What a replay does to delivered jobs. ``ReplayPlan`` chooses them.
extension JobStateMachine {
    /// Makes all of a unit's jobs wait again, or none. Returns why not, if one has changed since it was chosen.
    func requeue(_ unit: ReplayUnit, renewingKeys: Bool) throws -> ReplayReport.SkipReason? {
        try store.prefetch(jobs: unit.ids.map(\.sequence))
        try store.prefetch(requestsOf: unit.ids)
        var sizes: [Int] = []
        for id in unit.ids {
            guard let job = try find(id), job.state == .delivered, job.body.place != .dropped,
                let request = try store.payload(.request, of: id)
            else { return .bodyGone }
            if unit.ids.count == 1, try hasUnfinishedReplacement(job) { return .superseded }
            sizes.append(QueuedJob.size(body: job.body.size, payload: request, path: job.path, options: job.options))
        }
        for (id, size) in zip(unit.ids, sizes) {
            try requeue(job(id), size: size, isSuperseded: unit.superseded.contains(id), renewingKey: renewingKeys)
        }
        return nil
    }

    private func hasUnfinishedReplacement(_ job: QueuedJob) throws -> Bool {
        guard let tag = job.options.replace else { return false }
        return try !store.jobs(.tag(tag, keyspace: job.partition.keyspace), limit: 1).isEmpty
    }

    /// A replay takes many transactions. The oldest job of each lane is held until the last, since otherwise the lane
    /// could run dry meanwhile and let a newer job overtake the rest.
    private func requeue(_ old: QueuedJob, size: Int, isSuperseded: Bool, renewingKey: Bool) throws {
        var job = old
        job.revive(at: now)
        job.expiresAt = job.options.expire.map { now + $0 }
        // A superseded job goes only with its batch, and must leave the tag to the newer one.
        job.isSuperseded = try isSuperseded ? true : hasUnfinishedReplacement(old)
        applyMetering(to: &job)
        job.sections.transfer = nil
        if job.response?.body.place == .dropped || old.keepsDownload { job.response = nil }
        job.size = size + (job.response?.body.size ?? 0)
        job.mayHaveBeenSeen = true
        if renewingKey { job.renewKey(to: NewJob.makeKey(at: clock.source.now), at: now) }
        // A parent that has been pruned was delivered, since this job was.
        let awaited = try awaitedParents(of: job.options).filter { $0.state != nil }
        if !awaited.isEmpty {
            job.waits.insert(.parent)
            job.follow(awaited, at: now)
        }
        if let lane = job.options.lane, job.state == .waiting,
            try store.jobs(.lane(lane), limit: 2).allSatisfy({ $0.id.sequence > job.id.sequence })
        {
            job.state = .held
            job.note = QueuedJob.replayNote
        }
        try save(old, as: job)
    }

    func releaseAfterReplay(_ id: JobID) throws {
        guard let job = try find(id), job.isHeldForReplay else { return }
        try save(job) { $0.release() }
    }
}

extension QueuedJob {
    fileprivate static let replayNote = "a replay is still adding to its lane"

    var isHeldForReplay: Bool { state == .held && note == Self.replayNote }
}
