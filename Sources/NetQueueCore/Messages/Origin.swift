import Glibc

/// The scheme, host and port of a server (RFC 6454).
public struct Origin: Hashable, Sendable, CustomStringConvertible {
    /// Whether the scheme is https.
    public let isSecure: Bool
    /// The host in lower case. An IPv6 address keeps its brackets.
    public let host: String
    /// The port, also when it is the scheme's default.
    public let port: Int

    /// The origin of a URL, such as `https://shop.example`.
    public init(_ url: String) throws { self = try RawURL(url).origin }

    package init(isSecure: Bool, host: String, port: Int? = nil) {
        self.isSecure = isSecure
        self.host = host
        self.port = port ?? (isSecure ? 443 : 80)
    }

    /// Reads "host" or "host:port".
    init(isSecure: Bool, authority: UnsafeBufferPointer<UInt8>) throws(InputError) {
        let hostEnd = authority.lastIndex(of: UInt8(ascii: "]")) ?? authority.startIndex
        let colon = authority[hostEnd...].firstIndex(of: UInt8(ascii: ":")) ?? authority.endIndex
        let host = String(lowercasing: UnsafeBufferPointer(rebasing: authority[..<colon]))
        let digits = authority[colon...].dropFirst()
        guard !host.isEmpty else { throw InputError("the URL has no host") }
        guard Self.isValid(host: host) else { throw InputError("\(host.quoted) is not a valid host") }
        let port = Int(digits: digits)
        guard digits.isEmpty || (1...65535).contains(port ?? 0) else {
            throw InputError("the URL's port must be a number from 1 to 65535")
        }
        self.init(isSecure: isSecure, host: host, port: port)
    }

    /// The origin as a URL, such as `https://shop.example`. A default port is left out.
    public var description: String {
        let scheme = isSecure ? "https://" : "http://"
        return hasDefaultPort ? String(joining: scheme, host) : String(joining: scheme, host, ":", String(port))
    }

    /// The value of a `Host` header for this origin.
    package var authority: String { hasDefaultPort ? host : "\(host):\(port)" }

    package var hasDefaultPort: Bool { port == (isSecure ? 443 : 80) }

    /// Whether `other` is the same server: this origin, or this plain-http one reached over https.
    package func covers(_ other: Origin) -> Bool {
        self == other
            || (!isSecure && other.isSecure && host == other.host && (other.hasDefaultPort || port == other.port))
    }

    private static func isValid(host: String) -> Bool {
        if host.utf8.first == UInt8(ascii: "["), host.utf8.last == UInt8(ascii: "]") {
            var address = in6_addr()
            let literal = String(decoding: host.utf8.dropFirst().dropLast(), as: UTF8.self)
            return !host.utf8.contains(0) && inet_pton(AF_INET6, literal, &address) == 1
        }
        // Letters beyond ASCII are left for the transport to turn into their IDNA form.
        return host.utf8.count <= 255
            && host.unicodeScalars.allSatisfy { scalar in
                guard scalar.isASCII else { return scalar.properties.isXIDContinue }
                return UInt8(scalar.value).isAlphanumeric || scalar == "-" || scalar == "." || scalar == "_"
            }
    }
}

extension [Origin] {
    /// Whether a secret that is bound to these origins may be sent to `origin`: one of them, or its https form.
    package func covers(_ origin: Origin) -> Bool { contains { $0.covers(origin) } }
}
