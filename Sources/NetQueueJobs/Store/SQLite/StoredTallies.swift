import FoundationEssentials
import NetQueueSystem

/// A store's ``Tallies``, mirrored in a table that each transaction brings up to date.
struct StoredTallies {
    private(set) var current = Tallies()
    private var uncommitted: [Tallies.Bucket: (change: Tallies.Tally, scope: Scope)] = [:]

    init(in database: SQLiteConnection) throws {
        try database.statement("SELECT bucket, state, cause, count, size, scope FROM tallies").scan { row in
            guard let bucket = Self.bucket(in: row) else { return true }
            // The jobs of a scope that cannot be read here still carry it in their own records.
            let scope =
                try RecordError.nilIfDamaged { try Scope(record: row.data(5)) }
                ?? Self.scope(of: bucket.scope, in: database)
            current.add(Tallies.Tally(count: row.int(3), size: row.int(4)), to: bucket, of: scope)
            LongWork.advance()
            return true
        }
    }

    mutating func add(_ job: QueuedJob, to bucket: Tallies.Bucket) {
        add(Tallies.Tally(count: 1, size: job.size), to: bucket, of: job.scope)
    }

    mutating func subtract(_ job: QueuedJob, in database: SQLiteConnection) throws {
        var bucket = Tallies.Bucket(of: job)
        if job.isDamaged {
            let row = try database.statement("SELECT bucket, state, cause FROM jobs WHERE sequence = ?")
            bucket = try row.bind(job.id.sequence).first(Self.bucket).flatMap(\.self) ?? bucket
        }
        add(-Tallies.Tally(count: 1, size: job.size), to: bucket, of: job.scope)
    }

    func write(to database: SQLiteConnection) throws {
        for (bucket, (change, scope)) in uncommitted where change != Tallies.Tally() {
            func bindingBucket(to sql: StaticString) throws -> SQLiteStatement {
                try database.statement(at: sql).bind(bucket.scope).bind(bucket.state.rawValue).bind(bucket.cause)
            }
            guard let tally = current.buckets[bucket] else {
                try bindingBucket(to: "DELETE FROM tallies WHERE bucket = ? AND state = ? AND cause = ?").run()
                continue
            }
            try bindingBucket(
                to: "UPDATE tallies SET count = ?4, size = ?5 WHERE bucket = ?1 AND state = ?2 AND cause = ?3"
            )
            .bind(tally.count).bind(tally.size).run()
            guard database.changedRows == 0 else { continue }
            try bindingBucket(to: "INSERT INTO tallies VALUES (?, ?, ?, ?, ?, ?)")
                .bind(tally.count).bind(tally.size).bind(bucket.scope == 0 ? nil : scope.record).run()
        }
    }

    mutating func commit() { uncommitted.removeAll(keepingCapacity: uncommitted.count < 64) }

    mutating func rollBack() {
        for (bucket, (change, scope)) in uncommitted { current.add(-change, to: bucket, of: scope) }
        commit()
    }

    private mutating func add(_ change: Tallies.Tally, to bucket: Tallies.Bucket, of scope: Scope) {
        current.add(change, to: bucket, of: scope)
        uncommitted[bucket, default: (Tallies.Tally(), scope)].change += change
    }

    private static func bucket(in row: SQLiteStatement.Row) -> Tallies.Bucket? {
        JobState(rawValue: row.string(1)).map { Tallies.Bucket(scope: row.int(0), state: $0, cause: row.string(2)) }
    }

    private static func scope(of id: Scope.ID, in database: SQLiteConnection) throws -> Scope? {
        try JobSchema.select(.unfinished(in: id), in: database).bind(8).all { $0.data(1) }
            .compactMap(QueuedJob.unlessDamaged).first?.scope
    }
}
