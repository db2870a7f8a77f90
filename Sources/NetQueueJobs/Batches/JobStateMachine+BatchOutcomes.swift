import FoundationEssentials
import NetQueueCore
import NetQueueSystem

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

    /// Whether a job is in a batch that it cannot leave, or whose outcome has still to reach it.
    func isHeldByBatch(_ job: QueuedJob) throws -> Bool {
        guard let id = job.batchLeader else { return false }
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

/// How a batch ended, with all that its members need to know, so that they do not depend on what becomes of the leader.
struct BatchOutcome {
    private static let format = 1
    /// Each member gets its own copy of the response's body if that is inline, and all copies together take no more.
    private static let sharedResponseLimit = 4 << 20

    /// As it was just before the end. It has the list of members, the attempts, and the response to share.
    private(set) var leader: QueuedJob
    /// `wait` if the members go back to waiting.
    var verdict: Verdict
    private var deliveryNote: String?
    private var responsePayload: Payload?
    private var isBisected = false
    /// Whether the last attempt was refused for how the jobs were packed, and so does not count against them.
    private(set) var isRejectionOfOthers = false
    private var mayHaveBeenSent: Bool
    private(set) var members: [Int]

    init(leader: QueuedJob, report: AttemptReport, mayHaveBeenSent: Bool) {
        self.leader = leader
        self.mayHaveBeenSent = mayHaveBeenSent
        verdict = report.verdict.endsJob ? report.verdict : .wait
        deliveryNote = report.deliveryNote
        isBisected = report.repacking == .bisect
        isRejectionOfOthers = report.repacking != nil && report.repacking != .afresh
        members = leader.openBatch?.members ?? []
        self.leader.response = nil
    }

    mutating func share(_ response: (summary: QueuedJob.Response, payload: Payload)) {
        var (summary, payload) = response
        if summary.body.place != .inline || summary.body.size * members.count > Self.sharedResponseLimit {
            summary.body = .empty
            summary.isTruncated = true
            payload.inlineBody = Data()
        }
        leader.response = summary
        responsePayload = payload
    }

    /// Gives a member the batch's attempts and its end, and returns the response to store with it.
    func apply(to member: inout QueuedJob, at now: QueueTime) -> Payload? {
        member.addAttempts(ofBatchLedBy: leader)
        if isRejectionOfOthers { member.attemptsBeforeRetry += 1 }
        if !verdict.endsJob {
            member.due = leader.due
            member.notBefore = min(leader.notBefore, leader.due)
        }
        if let response = leader.response {
            member.size += response.body.size - (member.response?.body.size ?? 0)
            member.response = response
        }
        member.stopWaiting(for: .batch, at: now)
        release(&member, as: verdict, at: now)
        return responsePayload
    }

    /// Takes a job out of the batch, and applies a verdict and then any action that waited for it.
    func release(_ job: inout QueuedJob, as verdict: Verdict, at now: QueueTime) {
        var state = job.batch ?? BatchState()
        state.role = .unassigned
        if let seal = leader.openBatch?.seal {
            let position = position(of: job.id.sequence)
            if self.verdict.endsJob {
                state.last = SentBatch(
                    key: seal.key, leader: leader.id, count: members.count, position: position,
                    span: (members.first ?? 0)...(members.last ?? 0), encoding: seal.encoding)
                state.cohort = mayHaveBeenStored ? seal.key : nil
            } else if isRejectionOfOthers {
                state.last = nil
                if isBisected { state.cohort = seal.key + (position < (members.count + 1) / 2 ? "/1" : "/2") }
            }
        }
        job.batch = state
        job.mayHaveBeenSeen = false
        job.apply(AttemptReport(verdict: verdict, deliveryNote: deliveryNote), at: now)
    }

    /// Whether the jobs should form the same batch if they are sent again, so that the server can recognise it.
    private var mayHaveBeenStored: Bool {
        if case .failed(let reason, _) = verdict { reason == .exhausted && mayHaveBeenSent } else { true }
    }

    /// Members are in the order of acceptance, so this is a binary search.
    private func position(of sequence: Int) -> Int {
        var range = members.indices
        while range.count > 1 {
            let middle = range.lowerBound + range.count / 2
            range = members[middle] > sequence ? range.lowerBound..<middle : middle..<range.upperBound
        }
        return range.lowerBound
    }

    var record: Data {
        var writer = RecordWriter(version: Self.format)
        writer.write(leader.record)
        writer.write(verdict == .delivered)
        if case .failed(let reason, let note) = verdict {
            writer.write(optional: reason.rawValue)
            writer.write(note)
        } else {
            writer.write(optional: String?.none)
        }
        writer.write(optional: deliveryNote)
        for flag in [isBisected, isRejectionOfOthers, mayHaveBeenSent, responsePayload != nil] { writer.write(flag) }
        if let responsePayload {
            writer.write(responsePayload.encodedHeaders)
            writer.write(responsePayload.inlineBody)
        }
        return writer.checkedData
    }

    init(record: Data) throws {
        var reader = try RecordReader(checked: record, version: Self.format)
        leader = try QueuedJob(record: reader.data())
        members = leader.openBatch?.members ?? []
        verdict = try reader.bool() ? .delivered : .wait
        if let reason = try reader.optionalString() {
            verdict = .failed(
                try EndReason(rawValue: reason).orThrow(RecordError.unknownValue), note: try reader.string())
        }
        deliveryNote = try reader.optionalString()
        isBisected = try reader.bool()
        isRejectionOfOthers = try reader.bool()
        mayHaveBeenSent = try reader.bool()
        if try reader.bool() {
            responsePayload = Payload(encodedHeaders: try reader.data(), inlineBody: try reader.data())
        }
    }
}

extension QueuedJob {
    /// Adds the attempts that a batch has had to the history of one of its members.
    mutating func addAttempts(ofBatchLedBy leader: QueuedJob) {
        let count = leader.attempts - (leader.openBatch?.earlierAttempts ?? leader.attempts)
        let known = leader.history.suffix(count)
        for attempt in known { addToHistory(attempt) }
        attempts += count - known.count
    }
}
