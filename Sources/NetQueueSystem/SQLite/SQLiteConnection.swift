internal import CSQLite
import Glibc

/// A SQLite connection, for the stores. It blocks and is not thread-safe, so keep it on one ``BlockingExecutor``.
package final class SQLiteConnection {
    /// The path of a database that lives in memory.
    package static let inMemory = ":memory:"

    package let path: String
    private let handle: OpaquePointer
    private var statements: [String: SQLiteStatement] = [:]
    private var statementsByLiteral: [UnsafePointer<UInt8>: SQLiteStatement] = [:]

    /// Turns off SQLite's memory statistics, which lock on every allocation. It is process-wide: call it at start-up.
    package static func disableMemoryStatistics() { nq_sqlite_stop_counting_memory() }

    package init(path: String) throws {
        self.path = path
        // Create the file privately: SQLite would make it and its logs world-readable. An existing file is not opened,
        // since closing any descriptor of it would drop the POSIX locks of this process's other connections.
        if path != Self.inMemory, !Files.exists(path) { _ = try File(path, flags: O_RDWR | O_CREAT) }
        var opened: OpaquePointer?
        let flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX
        let code = sqlite3_open_v2(path, &opened, flags, nil)
        guard code == SQLITE_OK, let opened else {
            sqlite3_close(opened)
            throw SQLiteError(code: code, path: path, message: String(cString: sqlite3_errstr(code)))
        }
        handle = opened
        sqlite3_extended_result_codes(handle, 1)
    }

    deinit {
        statements.removeAll()
        statementsByLiteral.removeAll()
        sqlite3_close_v2(handle)
    }

    /// Leaves the write-ahead log as it is when the connection closes.
    package func skipCheckpointOnClose() { nq_sqlite_skip_checkpoint_on_close(handle) }

    /// Sets whether statements report to ``WatchdogProgress`` as they run, for those that can take long.
    package func reportProgress(_ isOn: Bool) {
        // SQLite calls this after every so many of its instructions, or never for 0.
        sqlite3_progress_handler(
            handle, isOn ? 1000 : 0,
            { _ in
                WatchdogProgress.advance()
                return 0
            }, nil)
    }

    /// How many rows the last statement changed.
    package var changedRows: Int { Int(sqlite3_changes(handle)) }

    /// The sum of ``SQLiteStatement/instructionCount`` over the prepared statements.
    package var instructionCount: Int { statements.values.reduce(0) { $0 + $1.instructionCount } }

    /// False also after SQLite has rolled a transaction back by itself, as it may for a full disk or an I/O error.
    package var isInTransaction: Bool { sqlite3_get_autocommit(handle) == 0 }

    /// The bytes of memory that the page cache takes.
    package var cacheSize: Int {
        var current: Int32 = 0
        var highest: Int32 = 0
        sqlite3_db_status(handle, SQLITE_DBSTATUS_CACHE_USED, &current, &highest, 0)
        return Int(current)
    }

    /// Copies the whole WAL into the database and syncs that. The next commit starts the WAL again from its top.
    package func checkpoint(truncating: Bool) throws(SQLiteError) {
        let mode = truncating ? SQLITE_CHECKPOINT_TRUNCATE : SQLITE_CHECKPOINT_RESTART
        let code = sqlite3_wal_checkpoint_v2(handle, nil, mode, nil, nil)
        guard code == SQLITE_OK else { throw SQLiteError(code, on: handle, path: path) }
    }

    /// Runs statements that take no values, and discards their rows.
    package func execute(_ script: String) throws(SQLiteError) {
        let code = sqlite3_exec(handle, script, nil, nil, nil)
        guard code == SQLITE_OK else { throw SQLiteError(code, on: handle, path: path) }
    }

    /// Returns the prepared statement for `sql`, from a cache after the first use.
    package func statement(_ sql: String) throws(SQLiteError) -> SQLiteStatement {
        if let known = statements[sql] { return known }
        let statement = try SQLiteStatement(sql, on: handle, path: path)
        statements[sql] = statement
        return statement
    }

    /// The same for hot paths: the cache key is the literal's address, so no text is hashed. The SQL is the literal
    /// itself, unless `sql` builds it.
    package func statement(at literal: StaticString, sql: (() -> String)? = nil) throws(SQLiteError) -> SQLiteStatement
    {
        if let known = statementsByLiteral[literal.utf8Start] { return known }
        let statement = try statement(sql?() ?? literal.description)
        statementsByLiteral[literal.utf8Start] = statement
        return statement
    }

    /// Runs `body` in a write transaction, which is rolled back if it or the commit throws.
    package func transaction<Value>(_ body: () throws -> Value) throws -> Value {
        do {
            try statement(at: "BEGIN IMMEDIATE").run()
            let value = try body()
            try statement(at: "COMMIT").run()
            return value
        } catch {
            rollBack()
            throw error
        }
    }

    /// Rolls back the open transaction, if SQLite has not done so already.
    package func rollBack() {
        // If this fails, so does the next BEGIN, and the error that led here is the one that explains it.
        if isInTransaction { try? statement("ROLLBACK").run() }
    }

    /// The format version, which is the number of migrations applied. Throws if it is more than `supported`.
    package func formatVersion(supported: Int) throws -> Int {
        let version = try statement("PRAGMA user_version").first { $0.int(0) } ?? 0
        guard (0...supported).contains(version) else {
            throw NewerFormatError(path: path, found: version, supported: supported)
        }
        return version
    }

    /// Applies the migrations that the database lacks, in one transaction. Only ever append to `scripts`.
    package func migrate(_ scripts: [String]) throws {
        if try formatVersion(supported: scripts.count) == scripts.count { return }
        try transaction {
            for script in scripts.dropFirst(try formatVersion(supported: scripts.count)) { try execute(script) }
            try execute("PRAGMA user_version = \(scripts.count)")
        }
    }
}

