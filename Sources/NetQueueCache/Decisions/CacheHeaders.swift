import NetQueueCore

extension Header.Name {
    package static let age: Self = "Age"
    package static let cacheStatus: Self = "Cache-Status"
    package static let contentLocation: Self = "Content-Location"

    package static let cdnCacheControl: Self = "CDN-Cache-Control"
    static let contentLanguage: Self = "Content-Language"
    static let contentRange: Self = "Content-Range"
    package static let expires: Self = "Expires"
    package static let ifMatch: Self = "If-Match"
    package static let ifModifiedSince: Self = "If-Modified-Since"
    package static let ifNoneMatch: Self = "If-None-Match"
    package static let ifRange: Self = "If-Range"
    static let ifUnmodifiedSince: Self = "If-Unmodified-Since"
    package static let lastModified: Self = "Last-Modified"
    static let pragma: Self = "Pragma"
    package static let range: Self = "Range"
    static let vary: Self = "Vary"
}

extension Headers {
    /// The members of a list-valued header, over all of its lines.
    func members(of name: Header.Name) -> [String] { self[name]?.listMembers ?? [] }

    /// A date in milliseconds since 1970. Nil if the header is missing, repeated or malformed.
    func date(_ name: Header.Name) -> Int? { self[name].flatMap(HTTPDate.parse)?.milliseconds }

    var hasValidator: Bool { contains(.eTag) || contains(.lastModified) }

    /// The entity tag or date that proves two parts to be of one version, if there is one.
    var strongValidator: String? { ResumePoint(RawResponse(status: 200, headers: self))?.validator }
}

extension String {
    /// Splits a list at the commas outside quotes, trims the members and drops empty ones (RFC 9110, section 5.6.1).
    var listMembers: [String] {
        var isQuoted = false
        var isEscaped = false
        return utf8.split { byte in
            if isEscaped {
                isEscaped = false
            } else if byte == UInt8(ascii: "\"") {
                isQuoted.toggle()
            } else if isQuoted {
                isEscaped = byte == UInt8(ascii: "\\")
            } else {
                return byte == UInt8(ascii: ",")
            }
            return false
        }
        .map { String(decoding: $0.trimmed, as: UTF8.self) }.filter { !$0.isEmpty }
    }

    /// The text without the double quotes around it, if it has them.
    var unquoted: String {
        guard utf8.count >= 2, utf8.first == UInt8(ascii: "\""), utf8.last == UInt8(ascii: "\"") else { return self }
        return String(decoding: utf8.dropFirst().dropLast(), as: UTF8.self)
    }
}

extension Int {
    /// Parses delta-seconds, capped at 2³¹ so that no sum overflows (RFC 9111, section 1.2.2).
    init?(deltaSeconds text: some Collection<UInt8>) {
        guard let seconds = Int(digits: text) else { return nil }
        self = Swift.min(seconds, 1 << 31)
    }
}
