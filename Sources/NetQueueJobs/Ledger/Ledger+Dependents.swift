import NetQueueSystem

/// How much one batch may still do for dependents, and what it has left for later.
///
/// A job can have any number of them. Those that are left over keep waiting, and housekeeping comes back for them,
/// also after a crash, so intake never stalls and memory stays bounded.
struct Cascades {
    fileprivate typealias Position = (parent: JobID, after: Int)
    fileprivate static let noteName = "cascades"
    fileprivate static let format = 1
    fileprivate static let pageSize = 256

    fileprivate var allowance = 4 * pageSize
    fileprivate var postponed: [Position] = []
}

extension Ledger {
    /// Dependents go when their parent is delivered, fail with it, and are revived with it.
    func updateDependents(of parent: JobID, now state: JobState?, after start: Int = 0) throws {
        var last = start
        while true {
            let limit = cascades.allowance > 0 ? Cascades.pageSize : 1
            let page = try store.jobs(.dependents(of: parent.sequence, after: last), limit: limit)
            guard let end = page.last else { return }
            guard cascades.allowance > 0 else { return cascades.postponed.append((parent, last)) }
            cascades.allowance -= page.count
            last = end.id.sequence
            for child in page { try update(child, after: parent, which: state) }
        }
    }

    /// Goes on with what earlier batches left, and returns whether there is still more.
    func resumeCascades() throws -> Bool {
        guard try store.note(Cascades.noteName) != nil else { return false }
        var left = try storedCascades()
        while cascades.allowance > 0, let (parent, after) = left.popLast() {
            cascades.allowance -= 1
            try updateDependents(of: parent, now: try find(parent)?.state, after: after)
        }
        try setStoredCascades(left)
        try settle()
        return try !storedCascades().isEmpty
    }

    func storePostponedCascades() throws {
        guard !cascades.postponed.isEmpty else { return }
        try setStoredCascades(storedCascades() + exchange(&cascades.postponed, with: []))
        effects.needsSweep = true
    }

    private func update(_ child: QueuedJob, after parent: JobID, which state: JobState?) throws {
        if child.isDamaged, !child.state.hasEnded {
            return try change(child) { $0.end(as: .failed, .damaged, note: $0.note, at: now) }
        }
        guard child.options.after == parent, child.waits.contains(.parent) else { return }
        let mayRevive = child.reason == .dependency && !child.isSuperseded
        switch state {
        case .delivered:
            try change(child) {
                // The parent may have been retried and delivered before this child's turn came.
                if mayRevive { $0.revive(at: now) }
                $0.stopWaiting(for: .parent, at: now)
            }
        case .waiting, .held, .running:
            if mayRevive { try change(child) { $0.revive(at: now) } }
        case .failed, .cancelled, nil:
            if !child.state.hasEnded { try change(child) { $0.fail(after: parent, which: state, at: now) } }
        }
    }

    private func storedCascades() throws -> [Cascades.Position] {
        guard let note = try store.note(Cascades.noteName) else { return [] }
        do {
            var reader = try RecordReader(checked: note, version: Cascades.format)
            return try reader.list { (JobID(sequence: try $0.int(), nonce: try $0.int()), try $0.int()) }
        } catch RecordError.damaged {
            return try awaitedParents().map { ($0, 0) }
        }
    }

    /// Finds the parents again from the jobs that wait for them, if the note is damaged.
    private func awaitedParents() throws -> Set<JobID> {
        var (parents, position) = (Set<JobID>(), Optional(0))
        while let after = position {
            let page = try store.page(after: after, states: [.waiting, .held, .failed], limit: Cascades.pageSize)
            parents.formUnion(page.jobs.filter { $0.waits.contains(.parent) }.compactMap(\.options.after))
            position = page.last
        }
        return parents
    }

    private func setStoredCascades(_ positions: [Cascades.Position]) throws {
        var writer = RecordWriter(version: Cascades.format)
        writer.write(positions) { writer, position in
            for number in [position.parent.sequence, position.parent.nonce, position.after] { writer.write(number) }
        }
        try store.setNote(positions.isEmpty ? nil : writer.checkedData, for: Cascades.noteName)
    }
}

extension QueuedJob {
    mutating func fail(after parent: JobID, which state: JobState?, at now: QueueTime) {
        let fate = state.map { $0 == .failed ? "failed" : "was cancelled" } ?? "was removed"
        end(as: .failed, .dependency, note: "it follows job \(parent), which \(fate)", at: now)
    }
}
