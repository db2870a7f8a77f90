internal import CPostgres
import Glibc
import NetQueueCore
import NetQueueJobs
import NetQueueSystem

/// The validated connection URL of a shared queue's database, and this daemon's id in it.
package struct PostgresDatabase: Sendable, CustomStringConvertible {
    /// The database without its user and password, fit for logs.
    package let description: String
    /// A random id for this run of the daemon, used in leases and in `pg_stat_activity`.
    let daemon = Int(SecureRandom().next() >> 1)
    private let url: String

    /// Checks a connection URL. An error does not repeat it, since it may hold a password.
    package init(url: String) throws(InputError) {
        let advice = "write postgresql://USER:PASSWORD@HOST/DATABASE, and percent-encode any @, / or % in the password"
        guard !url.utf8.contains(0), let options = PQconninfoParse(url, nil) else {
            throw InputError("PostgreSQL cannot read the URL; \(advice)")
        }
        defer { PQconninfoFree(options) }
        var values: [String: String] = [:]
        for option in sequence(first: options, next: { $0 + 1 }).prefix(while: { $0.pointee.keyword != nil }) {
            values[String(cString: option.pointee.keyword)] = option.pointee.val.map { String(cString: $0) }
        }
        // The tail of a password that is not encoded ends up in one of these, which libpq quotes in its errors.
        guard !["host", "port", "dbname"].contains(where: { values[$0]?.contains("@") == true }) else {
            throw InputError("the URL has an @ after its host; \(advice)")
        }
        self.url = url
        let place = [values["host"] ?? "the local socket", values["port"]].compactMap(\.self).joined(separator: ":")
        description = "PostgreSQL at \(place)\(values["dbname"].map { " (database \($0))" } ?? "")".printable
    }

    static let applicationPrefix = "netqueued "

    /// libpq's parameters. It expands the URL in place, so the URL overrides the ones before it, but not those after.
    var parameters: [(keyword: String, value: String)] {
        [
            ("connect_timeout", "5"), ("keepalives_idle", "5"), ("keepalives_interval", "2"),
            ("tcp_user_timeout", "15000"), ("target_session_attrs", "read-write"), ("dbname", url),
            ("application_name", Self.applicationPrefix + String(daemon)), ("client_encoding", "SQL_ASCII"),
        ]
    }
}

/// A connection that opens on first use and reopens after an outage. The job store, spool, storage and listeners each
/// have one. It blocks, so keep it on one thread.
final class PostgresClient {
    /// After an outage, calls fail at once for this long, so that each does not wait out a hung server's timeout.
    private static let retryDelay = Duration.milliseconds(250)

    /// Session settings. The timeouts release a frozen daemon's locks. Plans are cached, perhaps while the tables are
    /// still empty, so the planner is forced to use indexes. Warnings stay on, as they report an unconfirmed commit.
    private static let settings: Statement = """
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

    private let database: PostgresDatabase
    private let setUp: [Statement]
    private(set) var connection: PostgresConnection?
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
            connection = nil
            outage = (unavailable, .now + Self.retryDelay)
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

    /// Rolls back any open transaction. If `ROLLBACK` fails, it disconnects, which has the same effect.
    func rollBack() {
        if connection?.isInTransaction == true, (try? connection?.run(["ROLLBACK"])) == nil { connection = nil }
    }

    func close() { connection = nil }

    private func connected() throws -> PostgresConnection {
        // Never reconnect inside a transaction: the later statements would run without the earlier ones.
        if let connection, connection.isInTransaction || connection.isAlive { return connection }
        connection = nil
        let new = try PostgresConnection(to: database)
        _ = try new.run([Self.settings])
        try Schema.migrate(new, of: database)
        if !setUp.isEmpty { _ = try new.run(setUp) }
        connection = new
        connectedAt = .now
        return new
    }
}
