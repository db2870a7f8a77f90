internal import CPostgres
import NetQueueCore
import NetQueueSystem

/// Where a shared queue's database is, and who this daemon is to it.
package struct PostgresDatabase: Sendable, CustomStringConvertible {
    /// The database without its user and password, fit for logs.
    package let description: String
    /// Names this run of this daemon, in leases and in `pg_stat_activity`.
    let daemon = Int(Entropy().next() >> 1)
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

    /// For libpq, which expands the URL in place: it overrides the defaults before it, but not the name after it.
    var parameters: [(keyword: String, value: String)] {
        [
            ("connect_timeout", "5"), ("keepalives_idle", "5"), ("keepalives_interval", "2"),
            ("tcp_user_timeout", "15000"), ("target_session_attrs", "read-write"), ("dbname", url),
            ("application_name", Self.applicationPrefix + String(daemon)), ("client_encoding", "SQL_ASCII"),
        ]
    }
}
