import NetQueueSystem

/// Picks the jobs for a claim, reading only indexes.
///
/// There are two ways to find them. Searching by priority costs a step for each priority that has no job due yet.
/// Searching by time costs a step for each due job that has a priority. The finder tries both with a growing allowance
/// of steps, so it costs about as much as the cheaper one, however many jobs wait.
struct DueJobFinder {
    private struct Found {
        var due: [ClaimPosition] = []
        /// The earliest time of the jobs that were passed over as not due.
        var next: QueueTime?
    }

    let database: SQLiteConnection
    let now: QueueTime
    let isClaimed: (Int) -> Bool

    func pick(_ request: ClaimRequest) throws -> (sequences: [Int], nextDue: [Partition.ID: QueueTime]) {
        var nextDue: [Partition.ID: QueueTime] = [:]
        var candidates: [(position: ClaimPosition, partition: Partition.ID)] = []
        for partition in request.partitions {
            var found = try search(partition, after: request.after, for: request)
            if request.after != .start {
                if found.due.isEmpty { found = try search(partition, after: .start, for: request) }
                if !found.due.isEmpty { found.next = now }
            }
            candidates += found.due.map { ($0, partition) }
            nextDue[partition] = found.next
        }
        if request.partitions.count > 1 { candidates.sort { $0.position.precedes($1.position, in: request.order) } }
        for unpicked in candidates.dropFirst(request.limit) { nextDue[unpicked.partition] = now }
        return (candidates.prefix(request.limit).map(\.position.sequence), nextDue)
    }

    /// Finds one more job than the limit, which shows whether any are left unpicked.
    private func search(_ partition: Partition.ID, after: ClaimPosition, for request: ClaimRequest) throws -> Found {
        let limit = request.limit + 1
        guard request.order == .newestFirst else { return try search(partition, after: after, limit: limit) }
        // The oldest due jobs show which priorities to look in. A probe that rotates may need to pass over some.
        var found = try search(partition, after: .start, limit: after == .start ? limit : request.newestWindow)
        let ranks = Set(found.due.map(\.rank)).filter { $0 >= after.rank }.sorted()
        found.due = []
        for rank in ranks where found.due.count < limit {
            let newest = try newest(in: partition, rank: rank, window: request.newestWindow)
            found.due += newest.filter { after.precedes($0, in: .newestFirst) }.prefix(limit - found.due.count)
        }
        return found
    }

    private func newest(in partition: Partition.ID, rank: Int, window: Int) throws -> [ClaimPosition] {
        var latest: [ClaimPosition] = []
        try database.statement(
            at: """
                SELECT rank, due, sequence FROM jobs INDEXED BY jobs_due
                WHERE scope = ? AND rank = ? AND due <= ? ORDER BY due DESC, sequence DESC
                """
        ).bind(partition).bind(rank).bind(now.microseconds).scan { row in
            let position = Self.position(in: row)
            if !isClaimed(position.sequence) { latest.append(position) }
            return latest.count < window
        }
        return latest.sorted { $0.sequence > $1.sequence }
    }

    private func search(_ partition: Partition.ID, after: ClaimPosition, limit: Int) throws -> Found {
        var steps = 8
        while true {
            if let found = try searchByPriority(partition, after: after, limit: limit, steps: steps) { return found }
            // A step by time only reads the next row, so it is the cheaper kind.
            if let found = try searchByTime(partition, after: after, limit: limit, steps: 8 * steps) { return found }
            steps *= 4
        }
    }

    /// Within one priority the index is ordered by time, so this skips to the next at the first job that is not due.
    private func searchByPriority(
        _ partition: Partition.ID, after: ClaimPosition, throughRank lastRank: Int = .max, limit: Int, steps: Int
    ) throws -> Found? {
        let statement = try database.statement(
            at: """
                SELECT rank, due, sequence FROM jobs INDEXED BY jobs_due
                WHERE scope = ? AND due IS NOT NULL AND (rank, due) >= (?, ?) ORDER BY rank, due, sequence
                """)
        var found = Found()
        var start = after
        for _ in 0..<steps {
            var nextRank: Int?
            try statement.bind(partition).bind(start.rank).bind(start.due.microseconds).scan { row in
                let position = Self.position(in: row)
                guard position.rank <= lastRank else { return false }
                guard position > after, !isClaimed(position.sequence) else { return true }
                guard position.due <= now else {
                    found.next = min(found.next ?? .distantFuture, position.due)
                    if position.rank < lastRank { nextRank = position.rank + 1 }
                    return false
                }
                found.due.append(position)
                return found.due.count < limit
            }
            guard let nextRank else { return found }
            start = ClaimPosition(rank: nextRank, due: .distantPast, sequence: 0)
        }
        return nil
    }

    /// Reads every due job that has a priority, and the first few of those that have none.
    private func searchByTime(_ partition: Partition.ID, after: ClaimPosition, limit: Int, steps: Int) throws -> Found?
    {
        let firstPlain = max(after, ClaimPosition(rank: 0, due: .distantPast, sequence: 0))
        var found =
            try searchByPriority(partition, after: firstPlain, throughRank: 0, limit: limit, steps: 1) ?? Found()
        var stepsLeft = steps
        try database.statement(
            at: """
                SELECT rank, due, sequence FROM jobs INDEXED BY jobs_prioritized
                WHERE scope = ? AND due IS NOT NULL AND rank <> 0 ORDER BY due
                """
        ).bind(partition).scan { row in
            let position = Self.position(in: row)
            guard !isClaimed(position.sequence) else { return true }
            guard position.due <= now else {
                found.next = min(found.next ?? .distantFuture, position.due)
                return false
            }
            if position > after { found.due.append(position) }
            stepsLeft -= 1
            return stepsLeft > 0
        }
        guard stepsLeft > 0 else { return nil }
        found.due = Array(found.due.sorted().prefix(limit))
        return found
    }

    private static func position(in row: SQLiteStatement.Row) -> ClaimPosition {
        ClaimPosition(rank: row.int(0), due: QueueTime(microseconds: row.int(1)), sequence: row.int(2))
    }
}
