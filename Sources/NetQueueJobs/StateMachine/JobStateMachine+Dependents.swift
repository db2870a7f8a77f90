import NetQueueCore
import NetQueueSystem

/// Bounds how many dependents one transaction updates, and lists the parents whose dependents it has left for later.
///
/// A job can have any number of dependents. What is left is stored as metadata, and the sweeper carries on from there,
/// also after a crash. So new jobs are never held up for long, and memory stays bounded.
struct DependentWork {
    /// `after` is a sequence number in the store's index, or the bitwise complement of a page in the parent's list.
    fileprivate typealias Position = (parent: JobID, after: Int)
    fileprivate static let metadataKey = "cascades"
    fileprivate static let format = 1
    fileprivate static let pageSize = 128

    fileprivate var budget = 2 * pageSize
    fileprivate var postponed: [Position] = []
}

/// A parent that has not been delivered.
struct AwaitedParent {
    var id: JobID
    /// Nil if it has been removed.
    var state: JobState?

    var hasFailed: Bool { state?.hasEnded != false }
}

extension JobStateMachine {
    func awaitedParents(of options: JobOptions) throws -> [AwaitedParent] {
        try options.parents.map { AwaitedParent(id: $0, state: try find($0)?.stateAsParent) }
            .filter { $0.state != .delivered && (!$0.hasFailed || options.requires($0.id)) }
    }

    /// Dependents go when all their parents are delivered, fail with any, and are revived with it.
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

    /// The same for the dependents that a parent lists. The list of a parent that was removed is deleted on the way.
    func updateListedDependents(of parent: JobID, whoseStateIs state: JobState?, fromPage start: Int = 0) throws {
        var page = start
        while let children = try listPage(page, of: parent) {
            guard dependentWork.budget > 0 else { return dependentWork.postponed.append((parent, ~page)) }
            dependentWork.budget -= children.count
            for id in children {
                guard let child = try find(id), child.state != .delivered, child.state != .cancelled else { continue }
                try update(child, after: parent, which: state)
            }
            if state == nil { try setListPage(page, of: parent, to: []) }
            page += 1
        }
    }

    /// Goes on with what earlier transactions left, and returns whether there is still more.
    func resumeDependents() throws -> Bool {
        guard try store.metadata(DependentWork.metadataKey) != nil else { return false }
        var left = try storedPositions()
        while dependentWork.budget > 0, let (parent, after) = left.popLast() {
            dependentWork.budget -= 1
            let state = try find(parent)?.stateAsParent
            if after < 0 {
                try updateListedDependents(of: parent, whoseStateIs: state, fromPage: ~after)
            } else {
                try updateDependents(of: parent, whoseStateIs: state, after: after)
            }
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
        let parents = child.options.parents
        // A job that had stopped waiting waits again for a parent that is replayed, whose values may change.
        let isReplayed = state?.hasEnded == false && !child.isClaimed
        guard parents.contains(parent), child.waits.contains(.parent) || isReplayed else { return }
        dependentWork.budget -= parents.count - 1
        let awaited =
            parents.count > 1 || !child.options.requires(parent)
            ? try awaitedParents(of: child.options)
            : state == .delivered ? [] : [AwaitedParent(id: parent, state: state)]
        var job = child
        job.waits.insert(.parent)
        job.follow(awaited, at: now)
        if job != child { try change(child) { $0 = job } }
    }

    private func storedPositions() throws -> [DependentWork.Position] {
        guard let stored = try store.metadata(DependentWork.metadataKey) else { return [] }
        do {
            var reader = try RecordReader(checked: stored, version: DependentWork.format)
            return try reader.list { (JobID(sequence: try $0.int(), nonce: try $0.int()), try $0.int()) }
        } catch RecordError.damaged {
            return try allAwaitedParents().flatMap { [($0, 0), ($0, ~0)] }
        }
    }

    /// Finds the parents again from the jobs that wait for them, if the stored list is damaged.
    private func allAwaitedParents() throws -> Set<JobID> {
        var parents = Set<JobID>()
        var position: Int? = 0
        while let after = position {
            let page = try store.page(after: after, states: [.waiting, .held, .failed], limit: DependentWork.pageSize)
            parents.formUnion(page.jobs.filter { $0.waits.contains(.parent) }.flatMap(\.options.parents))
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

extension QueuedJob {
    /// Brings a job that waits for parents into line with those that are still awaited.
    mutating func follow(_ awaited: [AwaitedParent], at now: QueueTime) {
        if let failed = awaited.first(where: \.hasFailed) {
            if !state.hasEnded { fail(after: failed.id, which: failed.state, at: now) }
            return
        }
        // A parent may have been retried and delivered before this job was reached.
        if reason == .dependency, !isSuperseded { revive(at: now) }
        if awaited.isEmpty { stopWaiting(for: .parent, at: now) }
    }

    /// The parent to tell a person about: the one that it failed with, or else its first.
    package var namedParent: JobID? {
        options.parents.first { note?.hasBytePrefix("it follows job \($0),") == true } ?? options.firstParent
    }
}
