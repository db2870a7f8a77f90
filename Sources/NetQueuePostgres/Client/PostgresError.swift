import NetQueueCore

/// A failure that PostgreSQL or libpq reported. It never holds the password or a bound value.
struct PostgresError: Error, CustomStringConvertible {
    /// The SQLSTATE, or nil if the connection failed.
    let code: String?
    let message: String

    init(code: String? = nil, message: String) {
        self.code = code
        // libpq follows the cause with lines of advice.
        self.message = (message.cut(at: "\n")?.before ?? message).printable
    }

    /// Another transaction got in the way, and this one may be run again.
    static let conflict = PostgresError(code: "40001", message: "other daemons keep changing the same jobs")

    /// The primary has the commit, but a failover could lose it. It counts as an outage, as a lost answer does.
    static let unconfirmedCommit = PostgresError(message: "its synchronous standby has not confirmed a commit")

    /// A full table of locks counts too, since the second run takes just one.
    var isConflict: Bool { code == "40001" || code == "40P01" || code == "53200" }
    var isDiskFull: Bool { code == "53100" }

    /// Whether the server is gone, stopping, stuck, or no longer the primary. The codes are from appendix A of
    /// PostgreSQL's manual.
    var isOutage: Bool {
        guard let code else { return true }
        return code.hasPrefix("08") || code.hasPrefix("57") || ["25006", "25P03", "53300", "55P03"].contains(code)
    }

    var description: String { "PostgreSQL failed: \(message)" }
}
