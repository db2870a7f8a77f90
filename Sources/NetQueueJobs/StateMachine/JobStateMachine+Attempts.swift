import FoundationEssentials
import NetQueueCore

/// Everything that the end of an attempt writes to the store.
struct AttemptReport: Sendable {
    var verdict: Verdict
    /// Nil if no attempt was spent.
    var attempt: QueuedJob.Attempt?
    var response: (summary: QueuedJob.Response, payload: Payload)?
    /// Whether the server may have acted on the request without the queue knowing.
    var mayHaveBeenSeen = false
    /// A `Retry-After` that applies to the whole destination.
    var throttle: (destination: Destination, until: QueueTime)?
    /// Destinations whose stored throttles have run out.
    var expiredThrottles: [Destination] = []
    /// The destination that an answer rule pauses.
    var pause: Destination?
    /// Why the job counts as delivered, where its status does not say.
    var deliveryNote: String?
    var repacking: Repacking?
    /// How long until a metered link's budget may have room for the job.
    var budgetWait: Duration?
    /// Whether the response is a download, which its job's checkpoint already refers to.
    var isDownload = false

    /// Gives up the response's body, for a store that has no room for it, and returns what it was.
    mutating func dropResponseBody() -> StoredBody? {
        guard !isDownload, let body = response?.summary.body, body.size > 0 else { return nil }
        response?.summary.body = .empty
        response?.summary.isTruncated = true
        response?.payload.inlineBody = Data()
        return body
    }
}

extension AttemptReport {
    init(_ result: JobExecutor.Result, verdict: Verdict, at date: Date) {
        self.init(verdict: verdict, response: result.response, mayHaveBeenSeen: result.outcome.mayHaveBeenSeen)
        repacking = result.repacking
        budgetWait = result.budgetWait
        guard verdict != .wait else { return }
        attempt = result.outcome.summary.map { QueuedJob.Attempt(at: date, status: $0.status, error: $0.error) }
        switch result.transferEnd {
        case .continues: attempt = nil
        case .failed(let status): attempt = QueuedJob.Attempt(at: date, status: status)
        case .downloaded: isDownload = true
        case nil: break
        }
        guard verdict == .delivered, case .answered(let status, let retryAfter, let rule) = result.outcome,
            rule != nil || result.handover != nil
        else { return }
        let summary = RawResponse.summary(status: status, rule: rule)
        deliveryNote = summary + (result.handover == nil ? "" : ", and the caller that was waiting got that answer")
        let isSuccess = result.policy.meaning(ofStatus: status, retryAfter: retryAfter, rule: rule) == .delivered
        if !isSuccess, status >= 400 { attempt?.error = summary }
    }
}

extension JobStateMachine {
    /// Records that an at-most-once job is about to be sent. Returns false if it has been cancelled, held or lost
    /// to another daemon meanwhile.
    func markSending(_ id: JobID) throws -> Bool {
        guard let job = try find(id), job.isClaimed, job.pendingAction == nil, try shared?.holds(id) ?? true else {
            return false
        }
        try save(job) { $0.isSending = true }
        return true
    }

    /// Records the end of an attempt and releases the job. An attempt that changed nothing about the job
    /// writes nothing, which is why being offline costs no disk writes.
    func finish(_ id: JobID, _ report: AttemptReport) throws {
        let found = try find(id)
        guard try store.release(id), let old = found else {
            if !report.isDownload, let name = report.response?.summary.body.spooledName {
                effects.unusedBodies.append(name)
            }
            return
        }
        var job = old
        job.isClaimed = false
        let hasSomethingToStore =
            report.response != nil || report.budgetWait != nil || (report.mayHaveBeenSeen && !old.mayHaveBeenSeen)
        let hasSomethingToDo = old.isInBatch ? endsBatch(report, of: old) : old.pendingAction != nil || old.isSending
        // A claimed job may have been taken into another's batch, and then this attempt sent nothing.
        let wasTaken = old.waits.contains(.batch) || old.state != .waiting
        if wasTaken || (report.verdict == .wait && !hasSomethingToDo && !hasSomethingToStore) {
            effects.markRunnable(job)
            dropSearch.note(old, becoming: job)
            if let lane = job.options.lane { try advanceLane(lane) }
            return
        }
        var report = report
        // On a full disk the reserve must last for every outcome in the backlog, so large responses are not kept.
        if report.response?.payload.inlineBody.count ?? 0 > 1024, store.space() == .full {
            _ = report.dropResponseBody()
        }
        if let (destination, until) = report.throttle { try throttle(destination, until: until) }
        try deleteExpiredThrottles(of: report.expiredThrottles)
        if let destination = report.pause { try pauseByRule(destination) }
        if let (summary, payload) = report.response {
            job.size += summary.body.size - (old.response?.body.size ?? 0)
            job.response = summary
            try store.setPayload(payload, .response, of: id)
        }
        if let wait = report.budgetWait { job.waitForBudget(wait, from: now) }
        if case .within(let limit, let value) = report.repacking { try learn(limit, is: value) }
        try apply(report, to: job, was: old)
    }

    private func apply(_ report: AttemptReport, to changed: QueuedJob, was old: QueuedJob) throws {
        if old.isInBatch { return try record(report, ofBatchLedBy: changed, was: old) }
        var job = changed
        job.apply(report, at: now)
        // A compressed body that was refused is no fault of the job's.
        if report.repacking != nil, report.attempt != nil { job.attemptsBeforeRetry += 1 }
        try save(old, as: job)
    }

    /// Ends an attempt whose outcome will never be known, because its process died.
    func finishInterrupted(_ old: QueuedJob) throws {
        guard !old.waits.contains(.batch) else { return }
        var job = old
        job.isClaimed = false
        var report = AttemptReport(verdict: .wait, mayHaveBeenSeen: true)
        if job.isSending {
            report.verdict = .failed(.uncertain, note: Outcome.interruption)
            report.attempt = QueuedJob.Attempt(at: clock.source.now, error: Outcome.interruption)
        }
        try apply(report, to: job, was: old)
    }
}

extension QueuedJob {
    /// Applies a verdict, and then whatever an operator or the sweeper asked for while the job was running.
    mutating func apply(_ report: AttemptReport, at now: QueueTime) {
        let pending = pendingAction
        pendingAction = nil
        isSending = false
        if let attempt = report.attempt { addToHistory(attempt) }
        if report.mayHaveBeenSeen { mayHaveBeenSeen = true }

        switch report.verdict {
        case .delivered:
            return end(as: .delivered, note: report.deliveryNote, at: now)
        case .failed(let reason, let note) where pending != .hold || reason == .uncertain || reason == .damaged:
            end(as: .failed, reason, note: note, at: now)
        case .retry(let backoff, let demanded):
            due = now + max(backoff, demanded)
            notBefore = now + demanded
            conflictSince = report.attempt?.status == 409 ? conflictSince ?? now : nil
        case .wait, .failed:
            break
        }

        switch pending {
        case .cancel: end(as: .cancelled, .operator, at: now)
        case .replace: end(as: .cancelled, .replaced, at: now)
        case .expire where !state.hasEnded: expire(at: now)
        case .hold where !state.hasEnded: state = .held
        default: break
        }
    }
}
