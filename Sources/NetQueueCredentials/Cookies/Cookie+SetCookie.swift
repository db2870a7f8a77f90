import FoundationEssentials
import NetQueueCore

extension Cookie {
    /// Reads a `Set-Cookie` line that came from `url`. Returns nil if it must be ignored (RFC 6265, 5.2 and 5.3).
    init?(setCookie line: Data, from url: RawURL, at now: Date) {
        let parts = line.split(separator: UInt8(ascii: ";"), omittingEmptySubsequences: false)
        guard !line.contains(where: \.isForbiddenInCookie), let pair = parts.first, pair.contains(UInt8(ascii: "="))
        else { return nil }
        let (name, value) = Self.nameAndValue(in: pair)
        guard !name.isEmpty, name.count + value.count <= Self.maximumSize else { return nil }

        let attributes = Attributes(parts.dropFirst().map(Self.nameAndValue), now: now)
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
    /// Control characters other than a tab void a cookie (RFC 6265bis, section 5.6).
    var isForbiddenInCookie: Bool { (self < 0x20 && self != 9) || self == 0x7F }
}

/// What a cookie's attributes come to. Of two that are valid and have one name, the last counts.
private struct Attributes {
    /// RFC 6265bis, section 5.6.
    private static let longestValue = 1024

    var expiry: Int?
    var maxAgeExpiry: Int?
    var domain: String?
    var path: Data?
    var isSecure = false

    init(_ pairs: [(name: Data, value: Data)], now: Date) {
        for (name, value) in pairs where value.count <= Self.longestValue {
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
