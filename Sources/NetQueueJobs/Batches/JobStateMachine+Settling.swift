import FoundationEssentials
import NetQueueSystem

/// The batches that have ended, and whose outcomes have not reached all of their members yet.
///
/// One transaction writes a bounded number of members, so that new jobs are never held up for long. For a larger batch
/// the ``BatchOutcome`` is stored as metadata, and the sweeper carries on from there, also after a crash.
private struct UnsettledBatches: Equatable {
    struct Entry: Equatable {
        var leader: JobID
        /// How many of its members have been written.
        var done: Int
    }

    static let metadataKey = "batches"
    static let format = 1

    var entries: [Entry] = []
    /// After damage, how far the search has come for members whose leader or outcome was lost.
    var orphansAfter: Int?

    static func metadataKey(for leader: JobID) -> String { "batch-outcome-\(leader)" }
}

extension JobStateMachine {
    /// Applies an outcome to as many members as this transaction has room for, and stores it for the rest.
    func settle(_ outcome: BatchOutcome) throws {
        let done = try settle(outcome, from: 0)
        if done < outcome.members.count {
            try store.setMetadata(outcome.record, for: UnsettledBatches.metadataKey(for: outcome.leader.id))
            var unsettled = try unsettledBatches()
            unsettled.entries.append(.init(leader: outcome.leader.id, done: done))
            try setUnsettledBatches(unsettled)
        }
        try propagate()
    }

    func hasUnsettledBatches() throws -> Bool { try store.metadata(UnsettledBatches.metadataKey) != nil }

    /// Goes on with what earlier transactions left, and returns whether there is still more.
    func resumeSettling() throws -> Bool {
        guard try hasUnsettledBatches() else { return false }
        var unsettled = try unsettledBatches()
        while batchBudget > 0, let entry = unsettled.entries.first {
            if let outcome = try storedOutcome(of: entry.leader) {
                unsettled.entries[0].done = try settle(outcome, from: entry.done)
                guard unsettled.entries[0].done == outcome.members.count else { break }
            } else {
                unsettled.orphansAfter = 0
            }
            try store.setMetadata(nil, for: UnsettledBatches.metadataKey(for: entry.leader))
            unsettled.entries.removeFirst()
        }
        if unsettled.entries.isEmpty, let after = unsettled.orphansAfter {
            unsettled.orphansAfter = try releaseOrphans(after: after)
        }
        try setUnsettledBatches(unsettled)
        try propagate()
        return unsettled != UnsettledBatches()
    }

    /// Applies the stored outcome of a job's batch to it out of turn, if there is one.
    func settleEarly(_ id: JobID) throws {
        guard let job = try find(id), let outcome = try job.batchLeader.flatMap(storedOutcome) else { return }
        try apply(outcome, to: job)
        try propagate()
    }

    /// Has the sweeper look for members whose leader has been lost or damaged.
    func searchForOrphanedMembers() throws {
        guard try !store.jobs(.marked(.inBatch, after: 0), limit: 1).isEmpty else { return }
        var unsettled = try unsettledBatches()
        unsettled.orphansAfter = 0
        try setUnsettledBatches(unsettled)
    }

    /// Returns the position that it has reached.
    private func settle(_ outcome: BatchOutcome, from start: Int) throws -> Int {
        let page = outcome.members.dropFirst(start).prefix(batchBudget)
        batchBudget -= page.count
        let others = page.filter { $0 != outcome.leader.id.sequence }
        try store.prefetch(jobs: others)
        for sequence in others {
            if let job = try store.jobs(.sequence(sequence), limit: 1).first { try apply(outcome, to: job) }
        }
        return start + page.count
    }

    private func apply(_ outcome: BatchOutcome, to job: QueuedJob) throws {
        if job.isDamaged, !job.state.hasEnded { return try change(job) { $0.failAsDamaged(at: now) } }
        guard job.batch?.role == .member(leader: outcome.leader.id) else { return }
        var member = job
        if let response = outcome.apply(to: &member, at: now) { try store.setPayload(response, .response, of: job.id) }
        try change(job) { $0 = member }
    }

    /// Lets one page of members wait on their own if they have no batch, and returns the next page's cursor.
    private func releaseOrphans(after sequence: Int) throws -> Int? {
        let page = try store.jobs(.marked(.inBatch, after: sequence), limit: batchPageSize)
        var known: (leader: JobID, isOpen: Bool, outcome: BatchOutcome?)?
        for job in page {
            guard let id = job.batchLeader else { continue }
            if known?.leader != id { known = (id, try find(id)?.openBatch != nil, try storedOutcome(of: id)) }
            guard known?.isOpen == false else { continue }
            if let outcome = known?.outcome {
                try apply(outcome, to: job)
                continue
            }
            try change(job) { job in
                job.batch?.role = .unassigned
                job.stopWaiting(for: .batch, at: now)
                job.apply(AttemptReport(verdict: .wait), at: now)
            }
        }
        return page.count == batchPageSize ? page.last?.id.sequence : nil
    }

    private func storedOutcome(of leader: JobID) throws -> BatchOutcome? {
        guard let stored = try store.metadata(UnsettledBatches.metadataKey(for: leader)) else { return nil }
        return try RecordError.nilIfDamaged { try BatchOutcome(record: stored) }
    }

    private func unsettledBatches() throws -> UnsettledBatches {
        guard let stored = try store.metadata(UnsettledBatches.metadataKey) else { return UnsettledBatches() }
        return try RecordError.nilIfDamaged {
            var reader = try RecordReader(checked: stored, version: UnsettledBatches.format)
            let entries = try reader.list { UnsettledBatches.Entry(leader: try $0.jobID(), done: try $0.int()) }
            return UnsettledBatches(entries: entries, orphansAfter: try reader.optionalInt())
        } ?? UnsettledBatches(orphansAfter: 0)
    }

    private func setUnsettledBatches(_ unsettled: UnsettledBatches) throws {
        guard unsettled != UnsettledBatches() else {
            return try store.setMetadata(nil, for: UnsettledBatches.metadataKey)
        }
        var writer = RecordWriter(version: UnsettledBatches.format)
        writer.write(unsettled.entries) { writer, entry in
            writer.write(entry.leader)
            writer.write(entry.done)
        }
        writer.write(optional: unsettled.orphansAfter)
        try store.setMetadata(writer.checkedData, for: UnsettledBatches.metadataKey)
        effects.needsSweep = true
    }
}
