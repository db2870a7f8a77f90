import NetQueueJobs

/// One run of a batch of changes, among other daemons' batches.
///
/// Writes wait in memory until a query needs them or the commit comes, so a batch of plain jobs costs one round trip.
/// Two things keep the machine's rules true. A job is written only if it still has the version that was read. And
/// looking into a lane, key, tag or note takes its lock. Locks are only tried, since a batch meets them in no fixed
/// order. Losing either race throws ``PostgresError/conflict``, and the batch is then run again with the queue to itself.
final class Transaction {
    /// PostgreSQL's table of locks is small. A batch that needs more than this takes the whole queue instead.
    private static let mostLocks = 300

    /// The jobs that were read or written, by sequence. Nil is one that was removed.
    private(set) var rows: [Int: JobRow?] = [:]
    var writes = PendingWrites()
    /// The claims that end with the commit.
    var released: Set<Int> = []
    /// Whether a caller may be told that something is stored because it was found, as for a repeated key.
    var reliesOnReads = false
    private(set) var hasWritten = false
    let isExclusive: Bool

    private let link: Link
    private var hasBegun = false
    private var hasQueueLock = false
    private var locks: Set<Lock> = []
    /// The server has abandoned the transaction, or lost it with the connection.
    private var failure: (any Error)?

    init(on link: Link, isExclusive: Bool) { (self.link, self.isExclusive) = (link, isExclusive) }

    /// Runs a statement that nothing in the queue depends on.
    func peek(_ statement: Statement) throws -> Rows { try send([], then: statement) }

    /// Runs a query, after taking its lock and, if it has to see them, sending the writes so far.
    func read(_ query: Statement, under lock: Lock? = nil, seeingWrites: Bool) throws -> Rows {
        var statements = queueLock()
        if let lock, !isExclusive, locks.insert(lock).inserted {
            guard locks.count <= Self.mostLocks else { throw PostgresError.conflict }
            statements.append(
                "SELECT require(pg_try_advisory_xact_lock(\(lock.id)), '40001', 'another daemon is ahead')")
        }
        return try send(statements + (seeingWrites ? flush() : []), then: query)
    }

    /// Notes a row that was read, and returns it as this transaction knows it.
    func remember(_ row: JobRow) throws -> JobRow {
        guard let known = rows[row.sequence] else {
            rows[row.sequence] = row
            return row
        }
        guard let known, known.version == row.version else { throw PostgresError.conflict }
        return known
    }

    func save(_ row: JobRow) { (rows[row.sequence], writes.saved[row.sequence]) = (row, row) }

    func remove(_ row: JobRow) {
        rows.updateValue(nil, forKey: row.sequence)
        writes.saved[row.sequence] = nil
        if row.version > 0 { writes.removed[row.sequence] = row }
    }

    /// Sends the remaining writes, `last`, and the commit together. So the rows in `last`, which other daemons want
    /// too, are never held while this process is waited for.
    func commit(with last: [Statement]) throws {
        if let failure { throw failure }
        guard hasBegun || !writes.isEmpty || !last.isEmpty else { return }
        var statements = (writes.areContested ? queueLock() : []) + flush() + last
        if reliesOnReads, !hasWritten { statements.append(Self.standbyBarrier) }
        // Statements that go out together are a transaction by themselves.
        try link.run(all: hasBegun ? statements + ["COMMIT"] : statements)
    }

    /// Makes a commit wait until any synchronous standby has all that the transaction has seen.
    ///
    /// A commit whose wait for the standby was cut short is visible although only the primary has it, and a
    /// transaction that writes nothing waits for nobody. A row lock is logged, and this one is in nobody's way.
    private static var standbyBarrier: Statement {
        "SELECT FROM format WHERE current_setting('synchronous_standby_names') <> '' FOR KEY SHARE"
    }

    private func queueLock() -> [Statement] {
        guard !hasQueueLock else { return [] }
        hasQueueLock = true
        return [isExclusive ? "SELECT pg_advisory_xact_lock(\(Lock.queue.id))" : Self.sharedQueueLock]
    }

    static var sharedQueueLock: Statement { "SELECT pg_advisory_xact_lock_shared(\(Lock.queue.id))" }

    private func flush() -> [Statement] {
        guard !writes.isEmpty else { return [] }
        defer { (writes, hasWritten) = (PendingWrites(), true) }
        for sequence in writes.saved.keys { rows[sequence]??.version += 1 }
        return writes.statements
    }

    private func send(_ earlier: [Statement], then statement: Statement) throws -> Rows {
        if let failure { throw failure }
        defer { hasBegun = true }
        do {
            return try link.run(statement, after: hasBegun ? earlier : ["BEGIN"] + earlier)
        } catch {
            failure = error
            throw error
        }
    }
}
