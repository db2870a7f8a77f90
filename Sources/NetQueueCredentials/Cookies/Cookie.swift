internal import CPSL
import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// One stored cookie (RFC 6265, section 5.3). Its name, value and path are bytes, so they are sent back unchanged.
package struct Cookie: Equatable, Sendable {
    /// The most bytes in a name and a value together (RFC 6265, section 6.1).
    static let maxSize = 4096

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

extension Cookie {
    /// Reads a `Set-Cookie` line that came from `url`. Returns nil if it must be ignored (RFC 6265, 5.2 and 5.3).
    init?(setCookie line: Data, from url: RawURL, at now: Date) {
        let parts = line.split(separator: UInt8(ascii: ";"), omittingEmptySubsequences: false)
        guard !line.contains(where: \.isForbiddenInCookie), let pair = parts.first, pair.contains(UInt8(ascii: "="))
        else { return nil }
        let (name, value) = Self.nameAndValue(in: pair)
        guard !name.isEmpty, name.count + value.count <= Self.maxSize else { return nil }

        let attributes = CookieAttributes(parts.dropFirst().map(Self.nameAndValue), now: now)
        let host = url.origin.host
        self.init(
            name: name, value: value, domain: host, path: attributes.path ?? Self.defaultPath(for: url),
            expiry: attributes.maxAgeExpiry ?? attributes.expiry, isSecure: attributes.isSecure)

        if let domain = attributes.domain, !domain.isEmpty {
            let isPublic = CookieDomain.isPublicSuffix(domain)
            guard isPublic ? host == domain : CookieDomain.matches(host, domain) else { return nil }
            self.domain = domain
            isHostOnly = isPublic
        }

        // RFC 6265bis, section 5.7.
        if isSecure, !url.origin.isTrustworthy { return nil }
        if hasPrefix("__Secure-"), !isSecure { return nil }
        if hasPrefix("__Host-"), !(isSecure && attributes.domain == nil && attributes.path == Data("/".utf8)) {
            return nil
        }
    }

    private func hasPrefix(_ prefix: String) -> Bool {
        name.starts(with: prefix.utf8) { $0.asciiLowercased == $1.asciiLowercased }
    }

    static func nameAndValue(in pair: Data) -> (name: Data, value: Data) {
        let name = pair.prefix { $0 != UInt8(ascii: "=") }
        return (Data(name.trimmed), Data(pair.dropFirst(name.count + 1).trimmed))
    }

    /// RFC 6265, section 5.1.4.
    private static func defaultPath(for url: RawURL) -> Data {
        let path = Data(url.path.utf8)
        return path.prefix(max(1, path.lastIndex(of: UInt8(ascii: "/")) ?? 1))
    }
}

extension UInt8 {
    /// A control character other than a tab makes a cookie invalid (RFC 6265bis, section 5.6).
    var isForbiddenInCookie: Bool { (self < 0x20 && self != 9) || self == 0x7F }
}

/// The parsed attributes of a `Set-Cookie` line. If one is repeated, the last valid value wins.
private struct CookieAttributes {
    /// RFC 6265bis, section 5.6.
    private static let maxValueSize = 1024

    var expiry: Int?
    var maxAgeExpiry: Int?
    var domain: String?
    var path: Data?
    var isSecure = false

    init(_ pairs: [(name: Data, value: Data)], now: Date) {
        for (name, value) in pairs where value.count <= Self.maxValueSize {
            switch String(decoding: name.map(\.asciiLowercased), as: UTF8.self) {
            case "expires":
                expiry = CookieDate.parse(value)?.milliseconds ?? expiry
            case "max-age":
                let isNegative = value.first == UInt8(ascii: "-")
                guard let seconds = Int(digits: value.dropFirst(isNegative ? 1 : 0)) else { continue }
                maxAgeExpiry = isNegative || seconds == 0 ? .min : (now + Double(seconds)).milliseconds
            case "domain" where !value.isEmpty:
                let bare = value.dropFirst(value.first == UInt8(ascii: ".") ? 1 : 0)
                domain = String(decoding: bare, as: UTF8.self).lowercased()
            case "path":
                path = value.first == UInt8(ascii: "/") ? value : nil
            case "secure":
                isSecure = true
            default:
                continue
            }
        }
    }
}

/// Parses `Expires` with the lenient algorithm of RFC 6265, section 5.1.1.
enum CookieDate {
    static func parse(_ text: Data) -> Date? {
        var time: [Int]?
        var day: Int?
        var month: Int?
        var year: Int?
        for token in text.split(whereSeparator: isDelimiter) {
            if time == nil, let found = clock(in: token) {
                time = found
            } else if day == nil, let found = number(starting: token, digits: 1...2) {
                day = found
            } else if month == nil, let found = self.month(starting: token) {
                month = found
            } else if year == nil, let found = number(starting: token, digits: 2...4) {
                year = found + (found < 70 ? 2000 : found < 100 ? 1900 : 0)
            }
        }
        guard let time, let day, let month, let year, year >= 1601, time[2] < 60 else { return nil }
        return CivilTime(year: year, month: month, day: day, hour: time[0], minute: time[1], second: time[2]).date
    }

    private static func isDelimiter(_ byte: UInt8) -> Bool {
        byte == 9 || ((0x20...0x7E).contains(byte) && !byte.isAlphanumeric && byte != UInt8(ascii: ":"))
    }

    private static func number(starting token: Data, digits: ClosedRange<Int>) -> Int? {
        let start = token.prefix(while: \.isDigit)
        return digits.contains(start.count) ? Int(digits: start) : nil
    }

    private static func month(starting token: Data) -> Int? {
        let start = String(decoding: token.prefix(3), as: UTF8.self)
        return HTTPDate.months.firstIndex { $0.equalsIgnoringCase(start) }.map { $0 + 1 }
    }

    private static func clock(in token: Data) -> [Int]? {
        let fields = token.split(separator: UInt8(ascii: ":"), maxSplits: 2, omittingEmptySubsequences: false)
        let numbers = fields.compactMap { number(starting: $0, digits: 1...2) }
        return numbers.count == 3 && fields.dropLast().allSatisfy { $0.allSatisfy(\.isDigit) } ? numbers : nil
    }
}

/// Domain matching for cookies, with public suffixes from libpsl.
enum CookieDomain {
    /// The newer of the system's list and libpsl's own. It is loaded once and only ever read, so threads can share it.
    nonisolated(unsafe) private static let suffixes = psl_latest(nil)

    /// RFC 6265, section 5.1.3.
    static func matches(_ host: String, _ domain: String) -> Bool {
        host == domain || (host.utf8.reversed().starts(with: ".\(domain)".utf8.reversed()) && !isAddress(host))
    }

    /// Whether unrelated people register names under `domain`. Without a list, every domain is taken to be one.
    static func isPublicSuffix(_ domain: String) -> Bool {
        psl_is_public_suffix(suffixes, domain.hasSuffix(".") ? String(domain.dropLast()) : domain) != 0
    }

    /// The part of a domain that one owner registered, such as "example.co.uk".
    static func site(of domain: String) -> String {
        if isAddress(domain) { return domain }
        // The result points into the argument, so it is copied while that is still alive.
        return domain.withCString { psl_registrable_domain(suffixes, $0).map { String(cString: $0) } } ?? domain
    }

    static func isAddress(_ host: String) -> Bool {
        host.hasPrefix("[") || host.utf8.split(separator: UInt8(ascii: ".")).last?.allSatisfy(\.isDigit) == true
    }
}

extension Origin {
    /// Whether nobody on a network can read the traffic. As browsers and curl do, this includes loopback.
    var isTrustworthy: Bool {
        isSecure || host == "localhost" || host == "[::1]" || (host.hasPrefix("127.") && CookieDomain.isAddress(host))
    }
}
