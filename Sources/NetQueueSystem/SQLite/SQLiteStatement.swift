internal import CSQLite
import FoundationEssentials

/// A prepared statement. Values are always bound, never spliced into SQL.
///
///     try connection.statement("SELECT name FROM items WHERE size > ?").bind(limit).all { $0.string(0) }
package final class SQLiteStatement {
    /// The current result row. Columns count from 0.
    package struct Row {
        fileprivate let handle: OpaquePointer

        package func isNull(_ column: Int32) -> Bool { sqlite3_column_type(handle, column) == SQLITE_NULL }
        package func int(_ column: Int32) -> Int { Int(sqlite3_column_int64(handle, column)) }
        package func optionalInt(_ column: Int32) -> Int? { isNull(column) ? nil : int(column) }
        package func string(_ column: Int32) -> String { String(decoding: bytes(column), as: UTF8.self) }
        package func data(_ column: Int32) -> Data { Data(buffer: bytes(column).assumingMemoryBound(to: UInt8.self)) }

        private func bytes(_ column: Int32) -> UnsafeRawBufferPointer {
            let start = sqlite3_column_blob(handle, column)
            return UnsafeRawBufferPointer(
                start: start, count: start == nil ? 0 : Int(sqlite3_column_bytes(handle, column)))
        }
    }

    /// SQLITE_TRANSIENT, a macro that Swift does not import: SQLite copies the value.
    private static var transient: sqlite3_destructor_type { unsafeBitCast(-1, to: sqlite3_destructor_type.self) }

    private let handle: OpaquePointer
    private let path: String
    private var boundCount: Int32 = 0
    private var bindFailure = SQLITE_OK

    init(_ sql: String, on connection: OpaquePointer, path: String) throws(SQLiteError) {
        var prepared: OpaquePointer?
        let code = sqlite3_prepare_v3(connection, sql, -1, UInt32(SQLITE_PREPARE_PERSISTENT), &prepared, nil)
        guard code == SQLITE_OK, let prepared else { throw SQLiteError(code, on: connection, path: path) }
        handle = prepared
        self.path = path
    }

    deinit { sqlite3_finalize(handle) }

    package var sql: String { String(cString: sqlite3_sql(handle)) }

    /// How many instructions SQLite has run for this statement: a measure of work that does not depend on the machine.
    package var instructionCount: Int { Int(sqlite3_stmt_status(handle, SQLITE_STMTSTATUS_VM_STEP, 0)) }

    /// Binds the next parameter.
    package func bind(_ value: Int?) -> Self {
        guard let value else { return bindNext { sqlite3_bind_null(handle, $0) } }
        return bindNext { sqlite3_bind_int64(handle, $0, Int64(value)) }
    }

    package func bind(_ value: String?) -> Self {
        guard let value else { return bindNext { sqlite3_bind_null(handle, $0) } }
        return bindNext { index in
            value.withCString {
                sqlite3_bind_text(handle, index, $0, Int32(clamping: value.utf8.count), Self.transient)
            }
        }
    }

    package func bind(_ value: Data?) -> Self {
        guard let value else { return bindNext { sqlite3_bind_null(handle, $0) } }
        if value.isEmpty { return bindNext { sqlite3_bind_zeroblob(handle, $0, 0) } }
        return bindNext { index in
            value.withUnsafeBytes {
                sqlite3_bind_blob64(handle, index, $0.baseAddress, UInt64($0.count), Self.transient)
            }
        }
    }

    /// Binds a blob without copying it. The bytes must stay valid until the statement has run.
    package func bind(inPlace bytes: UnsafeRawBufferPointer) -> Self {
        if bytes.isEmpty { return bindNext { sqlite3_bind_zeroblob(handle, $0, 0) } }
        return bindNext { sqlite3_bind_blob64(handle, $0, bytes.baseAddress, UInt64(bytes.count), nil) }
    }

    /// Runs the statement to its end.
    package func run() throws(SQLiteError) {
        defer { reset() }
        while try step() {}
    }

    package func first<Value>(_ read: (Row) throws -> Value) throws -> Value? {
        defer { reset() }
        return try step() ? try read(Row(handle: handle)) : nil
    }

    package func all<Value>(_ read: (Row) throws -> Value) throws -> [Value] {
        defer { reset() }
        var values: [Value] = []
        while try step() { values.append(try read(Row(handle: handle))) }
        return values
    }

    /// Visits rows for as long as `visit` returns true.
    package func scan(_ visit: (Row) throws -> Bool) throws {
        defer { reset() }
        while try step(), try visit(Row(handle: handle)) {}
    }

    private func bindNext(_ bind: (Int32) -> Int32) -> Self {
        boundCount += 1
        let code = bind(boundCount)
        if code != SQLITE_OK { bindFailure = code }
        return self
    }

    private func step() throws(SQLiteError) -> Bool {
        guard bindFailure == SQLITE_OK else {
            throw SQLiteError(code: bindFailure, path: path, message: String(cString: sqlite3_errstr(bindFailure)))
        }
        switch sqlite3_step(handle) {
        case SQLITE_ROW: return true
        case SQLITE_DONE: return false
        case let code: throw SQLiteError(code, on: sqlite3_db_handle(handle), path: path)
        }
    }

    private func reset() {
        sqlite3_reset(handle)
        boundCount = 0
        bindFailure = SQLITE_OK
    }
}