/// A failure that SQLite reported. It never holds bound values, which may be secrets.
package struct SQLiteError: Error, CustomStringConvertible {
    package let code: Int32
    package let path: String
    package let message: String

    package var isDiskFull: Bool { code & 0xFF == SQLITE_FULL }
    package var isCorrupt: Bool { [SQLITE_CORRUPT, SQLITE_NOTADB].contains(code & 0xFF) }
    /// Whether the machine failed, not the data: a disk, memory, or the limit on open files.
    package var isSystemFault: Bool { [SQLITE_IOERR, SQLITE_NOMEM, SQLITE_CANTOPEN].contains(code & 0xFF) }
    package var description: String { "SQLite failed on \(path): \(message)" }

    /// An error for work that went on although SQLite had rolled its transaction back.
    package static func rolledBack(_ path: String) -> SQLiteError {
        SQLiteError(code: SQLITE_ABORT, path: path, message: "an earlier error rolled the transaction back")
    }

    /// An error for corruption that our own checks found and SQLite did not.
    package static func corrupt(_ path: String, _ message: String) -> SQLiteError {
        SQLiteError(code: SQLITE_CORRUPT, path: path, message: message)
    }
}

extension SQLiteError {
    /// Reads the connection's last error. An I/O error whose `errno` means a full disk becomes `SQLITE_FULL`.
    init(_ code: Int32, on connection: OpaquePointer?, path: String) {
        var message = String(cString: sqlite3_errmsg(connection))
        let cause = sqlite3_system_errno(connection)
        if [SQLITE_IOERR, SQLITE_CANTOPEN].contains(code & 0xFF), cause != 0 {
            message += " (\(String(cString: strerror(cause))))"
        }
        let isFull = code & 0xFF == SQLITE_IOERR && (cause == ENOSPC || cause == EDQUOT)
        self.init(code: isFull ? SQLITE_FULL : code, path: path, message: message)
    }
}
