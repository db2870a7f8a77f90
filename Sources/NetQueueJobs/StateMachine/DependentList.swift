import NetQueueSystem

// A store indexes a job by its first parent only. Each of its other parents lists it, in pages of metadata, and has the
// length of that list in its record. So a job that is not such a parent costs nothing, and no backend needs a table.
// Adding to a list rewrites the parent, which on a shared store conflicts with a daemon that is ending it.
extension JobStateMachine {
    private static let listPageSize = 64
    private static let listFormat = 1

    func list(_ child: JobID, asDependentOf parent: JobID) throws {
        guard let job = try find(parent) else { return }
        let page = job.sections.listedDependents / Self.listPageSize
        try setListPage(page, of: parent, to: (listPage(page, of: parent) ?? []) + [child])
        try save(job) { $0.sections.listedDependents += 1 }
    }

    /// One page of a job's list, or nil past its end. A damaged page is empty; recovery finds the jobs that it held.
    func listPage(_ page: Int, of parent: JobID) throws -> [JobID]? {
        guard let stored = try store.metadata(Self.listName(page, of: parent)) else { return nil }
        return try RecordError.nilIfDamaged {
            var reader = try RecordReader(checked: stored, version: Self.listFormat)
            return try reader.list { JobID(sequence: try $0.int(), nonce: try $0.int()) }
        } ?? []
    }

    func setListPage(_ page: Int, of parent: JobID, to children: [JobID]) throws {
        var writer = RecordWriter(version: Self.listFormat)
        writer.write(children) { writer, child in
            writer.write(child.sequence)
            writer.write(child.nonce)
        }
        try store.setMetadata(children.isEmpty ? nil : writer.checkedData, for: Self.listName(page, of: parent))
    }

    /// Drops the last page of a job's list if every job in it is done with, and returns whether it did.
    func dropLastListPage(of job: QueuedJob) throws -> Bool {
        let page = (job.sections.listedDependents - 1) / Self.listPageSize
        if try isAnyKept(onPage: page, of: job.id) { return false }
        try setListPage(page, of: job.id, to: [])
        try save(job) { $0.sections.listedDependents = page * Self.listPageSize }
        return true
    }

    /// Whether an unfinished or failed job may still take values from this one's response.
    func isResponseNeeded(of job: QueuedJob) throws -> Bool {
        try job.state == .delivered && isFollowed(job)
    }

    /// Whether an unfinished or failed job has this one as a parent.
    func isFollowed(_ job: QueuedJob) throws -> Bool {
        if try !store.jobs(.dependents(of: job.id.sequence, after: 0), limit: 1).isEmpty { return true }
        let pages = (job.sections.listedDependents + Self.listPageSize - 1) / Self.listPageSize
        return try (0..<pages).reversed().contains { try isAnyKept(onPage: $0, of: job.id) }
    }

    /// Whether one of the jobs on a page is unfinished or failed.
    private func isAnyKept(onPage page: Int, of parent: JobID) throws -> Bool {
        try (listPage(page, of: parent) ?? []).reversed().contains { child in
            try find(child).map { $0.state != .delivered && $0.state != .cancelled } ?? false
        }
    }

    private static func listName(_ page: Int, of parent: JobID) -> String { "dependents-\(parent)-\(page)" }
}
