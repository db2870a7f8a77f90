import NetQueueCore

/// Why jobs go back to waiting, to be packed in another way.
enum Repacking: Equatable, Sendable {
    /// After a 400 or a 422, each half becomes a batch.
    case bisect
    /// After a 413 or a 415.
    case within(LearnedLimit, Int)
    /// The batch did not reach the server, or cannot be built again.
    case afresh
}

// What the end of an attempt does to a batch, and what a change to one of its jobs does.
//
// While a batch is retried, only its leader is written. When it ends, so does its leader, and a ``BatchOutcome`` takes
// that to the other members.
extension JobStateMachine {
    /// Whether the server may know a batch's key. From then on its members cannot change.
    func mayHaveBeenSent(batchOf leader: QueuedJob) -> Bool {
        guard let seal = leader.openBatch?.seal else { return false }
        return leader.mayHaveBeenSeen || seal.recoveredAt != store.traits.recoveredAt
    }

    /// Whether a leader's batch ends with this attempt.
    func endsBatch(_ report: AttemptReport, of leader: QueuedJob) -> Bool {
        guard let batch = leader.openBatch else { return false }
        switch report.verdict {
        case .delivered, .failed:
            return true
        case .retry, .wait:
            if report.repacking != nil || batch.seal == nil { return true }
            return batch.hasPendingActions && !report.mayHaveBeenSeen && !mayHaveBeenSent(batchOf: leader)
        }
    }

    /// Applies an attempt to a batch's leader, which was `old` in the store, and ends the batch if that decides it.
    func record(_ report: AttemptReport, ofBatchLedBy job: QueuedJob, was old: QueuedJob) throws {
        let ends = endsBatch(report, of: job)
        var leader = job
        let pendingAction = leader.pendingAction.take()
        var attempt = report
        if attempt.verdict.endsJob { attempt.verdict = .wait }
        leader.apply(attempt, at: now)
        leader.pendingAction = pendingAction
        guard ends else { return try save(old, as: leader) }
        try endBatch(ledBy: leader, was: old, with: report)
    }

    /// Takes a job out of its batch so that it can be changed, and returns it as it is then. It stays in a batch that is
    /// being sent or that the server may have seen, and the change must then wait as a pending action.
    func leavingBatch(_ job: QueuedJob) throws -> QueuedJob {
        guard let id = job.batchLeader else { return job }
        if let leader = try find(id), let batch = leader.openBatch {
            if mayHaveBeenSent(batchOf: leader) { return job }
            if !leader.isClaimed {
                try endBatch(ledBy: leader, was: leader, with: AttemptReport(verdict: .wait))
            } else if !batch.hasPendingActions {
                try save(leader) { $0.openBatch?.hasPendingActions = true }
            }
        }
        try settleEarly(job.id)
        return try self.job(job.id)
    }

    /// Whether a batch's jobs cannot leave it, or its outcome has still to reach them.
    func holdsItsJobs(batchOf id: JobID) throws -> Bool {
        guard let leader = try find(id), leader.openBatch != nil else { return true }
        return leader.isClaimed || mayHaveBeenSent(batchOf: leader)
    }

    /// Ends the backoff of a job's batch.
    func retryBatch(of job: QueuedJob) throws -> Bool {
        guard let leader = try job.batchLeader.flatMap(find), leader.openBatch != nil, !leader.isClaimed else {
            return false
        }
        try save(leader) { $0.due = max($0.notBefore, min($0.due, now)) }
        return true
    }

    private func endBatch(ledBy job: QueuedJob, was old: QueuedJob, with report: AttemptReport) throws {
        var outcome = BatchOutcome(leader: job, report: report, mayHaveBeenSent: mayHaveBeenSent(batchOf: job))
        // A damaged body is the fault of that job alone.
        if case .failed(.damaged, _) = report.verdict { outcome.verdict = .wait }
        if outcome.verdict.endsJob, let response = report.response { outcome.share(response) }

        var leader = job
        if outcome.isRejectionOfOthers { leader.attemptsBeforeRetry += 1 }
        outcome.release(&leader, as: report.verdict.endsJob ? report.verdict : .wait, at: now)
        try change(old) { $0 = leader }
        try settle(outcome)
    }
}

extension Verdict {
    var endsJob: Bool {
        switch self {
        case .delivered, .failed: true
        case .retry, .wait: false
        }
    }
}
