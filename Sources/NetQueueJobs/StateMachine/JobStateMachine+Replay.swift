import NetQueueCore

// What a replay does to one delivered job. `JobQueue+Replay.swift` chooses the jobs.
extension JobStateMachine {
    /// Makes a delivered job wait again. Returns false if it has changed since it was chosen, and no longer can.
    ///
    /// A replay takes many transactions. The oldest job of each lane is held until the last, since otherwise the lane
    /// could run dry meanwhile and let a newer job overtake the rest.
    func requeue(_ id: JobID, renewingKey: Bool) throws -> Bool {
        guard let old = try find(id), old.state == .delivered, old.body.place != .dropped,
            let request = try store.payload(.request, of: id)
        else { return false }
        if let tag = old.options.replace, renewingKey || old.lastBatch?.count ?? 1 == 1,
            try !store.jobs(.tag(tag, keyspace: old.partition.keyspace), limit: 1).isEmpty
        {
            return false
        }
        var job = old
        job.revive(at: now)
        applyMetering(to: &job)
        job.sections.transfer = nil
        if job.response?.body.place == .dropped || old.keepsDownload { job.response = nil }
        job.size = QueuedJob.size(body: job.body.size, payload: request, path: job.path, options: job.options)
        job.size += job.response?.body.size ?? 0
        job.mayHaveBeenSeen = true
        if renewingKey { job.renewKey(to: NewJob.makeKey(at: clock.source.now), at: now) }
        // A parent that has been pruned was delivered, since this job was.
        let awaited = try awaitedParents(of: job.options).filter { $0.state != nil }
        if !awaited.isEmpty {
            job.waits.insert(.parent)
            job.follow(awaited, at: now)
        }
        if let lane = job.options.lane, job.state == .waiting,
            try store.jobs(.lane(lane), limit: 2).allSatisfy({ $0.id.sequence > id.sequence })
        {
            job.state = .held
            job.note = QueuedJob.replayNote
        }
        try save(old, as: job)
        return true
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
