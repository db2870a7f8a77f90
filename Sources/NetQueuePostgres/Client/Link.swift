import Glibc
import NetQueueJobs
import NetQueueSystem

/// A connection that is made when it is first needed, and again after an outage. It blocks: keep it on one thread.
final class Link {
    /// After a failure, calls fail at once for this long, so that a server which hangs does not hang each of them.
    private static let rest = Duration.milliseconds(250)

    /// The timeouts free what a frozen daemon holds. Plans are made once and kept, perhaps while the tables are still
    /// empty, so the planner is held to the indexes. A warning is the only sign of a commit that a standby lacks.
    private static var settings: Statement {
        """
        SELECT set_config(name, value, false) FROM (VALUES
            ('search_path', 'netqueue'), ('default_transaction_isolation', 'read committed'),
            ('idle_in_transaction_session_timeout', '4s'), ('lock_timeout', '10s'), ('statement_timeout', '12s'),
            ('idle_session_timeout', '0'), ('plan_cache_mode', 'force_generic_plan'), ('jit', 'off'),
            ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'), ('enable_sort', 'off'),
            ('enable_hashjoin', 'off'), ('enable_mergejoin', 'off'), ('max_parallel_workers_per_gather', '0'),
            ('client_min_messages', 'warning'),
            ('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'))
        ) AS settings (name, value)
        """
    }

    private let database: PostgresDatabase
    private let setUp: [Statement]
    private(set) var connection: Connection?
    private(set) var connectedAt = ContinuousClock.now
    private var outage: (error: StoreUnavailable, until: ContinuousClock.Instant)?

    /// `setUp` is run on each new connection.
    init(to database: PostgresDatabase, setUp: [Statement] = []) {
        self.database = database
        self.setUp = setUp
    }

    /// Throws `StoreUnavailable` for an outage, which also ends any transaction.
    @discardableResult
    func run(all statements: [Statement]) throws -> [Rows] {
        if let outage, outage.until > .now { throw outage.error }
        do {
            return try connected().run(statements)
        } catch let error as PostgresError where error.isOutage {
            let unavailable = StoreUnavailable("\(database) is unavailable: \(error.message)")
            (connection, outage) = (nil, (unavailable, .now + Self.rest))
            throw unavailable
        } catch let error as PostgresError where error.isDiskFull {
            throw SystemError("write to \(database)", code: ENOSPC)
        }
    }

    /// Runs statements in one round trip, and returns the rows of the last.
    @discardableResult
    func run(_ statement: Statement, after earlier: [Statement] = []) throws -> Rows {
        try run(all: earlier + [statement])[earlier.count]
    }

    /// Ends any open transaction without its changes. If asking fails, hanging up does the same.
    func rollBack() {
        if connection?.isInTransaction == true, (try? connection?.run(["ROLLBACK"])) == nil { connection = nil }
    }

    func close() { connection = nil }

    private func connected() throws -> Connection {
        // Within a transaction a new connection would carry on as if the first half had happened.
        if let connection, connection.isInTransaction || connection.isAlive { return connection }
        connection = nil
        let new = try Connection(to: database)
        _ = try new.run([Self.settings])
        try Schema.migrate(new, of: database)
        if !setUp.isEmpty { _ = try new.run(setUp) }
        (connection, connectedAt) = (new, .now)
        return new
    }
}
