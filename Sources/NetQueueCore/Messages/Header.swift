import FoundationEssentials

/// One header line of a request or a response.
public struct Header: Hashable, Sendable {
    /// The name, in its original case.
    public let name: Name
    /// The value as text. Bytes that are not UTF-8 are read as Latin-1, and go out again unchanged.
    public let value: String
    private let isLatin1: Bool

    /// Makes a header. A name or value that HTTP forbids is reported when the request is sent.
    public init(_ name: Name, _ value: String) {
        self.name = name
        self.value = value
        isLatin1 = false
    }

    package init(_ name: Name, bytes: some Collection<UInt8>) {
        self = Array(bytes).withUnsafeBytes { Header(name, bytes: $0) }
    }

    /// Copies a value out of a C library's buffer.
    package init(_ name: Name, bytes: UnsafeRawBufferPointer) {
        // Decoding replaces invalid UTF-8, so the text differs from the bytes exactly when they are invalid.
        let text = String(decoding: bytes, as: UTF8.self)
        self.name = name
        isLatin1 = !bytes.allSatisfy { $0 < 0x80 } && !text.utf8.elementsEqual(bytes)
        value = isLatin1 ? String(String.UnicodeScalarView(bytes.map(Unicode.Scalar.init))) : text
    }

    /// Reads "Name: value". Returns nil if there is no colon.
    package init?(line: some Collection<UInt8>) {
        guard let header = Array(line).withUnsafeBytes({ Header(line: $0) }) else { return nil }
        self = header
    }

    /// Reads "Name: value" from a C buffer. The generic form is not specialised across modules, so it is too slow to
    /// run for every line of every response.
    package init?(line: UnsafeRawBufferPointer) {
        guard let colon = line.firstIndex(of: UInt8(ascii: ":")) else { return nil }
        let name = String(decoding: UnsafeRawBufferPointer(rebasing: line[..<colon]), as: UTF8.self)
        let value = UnsafeRawBufferPointer(rebasing: line[(colon + 1)...])
        self.init(Name(name), bytes: UnsafeRawBufferPointer(rebasing: value.trimmed))
    }

    /// The value, or nil if it was read as Latin-1, so that its UTF-8 is not what goes on the wire.
    var utf8Value: String? { isLatin1 ? nil : value }

    func hasSameBytes(as other: Header) -> Bool {
        isLatin1 == other.isLatin1 && name.rawValue == other.name.rawValue && value.hasSameBytes(as: other.value)
    }

    /// Whether a C library's buffers hold this same line.
    package func matches(name: UnsafeRawBufferPointer, value: UnsafeRawBufferPointer) -> Bool {
        !isLatin1 && self.name.rawValue.hasSameBytes(as: name) && self.value.hasSameBytes(as: value)
    }

    /// The value as it goes on the wire.
    package var valueBytes: Data {
        isLatin1 ? Data(value.unicodeScalars.map { UInt8(truncatingIfNeeded: $0.value) }) : Data(value.utf8)
    }

    /// Appends "Name: value" as it goes on the wire, without a line ending.
    package func appendLine(to bytes: inout [UInt8]) {
        name.rawValue.withBytes { bytes.append(contentsOf: $0) }
        bytes.append(UInt8(ascii: ":"))
        bytes.append(UInt8(ascii: " "))
        if isLatin1 { bytes.append(contentsOf: valueBytes) } else { value.withBytes { bytes.append(contentsOf: $0) } }
    }

    /// Throws unless the header can be sent as one line (RFC 9110, section 5.5). The error omits the value, which may
    /// be a secret.
    package func validate() throws(InputError) {
        guard name.rawValue.isToken else { throw InputError("\(name.rawValue.quoted) is not a valid header name") }
        guard value.allBytes({ $0 != 0 && $0 != 10 && $0 != 13 }) else {
            throw InputError("the header \(name) has a line break (CR or LF) or a NUL in its value")
        }
    }

    /// A header's name. It keeps its case, and ignores case when compared.
    public struct Name: Hashable, Sendable, ExpressibleByStringLiteral, CustomStringConvertible {
        /// The name as it goes on the wire.
        public let rawValue: String
        /// The FNV-1a hash of the lower-case name. Most comparisons need only this, and never read the string.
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
