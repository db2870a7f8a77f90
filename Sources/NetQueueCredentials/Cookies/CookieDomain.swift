internal import CPSL
import NetQueueCore

/// How hosts and cookie domains relate, with the public suffixes that libpsl knows.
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
