import NetQueueSystem

/// Bounds how many dependents one transaction updates, and lists the parents whose dependents it has left for later.
///
/// A job can have any number of dependents. What is left is stored as metadata, and the sweeper carries on from there,
/// also after a crash. So new jobs are never held up for long, and memory stays bounded.
struct DependentWork {
    fileprivate typealias Position = (parent: JobID, after: Int)
    fileprivate static let metadataKey = "cascades"
    fileprivate static let format = 1
    fileprivate static let pageSize = 128

    fileprivate var budget = 2 * pageSize
    fileprivate var postponed: [Position] = []
}

extension JobStateMachine {
    /// Dependents go when their parent is delivered, fail with it, and are revived with it.
    func updateDependents(of parent: JobID, whoseStateIs state: JobState?, after start: Int = 0) throws {
        var last = start
        while true {
            let limit = dependentWork.budget > 0 ? DependentWork.pageSize : 1
            let page = try store.jobs(.dependents(of: parent.sequence, after: last), limit: limit)
            guard let end = page.last else { return }
            guard dependentWork.budget > 0 else { return dependentWork.postponed.append((parent, last)) }
            dependentWork.budget -= page.count
            last = end.id.sequence
            for child in page { try update(child, after: parent, which: state) }
        }
    }

    /// Goes on with what earlier transactions left, and returns whether there is still more.
    func resumeDependents() throws -> Bool {
        guard try store.metadata(DependentWork.metadataKey) != nil else { return false }
        var left = try storedPositions()
        while dependentWork.budget > 0, let (parent, after) = left.popLast() {
            dependentWork.budget -= 1
            try updateDependents(of: parent, whoseStateIs: try find(parent)?.stateAsParent, after: after)
        }
        try setStoredPositions(left)
        try propagate()
        return try !storedPositions().isEmpty
    }

    func storePostponedDependents() throws {
        guard !dependentWork.postponed.isEmpty else { return }
        try setStoredPositions(storedPositions() + exchange(&dependentWork.postponed, with: []))
        effects.needsSweep = true
    }

    private func update(_ child: QueuedJob, after parent: JobID, which state: JobState?) throws {
        if child.isDamaged, !child.state.hasEnded { return try change(child) { $0.failAsDamaged(at: now) } }
        guard child.options.after == parent, child.waits.contains(.parent) else { return }
        let mayRevive = child.reason == .dependency && !child.isSuperseded
        switch state {
        case .delivered:
            try change(child) {
                // The parent may have been retried and delivered before this child was reached.
                if mayRevive { $0.revive(at: now) }
                $0.stopWaiting(for: .parent, at: now)
            }
        case .waiting, .held, .running:
            if mayRevive { try change(child) { $0.revive(at: now) } }
        case .failed, .cancelled, nil:
            if !child.state.hasEnded { try change(child) { $0.fail(after: parent, which: state, at: now) } }
        }
    }

    private func storedPositions() throws -> [DependentWork.Position] {
        guard let stored = try store.metadata(DependentWork.metadataKey) else { return [] }
        do {
            var reader = try RecordReader(checked: stored, version: DependentWork.format)
            return try reader.list { (JobID(sequence: try $0.int(), nonce: try $0.int()), try $0.int()) }
        } catch RecordError.damaged {
            return try awaitedParents().map { ($0, 0) }
        }
    }

    /// Finds the parents again from the jobs that wait for them, if the stored list is damaged.
    private func awaitedParents() throws -> Set<JobID> {
        var parents = Set<JobID>()
        var position: Int? = 0
        while let after = position {
            let page = try store.page(after: after, states: [.waiting, .held, .failed], limit: DependentWork.pageSize)
            parents.formUnion(page.jobs.filter { $0.waits.contains(.parent) }.compactMap(\.options.after))
            position = page.last
        }
        return parents
    }

    private func setStoredPositions(_ positions: [DependentWork.Position]) throws {
        var writer = RecordWriter(version: DependentWork.format)
        writer.write(positions) { writer, position in
            for number in [position.parent.sequence, position.parent.nonce, position.after] { writer.write(number) }
        }
        try store.setMetadata(positions.isEmpty ? nil : writer.checkedData, for: DependentWork.metadataKey)
    }
}
