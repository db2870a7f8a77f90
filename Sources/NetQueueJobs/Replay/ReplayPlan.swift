import NetQueueCore
import NetQueueSystem

/// Jobs that wait again in one transaction: one job, or all of a batch. Part of a batch would go under another key.
struct ReplayUnit: Sendable {
    var ids: [JobID] = []
    /// Those of a batch that a later job has replaced.
    var superseded: Set<JobID> = []
}

/// Decides which jobs a replay sends, and keeps its report.
///
/// It must first ``learn(from:)`` every job, and is then asked to ``choose(_:)`` the delivered ones, both oldest first.
struct ReplayPlan {
    /// A key alone could be that of a batch in another scope too.
    private struct BatchID: Hashable {
        let key: String
        let leader: JobID
    }

    private let named: Set<JobID>
    private let start: QueueTime
    /// Whether a batch goes again whole. With new keys its jobs are taken one by one, and batched afresh.
    private let keepsBatches: Bool
    private let matches: (QueuedJob) -> Bool

    /// For each replace tag of a job that may be sent, the newest job that has it. Delivered jobs are in no such index.
    private var newestByTag: [Digest: Int] = [:]
    /// The batches of several jobs: whether one of those is selected, and how many still have their bodies.
    private var batches: [BatchID: (isSelected: Bool, intact: Int)] = [:]
    /// The batches whose last job has not been reached yet.
    private var partialUnits: [BatchID: ReplayUnit] = [:]
    /// The jobs that the server has lost and does not get again. The values in their responses no longer hold.
    private var lost: Set<JobID> = []
    private var report = ReplayReport()

    init(named: Set<JobID>, start: QueueTime, keepsBatches: Bool, isSelected: @escaping (QueuedJob) -> Bool) {
        self.named = named
        self.start = start
        self.keepsBatches = keepsBatches
        matches = isSelected
    }

    mutating func learn(from job: QueuedJob) {
        let batch = batch(of: job)
        if let id = batch?.id {
            let known = batches[id] ?? (false, 0)
            batches[id] = (known.isSelected || isSelected(job), known.intact + (job.body.place == .dropped ? 0 : 1))
        }
        // A cancelled job, or one that the server refused to its caller's face, has replaced nothing there.
        if let tag = Self.tag(of: job), job.state != .cancelled, !job.gaveErrorToCaller,
            newestByTag[tag] != nil || batch != nil || isSelected(job)
        {
            newestByTag[tag] = job.id.sequence
        }
    }

    /// Returns what to send now that this job has been reached. For a batch, that is at its last job.
    mutating func choose(_ job: QueuedJob) -> ReplayUnit? {
        guard let (id, count) = batch(of: job) else {
            guard isSelected(job) else { return nil }
            guard let reason = reasonToSkip(job) else { return ReplayUnit(ids: [job.id]) }
            skip([job.id], as: reason)
            return nil
        }
        guard let batch = batches[id], batch.isSelected else { return nil }
        guard batch.intact == count else {
            skip([job.id], as: .bodyGone)
            return nil
        }
        partialUnits[id, default: ReplayUnit()].ids.append(job.id)
        if isSuperseded(job) { partialUnits[id]?.superseded.insert(job.id) }
        return partialUnits[id]?.ids.count == count ? partialUnits.removeValue(forKey: id) : nil
    }

    /// Notes what became of units that it chose.
    mutating func record(_ results: [(unit: ReplayUnit, refusal: ReplayReport.SkipReason?)]) {
        for (unit, refusal) in results {
            if let refusal { skip(unit.ids, as: refusal) } else { report.replayed += unit.ids.count }
        }
    }

    /// A batch that is still partial has had a job pruned or removed meanwhile.
    mutating func finish() -> ReplayReport {
        for unit in partialUnits.values { skip(unit.ids, as: .bodyGone) }
        return report
    }

    private mutating func skip(_ ids: [JobID], as reason: ReplayReport.SkipReason) {
        for id in ids { report.skip(id, as: reason) }
        if reason != .superseded { lost.formUnion(ids) }
    }

    private func reasonToSkip(_ job: QueuedJob) -> ReplayReport.SkipReason? {
        if job.gaveErrorToCaller { return .gotError }
        if isSuperseded(job) { return .superseded }
        if job.isDamaged || job.body.place == .dropped { return .bodyGone }
        if named.contains(job.id) { return nil }
        if job.options.atMostOnce { return .atMostOnce }
        return job.options.parents.contains { lost.contains($0) && job.options.requires($0) } ? .parentSkipped : nil
    }

    /// A job that is delivered during the replay has reached the server as it is now.
    private func wasDelivered(_ job: QueuedJob) -> Bool { job.state == .delivered && job.endedAt ?? start <= start }
    private func isSelected(_ job: QueuedJob) -> Bool { wasDelivered(job) && matches(job) }

    private func isSuperseded(_ job: QueuedJob) -> Bool {
        job.isSuperseded || Self.tag(of: job).flatMap { newestByTag[$0] } ?? 0 > job.id.sequence
    }

    /// The batch of several jobs with which this one must go.
    private func batch(of job: QueuedJob) -> (id: BatchID, count: Int)? {
        guard keepsBatches, let batch = job.lastBatch, batch.count > 1, wasDelivered(job) else { return nil }
        return (BatchID(key: batch.key, leader: batch.leader), batch.count)
    }

    private static func tag(of job: QueuedJob) -> Digest? {
        job.options.replace.map { tag in
            var writer = RecordWriter(version: 1)
            writer.write(job.partition.keyspace)
            writer.write(tag)
            return writer.digest
        }
    }
}
