import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// A cookie as a jar keeps it (RFC 6265, section 5.3). Its name, value and path are bytes, and go out as they came.
package struct Cookie: Equatable, Sendable {
    /// The most bytes in a name and a value together (RFC 6265, section 6.1).
    static let maximumSize = 4096

    package var name: Data
    var value: Data
    package var domain: String
    var isHostOnly = true
    package var path: Data
    /// Milliseconds since 1970, or nil for a session cookie.
    package var expiry: Int?
    var isSecure = false

    var size: Int { name.count + value.count + domain.utf8.count + path.count }

    func isExpired(at now: Date) -> Bool { expiry.map { $0 <= now.milliseconds } ?? false }

    func replaces(_ other: Cookie) -> Bool { name == other.name && domain == other.domain && path == other.path }

    /// RFC 6265, section 5.4.
    func isSent(to origin: Origin, path requestPath: Data) -> Bool {
        (isHostOnly ? origin.host == domain : CookieDomain.matches(origin.host, domain))
            && covers(path: requestPath) && (!isSecure || origin.isTrustworthy)
    }

    /// RFC 6265, section 5.1.4.
    func covers(path requestPath: Data) -> Bool {
        let slash = UInt8(ascii: "/")
        return requestPath.starts(with: path)
            && (path.last == slash || (requestPath.dropFirst(path.count).first ?? slash) == slash)
    }
}

extension RecordWriter {
    mutating func write(_ cookie: Cookie) {
        write(cookie.name)
        write(cookie.value)
        write(cookie.domain)
        write(cookie.isHostOnly)
        write(cookie.path)
        write(optional: cookie.expiry)
        write(cookie.isSecure)
    }
}

extension RecordReader {
    mutating func cookie() throws -> Cookie {
        try Cookie(
            name: data(), value: data(), domain: string(), isHostOnly: bool(), path: data(), expiry: optionalInt(),
            isSecure: bool())
    }
}
