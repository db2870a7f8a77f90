import NetQueueJobs
import NetQueueSystem

/// One attempt by ``PostgresJobStore`` to commit a batch of changes, concurrently with other daemons.
///
/// Writes are buffered until a query needs them or the commit, so a batch of plain jobs costs one round trip. Two
/// mechanisms isolate batches. A job is written only if it still has the version that was read (optimistic locking),
/// and reading a lane, key, tag or metadata entry takes its advisory lock. Those locks are tried and never waited for,
/// since batches take them in no fixed order. A failure of either throws ``PostgresError/conflict``, and the batch is
/// retried under the exclusive queue lock.
final class Transaction {
    /// PostgreSQL's lock table is small. A batch that needs more locks is retried under the exclusive queue lock.
    private static let maxLocks = 300

    /// The jobs that were read or written, by sequence. Nil is one that was removed.
    private(set) var rows: [Int: JobRow?] = [:]
    var writes = PendingWrites()
    /// Requests that were read ahead, by sequence.
    var prefetchedRequests: [Int: Payload] = [:]
    /// The claims that end with the commit.
    var released: Set<Int> = []
    /// Whether a caller may be told that something is stored because it was found, as for a repeated key.
    var reliesOnReads = false
    private(set) var hasWritten = false

    private let isExclusive: Bool
    private let client: PostgresClient
    private let codec: StoreCodec
    private var hasBegun = false
    private var hasQueueLock = false
    private var locks: Set<AdvisoryLock> = []
    /// Set once the server has aborted the transaction, or the connection was lost.
    private var failure: (any Error)?

    init(on client: PostgresClient, codec: StoreCodec, isExclusive: Bool) {
        self.codec = codec
        self.client = client
        self.isExclusive = isExclusive
    }

    /// Runs a statement without the queue lock, and without sending the buffered writes.
    func readWithoutLocks(_ statement: Statement) throws -> Rows { try send([], then: statement) }

    /// Runs a query, after taking its lock and, if it has to see them, sending the writes so far.
    func read(_ query: Statement, under lock: AdvisoryLock? = nil, seeingWrites: Bool) throws -> Rows {
        var statements = queueLock()
        if let lock, !isExclusive, locks.insert(lock).inserted {
            guard locks.count <= Self.maxLocks else { throw PostgresError.conflict }
            statements.append(
                "SELECT require(pg_try_advisory_xact_lock(\(lock.id)), '40001', 'another daemon is ahead')")
        }
        return try send(statements + (seeingWrites ? flush() : []), then: query)
    }

    /// Caches a row that was read, and returns this transaction's copy. Throws if its version has changed meanwhile.
    func track(_ row: JobRow) throws -> JobRow {
        guard let known = rows[row.sequence] else {
            rows[row.sequence] = row
            return row
        }
        guard let known, known.version == row.version else { throw PostgresError.conflict }
        return known
    }

    func save(_ row: JobRow) {
        rows[row.sequence] = row
        writes.saved[row.sequence] = row
    }

    func remove(_ row: JobRow) {
        rows.updateValue(nil, forKey: row.sequence)
        writes.saved[row.sequence] = nil
        if row.version > 0 { writes.removed[row.sequence] = row }
    }

    /// Sends the remaining writes, `last` and the commit in one round trip. The contended rows in `last` are therefore
    /// never locked while the server waits for this process.
    func commit(with last: [Statement]) throws {
        if let failure { throw failure }
        guard hasBegun || !writes.isEmpty || !last.isEmpty else { return }
        var statements = (writes.touchExistingRows ? queueLock() : []) + flush() + last
        if reliesOnReads, !hasWritten { statements.append(Self.standbyBarrier) }
        // Statements that go out together are a transaction by themselves.
        try client.run(all: hasBegun ? statements + ["COMMIT"] : statements)
    }

    /// Makes a commit wait until any synchronous standby has all that the transaction has seen.
    ///
    /// A commit whose wait for the standby was cancelled is visible although only the primary has it, and a read-only
    /// transaction does not wait for the standby. Taking a row lock writes to the WAL, and this one blocks nobody.
    private static let standbyBarrier: Statement =
        "SELECT FROM format WHERE current_setting('synchronous_standby_names') <> '' FOR KEY SHARE"

    private func queueLock() -> [Statement] {
        guard !hasQueueLock else { return [] }
        hasQueueLock = true
        return [isExclusive ? "SELECT pg_advisory_xact_lock(\(AdvisoryLock.queue.id))" : Self.sharedQueueLock]
    }

    static let sharedQueueLock: Statement = "SELECT pg_advisory_xact_lock_shared(\(AdvisoryLock.queue.id))"

    private func flush() -> [Statement] {
        guard !writes.isEmpty else { return [] }
        hasWritten = true
        defer { writes = PendingWrites() }
        for sequence in writes.saved.keys { rows[sequence]??.version += 1 }
        return writes.statements(codec: codec)
    }

    private func send(_ earlier: [Statement], then statement: Statement) throws -> Rows {
        if let failure { throw failure }
        defer { hasBegun = true }
        do {
            return try client.run(statement, after: hasBegun ? earlier : ["BEGIN"] + earlier)
        } catch {
            failure = error
            throw error
        }
    }
}

/// The PostgreSQL advisory locks with which daemons exclude each other.
enum AdvisoryLock: Hashable {
    case migration
    case storage
    case start(PostgresStartLock.Work)
    /// Held shared by a transaction that takes the narrower locks below, and exclusively by a retry after a conflict.
    case queue
    /// Lets one daemon at a time run the expiry sweep.
    case sweep
    case lane(String)
    case key(String, keyspace: Int)
    case tag(String, keyspace: Int)
    case metadata(String)

    /// Daemons of every version must agree on this number.
    var id: Int {
        let name =
            switch self {
            case .migration: "migration"
            case .storage: "storage"
            case .start(let work): "start \(work.rawValue)"
            case .queue: "queue"
            case .sweep: "sweep"
            case .lane(let lane): "lane \(lane)"
            case .key(let key, let keyspace): "key \(keyspace) \(key)"
            case .tag(let tag, let keyspace): "tag \(keyspace) \(tag)"
            case .metadata(let name): "note \(name)"
            }
        return Int(truncatingIfNeeded: Digest(of: "netqueue \(name)".bytes).high)
    }
}
