import NetQueueSystem

/// Reads the jobs of a damaged database in order, stepping over the pages that SQLite refuses.
struct RowReader {
    /// How many row numbers past the last sign of a job are tried before giving up.
    private static let patience = 20000

    private let database: SQLiteConnection
    private let now: QueueTime
    private var position = 0

    init(_ database: SQLiteConnection, at now: QueueTime) { (self.database, self.now) = (database, now) }

    /// Some more jobs, or none at the end.
    mutating func next() throws -> [QueuedJob] {
        // With ">", SQLite would look at the row before, and so fail again for the first row after a bad page.
        let sql = "SELECT \(JobSchema.remnantColumns), record FROM jobs WHERE sequence >= ? ORDER BY sequence LIMIT 500"
        var jobs: [QueuedJob] = []
        var blindSteps = 0
        while blindSteps < Self.patience {
            LongWork.advance()
            let isClean =
                try pastDamage { try database.statement(sql).bind(position + 1).scan { try read($0, into: &jobs) } }
                != nil
            if isClean || !jobs.isEmpty { break }
            // Each job has a request, so that table says where the next one would be.
            let hint = try pastDamage {
                try database.statement("SELECT min(sequence) FROM requests WHERE sequence > ?").bind(position + 1)
                    .first { $0.optionalInt(0) }
            }
            if let next = hint?.flatMap(\.self), (position + 2..<1 << 60).contains(next) {
                position = next - 1
            } else {
                (position, blindSteps) = (position + 1, blindSteps + 1)
            }
        }
        return jobs
    }

    /// A record says which job it is, so one under a damaged row number is still read.
    private mutating func read(_ row: SQLiteStatement.Row, into jobs: inout [QueuedJob]) throws -> Bool {
        let job =
            try QueuedJob.unlessDamaged(row.data(JobSchema.remnantCount))
            ?? JobSchema.remnant(in: row, at: now) { _ in nil }
        // A row that is damaged throughout may have any number, and following it could skip all the rest.
        guard (position + 1..<1 << 60).contains(job.id.sequence), !job.isDamaged || hasRequest(job.id) else {
            return true
        }
        position = job.id.sequence
        jobs.append(job)
        return true
    }

    private func hasRequest(_ id: JobID) -> Bool { (try? JobSchema.payload(.request, of: id, in: database)) != nil }
}

/// Runs a read of a damaged database, and gives nil if it meets the damage. A full or failing disk still throws.
@discardableResult
func pastDamage<Value>(_ read: () throws -> Value) throws -> Value? {
    do {
        return try read()
    } catch let error as SQLiteError where !error.isDiskFull && !error.isSystemFault {
        return nil
    }
}
