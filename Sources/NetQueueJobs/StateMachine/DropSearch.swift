import NetQueueCore

/// What the search for jobs to drop remembers between transactions, so that it does not read the same held, strict or
/// running jobs for each new one. It is only in memory, and only for backlogs that have been full.
struct DropSearch {
    /// A job's place in the order of dropping: the lowest priority first, and then the oldest.
    fileprivate struct Position: Comparable {
        var priority: Int
        var sequence: Int

        static func < (left: Self, right: Self) -> Bool {
            (left.priority, left.sequence) < (right.priority, right.sequence)
        }
    }

    /// A store has one index for a partition's jobs that have a priority, and finds the others by their sequence.
    fileprivate struct Index: Hashable {
        var partition: Partition.ID
        var hasPriority: Bool
    }

    private static let maxEntries = 1024
    /// How long a cursor is trusted on a shared store, where another daemon may release a job unseen.
    fileprivate static let sharedLifetime = Duration.seconds(60)

    /// The backlogs that are still over their limit, for the sweeper.
    var unfinished: [Quota.BacklogKey: Quota] = [:]
    /// No job of the index can be dropped up to this position.
    fileprivate var cursors: [Index: Position] = [:]
    fileprivate var partitions: [Quota.BacklogKey: [Partition.ID]] = [:]
    fileprivate var startedAt = QueueTime.distantPast

    /// Moves the cursors back for a change that may let a job be dropped which could not be before.
    mutating func note(_ old: QueuedJob?, becoming new: QueuedJob?) {
        guard !cursors.isEmpty else { return }
        if let new, new.openBatch != nil {
            // Its members, which may be older or of another priority, can be dropped whenever it can.
            if !new.isClaimed, !new.mayHaveBeenSeen {
                cursors = cursors.filter { $0.key.partition != new.partition.id }
            }
        } else if let new, new.mayBeDropped {
            let index = Index(partition: new.partition.id, hasPriority: new.options.priority != 0)
            let before = Position(priority: new.options.priority, sequence: new.id.sequence - 1)
            cursors[index] = cursors[index].map { min($0, before) }
        }
        guard new?.state.hasEnded != false, let parent = old?.options.parents.map(\.sequence).min() else { return }
        cursors = cursors.filter { !$0.key.hasPriority }.mapValues { min($0, .init(priority: 0, sequence: parent - 1)) }
    }

    fileprivate mutating func forgetIfLarge() {
        if cursors.count > Self.maxEntries { cursors = [:] }
        if partitions.count > Self.maxEntries { partitions = [:] }
    }
}

extension QueuedJob {
    /// Whether its own state lets it be dropped. A job that another follows, or that its batch holds, is kept as well.
    fileprivate var mayBeDropped: Bool {
        state == .waiting && !isClaimed && !options.isStrict && !isDamaged && !isCleanup
    }

    fileprivate var dropPosition: DropSearch.Position { .init(priority: options.priority, sequence: id.sequence) }
}

extension JobStateMachine {
    /// How many jobs one search looks at, besides the first of each index.
    private static let searchLimit = 512

    /// The first jobs in the order of dropping that together free `bytes`. If they free less, `mayHaveMore` says
    /// whether the search stopped at its limit.
    func findDroppable(bytes: Int, within quota: Quota, sparing spared: [JobID]) throws
        -> (jobs: [QueuedJob], mayHaveMore: Bool)
    {
        dropSearch.forgetIfLarge()
        if shared != nil, now - dropSearch.startedAt > DropSearch.sharedLifetime {
            dropSearch.cursors = [:]
            dropSearch.startedAt = now
        }
        var readers = try partitions(within: quota).flatMap { partition in
            try [false, true].map { hasPriority in
                let index = DropSearch.Index(partition: partition, hasPriority: hasPriority)
                return try IndexReader(index, after: dropSearch.cursors[index], in: store)
            }
        }
        var found: [QueuedJob] = []
        var missing = bytes
        // A leader's record lists all of its members, so it is read once, and not for each of them.
        var heldBatches: [JobID: Bool] = [:]
        func canGo(_ job: QueuedJob) throws -> Bool {
            guard job.mayBeDropped else { return false }
            if let leader = job.batchLeader {
                if heldBatches[leader] == nil { heldBatches[leader] = try holdsItsJobs(batchOf: leader) }
                if heldBatches[leader] == true { return false }
            }
            return try !isFollowed(job)
        }
        for _ in 0..<Self.searchLimit {
            readers.removeAll { $0.first == nil }
            guard missing > 0, let next = readers.indices.min(by: { readers[$0].precedes(readers[$1]) }),
                let job = readers[next].first
            else { return (found, false) }
            let index = readers[next].index
            // The jobs without a priority are read among all the partition's jobs, so the others are passed over.
            let isOwn = index.hasPriority || job.options.priority == 0
            if isOwn, try canGo(job) {
                readers[next].hasPassedDroppable = true
                if !spared.contains(job.id) {
                    found.append(job)
                    missing -= job.size
                }
            } else if !readers[next].hasPassedDroppable {
                dropSearch.cursors[index] = readers[next].position
            }
            try readers[next].advance(in: store)
        }
        return (found, missing > 0)
    }

    /// The partitions that make up a backlog. All are looked through only when the known ones no longer add up to it.
    private func partitions(within quota: Quota) throws -> [Partition.ID] {
        let counts = try store.jobCounts()
        let key = quota.backlogKey
        let known = (dropSearch.partitions[key] ?? []).filter { counts.backlogs[$0] != nil }
        let size = known.reduce(0) { $0 + (counts.backlogs[$1]?.unfinished.size ?? 0) }
        if size == counts.unfinishedSize(at: key.bases, group: key.group) { return known }
        let all = counts.backlogs.values.lazy.map(\.partition)
            .filter { $0.group == key.group && key.bases.contains($0.base) }.map(\.id).sorted()
        dropSearch.partitions[key] = all
        return all
    }
}

/// Reads the unfinished jobs of one index in the order of dropping, in pages that grow, as one job is usually enough.
private struct IndexReader {
    private static let largestPage = 128

    let index: DropSearch.Index
    /// Whether the search has gone past a job that can be dropped, which the stored cursor must stay before.
    var hasPassedDroppable = false
    private var page: ArraySlice<QueuedJob> = []
    private var pageSize = 1

    init(_ index: DropSearch.Index, after cursor: DropSearch.Position?, in store: any JobStore) throws {
        self.index = index
        try read(after: cursor, in: store)
    }

    var first: QueuedJob? { page.first }

    var position: DropSearch.Position? {
        first.map { index.hasPriority ? $0.dropPosition : .init(priority: 0, sequence: $0.id.sequence) }
    }

    func precedes(_ other: IndexReader) -> Bool {
        guard let position, let otherPosition = other.position else { return false }
        return position < otherPosition
    }

    mutating func advance(in store: any JobStore) throws {
        let last = position
        page = page.dropFirst()
        if page.isEmpty { try read(after: last, in: store) }
    }

    private mutating func read(after last: DropSearch.Position?, in store: any JobStore) throws {
        pageSize = min(2 * pageSize, Self.largestPage)
        let partition = index.partition
        guard index.hasPriority else {
            page = try store.jobs(.unfinished(in: partition, after: last?.sequence ?? 0), limit: pageSize)[...]
            return
        }
        if let last {
            page = try store.jobs(.priority(last.priority, in: partition, after: last.sequence), limit: pageSize)[...]
        }
        guard page.isEmpty else { return }
        page = try store.jobs(.priorityAbove(last?.priority ?? -.max, in: partition), limit: pageSize)[...]
    }
}
