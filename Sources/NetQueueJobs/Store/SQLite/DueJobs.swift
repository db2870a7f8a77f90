import NetQueueSystem

/// Picks the jobs for a claim from the `jobs_due` index alone.
///
/// Within one priority the index is ordered by time, so the search leaves a priority at its first job that is not
/// due. Its cost depends on the limit and the number of claims, not on how many jobs wait.
struct DueJobs {
    private let following: SQLiteStatement
    private let now: QueueTime
    private let isClaimed: (Int) -> Bool

    init(in database: SQLiteConnection, at now: QueueTime, isClaimed: @escaping (Int) -> Bool) throws {
        following = try database.statement(
            at: """
                SELECT rank, due, sequence FROM jobs INDEXED BY jobs_due
                WHERE scope = ? AND due IS NOT NULL AND (rank, due) >= (?, ?) ORDER BY rank, due, sequence
                """)
        self.now = now
        self.isClaimed = isClaimed
    }

    func pick(_ request: ClaimRequest) throws -> (sequences: [Int], nextDue: [Partition.ID: QueueTime]) {
        var nextDue: [Partition.ID: QueueTime] = [:]
        var candidates: [(position: ClaimPosition, partition: Partition.ID)] = []
        for partition in request.partitions {
            // One more than the limit shows whether any are left.
            var found = try search(partition, after: request.after, limit: request.limit + 1)
            if request.after != .start {
                if found.due.isEmpty { found = try search(partition, after: .start, limit: request.limit + 1) }
                if !found.due.isEmpty { found.next = now }
            }
            candidates += found.due.map { ($0, partition) }
            nextDue[partition] = found.next
        }
        if request.partitions.count > 1 { candidates.sort { $0.position < $1.position } }
        for left in candidates.dropFirst(request.limit) { nextDue[left.partition] = now }
        return (candidates.prefix(request.limit).map(\.position.sequence), nextDue)
    }

    private func search(_ partition: Partition.ID, after: ClaimPosition, limit: Int) throws -> (
        due: [ClaimPosition], next: QueueTime?
    ) {
        var due: [ClaimPosition] = []
        var next: QueueTime?
        var start: ClaimPosition? = after
        while let from = start {
            start = nil
            try following.bind(partition).bind(from.rank).bind(from.due.microseconds).scan { row in
                let position = ClaimPosition(
                    rank: row.int(0), due: QueueTime(microseconds: row.int(1)), sequence: row.int(2))
                guard position > after, !isClaimed(position.sequence) else { return true }
                guard position.due <= now else {
                    next = min(next ?? .distantFuture, position.due)
                    if position.rank < .max {
                        start = ClaimPosition(rank: position.rank + 1, due: .distantPast, sequence: 0)
                    }
                    return false
                }
                due.append(position)
                return due.count < limit
            }
        }
        return (due, next)
    }
}
