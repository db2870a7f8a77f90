import FoundationEssentials
import NetQueueCore

// What a transfer stores while it runs, and what becomes of that when it ends.
extension JobStateMachine {
    /// The job, unless this daemon's claim on it has been lost.
    func runningJob(_ id: JobID) throws -> QueuedJob? {
        guard let job = try find(id), job.isClaimed, try shared?.holds(id) ?? true else { return nil }
        return job
    }

    /// Stores a running transfer's checkpoint. Throws `QueueError.tooLarge` if a download would pass `maxSize`.
    func save(_ checkpoint: Checkpoint, of id: JobID, rate: Int, maxSize: Int) throws {
        let job = try runningJob(id).orThrow(QueueError.conflict("another daemon has taken job \(id) over"))
        var state = job.sections.transfer ?? TransferState()
        let growth = checkpoint.reserved - state.checkpoint.reserved
        if growth > 0, case let room = maxSize - (try store.jobCounts().sizeAgainstLimit), growth > room {
            let left = max(0, room + state.checkpoint.reserved)
            throw QueueError.tooLarge("max_size (\(maxSize.asByteSize)) leaves room for \(left.asByteSize)")
        }
        let isFurthest = checkpoint.done > state.furthest
        state.checkpoint = checkpoint
        state.furthest = max(state.furthest, checkpoint.done)
        state.rate = rate
        try save(job) { job in
            job.sections.transfer = state
            job.size += growth
            // Otherwise the fruitless attempts of a long transfer would add up, and fail it however far it had come.
            if isFurthest { job.attemptsBeforeRetry = job.attempts }
        }
    }

    /// Applies the rules of transfers to a change that is about to be stored, and returns the job to store.
    ///
    /// A checkpoint lasts for as long as the job could go on from it. When it is dropped with an upload unfinished, a
    /// job that removes that from the server is added in the same transaction, and so outlasts a crash or an outage.
    func settlingTransfer(_ old: QueuedJob, becoming new: QueuedJob?) throws -> QueuedJob? {
        if new?.pendingAction != nil, old.options.isTransfer { effects.interruptedTransfers.append(old.id) }
        guard old.hasSections else { return new }
        if old.isCleanup, new?.state == .delivered { return nil }
        guard let checkpoint = old.checkpoint, new?.canResume(from: old) != true else { return new }

        if let cleanup = checkpoint.cleanup, new?.stateAsParent != .delivered { try add(cleanup, for: old) }
        var new = new
        new?.sections.transfer = nil
        new?.size -= checkpoint.reserved
        return new
    }

    /// Adds the job whatever the quotas say, since refusing it would refuse the cancel.
    private func add(_ cleanup: Checkpoint.Cleanup, for upload: QueuedJob) throws {
        guard let target = try? JobTarget(parsing: cleanup.target) else { return }
        var options = JobOptions()
        options.key = NewJob.makeKey(at: clock.source.now)
        options.group = upload.options.group
        options.credential = cleanup.hasLeftOrigin ? nil : upload.options.credential
        options.publicOnly = upload.options.publicOnly
        options.metered = upload.options.metered
        options.successOn = [404, 410]
        // The identity also names the client that sends an embedded queue's job, so it stays for another origin too.
        let partition = Partition(
            base: target.base, upstream: cleanup.hasLeftOrigin ? nil : upload.partition.upstream,
            group: upload.partition.group, identity: upload.partition.identity)
        var job = QueuedJob(
            id: JobID(sequence: try store.nextSequence()), partition: partition, method: .delete, path: target.path,
            options: options, createdAt: clock.source.now, body: .empty,
            size: NewJob(.delete, target, headers: cleanup.headers).storedSize, due: now)
        job.sections.cleanup = CleanupOrigin(hasLeftOrigin: cleanup.hasLeftOrigin)
        applyMetering(to: &job)
        try store.replace(nil, with: job)
        try store.setPayload(Payload(headers: cleanup.headers, inlineBody: Data()), .request, of: job.id)
        try effects.record(nil, becoming: job, in: store)
    }
}

extension QueuedJob {
    /// Whether the checkpoint of `old` is of use to this version of the job. A failed one keeps it for a retry.
    fileprivate func canResume(from old: QueuedJob) -> Bool {
        guard partition.base == old.partition.base, path == old.path, key == old.key else { return false }
        guard state.hasEnded else { return true }
        return state == .failed && reason != .expired && reason != .damaged && !isSuperseded
    }
}
