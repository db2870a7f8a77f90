internal import CSQLite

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

    /// Damage that SQLite has not noticed itself.
    package static func corrupt(_ path: String, _ message: String) -> SQLiteError {
        SQLiteError(code: SQLITE_CORRUPT, path: path, message: message)
    }
}
