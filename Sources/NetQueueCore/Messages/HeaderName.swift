extension Header {
    /// A header's name. It keeps its case, and ignores case when compared.
    public struct Name: Hashable, Sendable, ExpressibleByStringLiteral, CustomStringConvertible {
        /// The name as it goes on the wire.
        public let rawValue: String
        /// FNV-1a of the lower-case name, which settles most comparisons without reading it.
        private let fingerprint: UInt32

        /// Makes a name from text.
        public init(_ name: String) {
            rawValue = name
            fingerprint = name.withBytes {
                $0.reduce(2_166_136_261) { ($0 ^ UInt32($1.asciiLowercased)) &* 16_777_619 }
            }
        }

        /// Makes a name from a literal.
        public init(stringLiteral name: String) { self.init(name) }

        /// The name as it goes on the wire.
        public var description: String { rawValue }

        /// Compares two names, ignoring case.
        public static func == (left: Self, right: Self) -> Bool {
            left.fingerprint == right.fingerprint
                && (left.rawValue == right.rawValue || left.rawValue.equalsIgnoringCase(right.rawValue))
        }

        /// Hashes the name, ignoring case.
        public func hash(into hasher: inout Hasher) { hasher.combine(fingerprint) }

        package func hasPrefix(_ prefix: String) -> Bool {
            rawValue.utf8.starts(with: prefix.utf8) { $0.asciiLowercased == $1.asciiLowercased }
        }
    }
}

extension Header.Name {
    /// `Accept`.
    public static let accept: Self = "Accept"
    /// `Accept-Encoding`.
    public static let acceptEncoding: Self = "Accept-Encoding"
    /// `Accept-Language`.
    public static let acceptLanguage: Self = "Accept-Language"
    /// `Authorization`.
    public static let authorization: Self = "Authorization"
    /// `Cache-Control`.
    public static let cacheControl: Self = "Cache-Control"
    /// `Content-Encoding`.
    public static let contentEncoding: Self = "Content-Encoding"
    /// `Content-Length`.
    public static let contentLength: Self = "Content-Length"
    /// `Content-Type`.
    public static let contentType: Self = "Content-Type"
    /// `Cookie`.
    public static let cookie: Self = "Cookie"
    /// `ETag`.
    public static let eTag: Self = "ETag"
    /// `Idempotency-Key`.
    public static let idempotencyKey: Self = "Idempotency-Key"
    /// `Location`.
    public static let location: Self = "Location"
    /// `Retry-After`.
    public static let retryAfter: Self = "Retry-After"
    /// `Set-Cookie`.
    public static let setCookie: Self = "Set-Cookie"
    /// `User-Agent`.
    public static let userAgent: Self = "User-Agent"

    package static let connection: Self = "Connection"
    package static let date: Self = "Date"
    package static let expect: Self = "Expect"
    package static let host: Self = "Host"
    package static let transferEncoding: Self = "Transfer-Encoding"

    /// Headers that describe one connection, not the message (RFC 9110, section 7.6.1).
    package static let hopByHop: [Self] = [
        connection, transferEncoding, "Keep-Alive", "Proxy-Authenticate", "Proxy-Authentication-Info",
        "Proxy-Authorization", "Proxy-Connection", "TE", "Trailer", "Upgrade",
    ]
}
