import FoundationEssentials
import NetQueueCore
import NetQueueSystem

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
        if let sent = leader.openBatch?.sent(for: job.id, ledBy: leader.id) {
            if self.verdict.endsJob {
                state.last = sent
                state.cohort = mayHaveBeenStored ? sent.key : nil
            } else if isRejectionOfOthers {
                state.last = nil
                if isBisected { state.cohort = sent.key + (sent.position < (sent.count + 1) / 2 ? "/1" : "/2") }
            }
        }
        job.batch = state
        job.mayHaveBeenSeen = false
        job.apply(AttemptReport(verdict: verdict, deliveryNote: deliveryNote), at: now)
    }

    /// Whether the jobs should form the same batch if they are sent again, so that the server can recognise it.
    /// A rejection does not undo an earlier attempt whose answer was lost.
    private var mayHaveBeenStored: Bool { verdict == .delivered || mayHaveBeenSent }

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

    /// Gives a copy of a member the attempts and the schedule of its batch, which only the leader stores.
    mutating func takeProgress(ofBatchLedBy leader: QueuedJob) {
        guard id != leader.id else { return }
        addAttempts(ofBatchLedBy: leader)
        waits = leader.waits
        due = leader.due
        notBefore = leader.notBefore
    }
}
