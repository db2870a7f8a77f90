internal import CSQLite
import Glibc

/// A connection to one database. It blocks and is not thread-safe: keep it on one ``BlockingExecutor``.
package final class SQLiteConnection {
    /// The path of a database that lives in memory.
    package static let inMemory = ":memory:"

    package let path: String
    private let handle: OpaquePointer
    private var statements: [String: SQLiteStatement] = [:]
    private var statementsByLiteral: [UnsafePointer<UInt8>: SQLiteStatement] = [:]

    /// Spares every allocation a lock. It is for a program's own start, since it applies to the whole process.
    package static func stopCountingMemory() { nq_sqlite_stop_counting_memory() }

    /// `gatheringWrites` saves system calls, and needs `locking_mode = EXCLUSIVE` and `synchronous = FULL`.
    package init(path: String, gatheringWrites: Bool = false) throws {
        self.path = path
        // SQLite would make a new file readable by everyone, and gives its logs the same mode. An existing file is
        // not touched, since closing any descriptor of it would drop the locks of this process's other connections.
        if path != Self.inMemory, !Files.exists(path) { _ = try File(path, flags: O_RDWR | O_CREAT) }
        var opened: OpaquePointer?
        let flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX
        let code =
            gatheringWrites
            ? sqlite3_open_v2(path, &opened, flags, GatheringVFS.name)
            : sqlite3_open_v2(path, &opened, flags, nil)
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

    /// Sets whether statements report to ``LongWork`` as they run, for those that can take long.
    package func reportProgress(_ isOn: Bool) {
        // SQLite calls this after every so many of its instructions, or never for 0.
        sqlite3_progress_handler(
            handle, isOn ? 1000 : 0,
            { _ in
                LongWork.advance()
                return 0
            }, nil)
    }

    /// How many rows the last statement changed.
    package var changedRows: Int { Int(sqlite3_changes(handle)) }

    /// Runs statements that take no values, and discards their rows.
    package func execute(_ script: String) throws(SQLiteError) {
        let code = sqlite3_exec(handle, script, nil, nil, nil)
        guard code == SQLITE_OK else { throw SQLiteError(code, on: handle, path: path) }
    }

    /// The prepared form of `sql`, compiled once.
    package func statement(_ sql: String) throws(SQLiteError) -> SQLiteStatement {
        if let known = statements[sql] { return known }
        let statement = try SQLiteStatement(sql, on: handle, path: path)
        statements[sql] = statement
        return statement
    }

    /// The same for a hot path: the statement is found by the address of a literal, so no text is hashed.
    /// The SQL is the literal itself, unless `sql` builds it.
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
            // After some errors, a full disk among them, SQLite has already rolled back.
            // If this rollback fails, so does the next BEGIN, and the first error is the one that explains it.
            if sqlite3_get_autocommit(handle) == 0 { try? statement("ROLLBACK").run() }
            throw error
        }
    }

    /// The database's format: how many migrations it has had. Throws if that is more than `supported`.
    package func formatVersion(supported: Int) throws -> Int {
        let version = try statement("PRAGMA user_version").first { $0.int(0) } ?? 0
        guard (0...supported).contains(version) else {
            throw NewerFormatError(path: path, found: version, supported: supported)
        }
        return version
    }

    /// Applies the scripts that the database has not had yet, all or none. Scripts are only ever appended.
    package func migrate(_ scripts: [String]) throws {
        if try formatVersion(supported: scripts.count) == scripts.count { return }
        try transaction {
            for script in scripts.dropFirst(try formatVersion(supported: scripts.count)) { try execute(script) }
            try execute("PRAGMA user_version = \(scripts.count)")
        }
    }
}

extension SQLiteError {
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
