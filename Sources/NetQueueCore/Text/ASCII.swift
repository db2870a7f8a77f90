import FoundationEssentials
import Glibc

// Byte-level helpers for HTTP's syntax. `String`'s own methods, such as `split`, would be wrong here: they work on
// grapheme clusters, and CR LF, or a comma followed by a combining mark, is a single cluster.
//
// They are inlinable because generic code that another module cannot specialise is many times slower.

extension UInt8 {
    @inlinable package var asciiLowercased: UInt8 { self &- 65 < 26 ? self | 0x20 : self }
    @inlinable package var isDigit: Bool { self &- 48 < 10 }
    @inlinable package var isAlphanumeric: Bool { isDigit || (self | 0x20) &- 97 < 26 }
    @inlinable package var isWhitespace: Bool { self == 0x20 || self == 9 || self == 10 || self == 13 }

    /// Whether the byte may stand in a method or a header's name (RFC 9110, section 5.6.2).
    @inlinable package var isTokenByte: Bool { isUnreserved || "!#$%&'*+^`|".utf8.contains(self) }

    /// Whether the byte never needs percent-encoding in a URL (RFC 3986, section 2.3).
    @inlinable package var isUnreserved: Bool {
        isAlphanumeric || self == UInt8(ascii: "-") || self == UInt8(ascii: ".") || self == UInt8(ascii: "_")
            || self == UInt8(ascii: "~")
    }

    @inlinable package var hexValue: UInt8? { isDigit ? self - 48 : (self | 0x20) &- 97 < 6 ? (self | 0x20) - 87 : nil }
}

extension BidirectionalCollection<UInt8> {
    /// The bytes without the spaces, tabs and line endings around them.
    @inlinable package var trimmed: SubSequence {
        var start = startIndex
        var end = endIndex
        while start < end, self[start].isWhitespace { formIndex(after: &start) }
        while start < end, self[index(before: end)].isWhitespace { formIndex(before: &end) }
        return self[start..<end]
    }
}

extension Collection<UInt8> {
    /// Percent-encodes each byte for which `keeps` is false. It must be false for all bytes beyond ASCII.
    @inlinable package func percentEncoded(keeping keeps: (UInt8) -> Bool = { $0.isUnreserved }) -> String {
        var encoded: [UInt8] = []
        for byte in self {
            if keeps(byte) {
                encoded.append(byte)
            } else {
                encoded += [UInt8(ascii: "%")] + [byte >> 4, byte & 15].map { $0 + ($0 < 10 ? 48 : 55) }
            }
        }
        return String(decoding: encoded, as: UTF8.self)
    }

    /// The bytes with each %XX decoded. A stray percent sign stays as it is.
    @inlinable package var percentDecoded: [UInt8] {
        var decoded: [UInt8] = []
        var rest = self[...]
        while let byte = rest.popFirst() {
            if byte == UInt8(ascii: "%"), let high = rest.first?.hexValue, let low = rest.dropFirst().first?.hexValue {
                decoded.append(high << 4 | low)
                rest = rest.dropFirst(2)
            } else {
                decoded.append(byte)
            }
        }
        return decoded
    }
}

extension Int {
    /// Reads decimal digits and nothing else. A number too large to hold becomes `Int.max`.
    @inlinable package init?(digits: some Collection<UInt8>) {
        guard !digits.isEmpty, digits.allSatisfy({ $0.isDigit }) else { return nil }
        self = digits.reduce(0) { $0 > (Int.max - 9) / 10 ? .max : $0 * 10 + Int($1 - 48) }
    }
}

extension StringProtocol {
    @inlinable package func equalsIgnoringCase(_ other: some StringProtocol) -> Bool {
        utf8.elementsEqual(other.utf8) { $0.asciiLowercased == $1.asciiLowercased }
    }
}

extension String {
    package var isToken: Bool { !isEmpty && allBytes { $0.isTokenByte } }

    /// A faster `utf8.allSatisfy`, which checks the string's representation once and not for each byte.
    @inlinable package func allBytes(_ predicate: (UInt8) -> Bool) -> Bool { withBytes { $0.allSatisfy(predicate) } }

    @inlinable package func withBytes<Value, Failure>(
        _ body: (UnsafeBufferPointer<UInt8>) throws(Failure) -> Value
    ) throws(Failure) -> Value {
        var text = self
        return try text.withUTF8 { bytes in Result { () throws(Failure) in try body(bytes) } }.get()
    }

    /// A faster `utf8.starts(with:)`.
    package func hasBytePrefix(_ prefix: String) -> Bool {
        withBytes { text in prefix.withBytes { text.starts(with: $0) } }
    }

    /// Unlike `==`, this tells the composed and decomposed forms of a character apart.
    package func hasSameBytes(as other: String) -> Bool {
        other.withBytes { hasSameBytes(as: UnsafeRawBufferPointer($0)) }
    }

    package func hasSameBytes(as other: UnsafeRawBufferPointer) -> Bool {
        withBytes { bytes in
            guard let start = bytes.baseAddress, let otherStart = other.baseAddress else {
                return bytes.count == other.count
            }
            return bytes.count == other.count && memcmp(start, otherStart, bytes.count) == 0
        }
    }

    /// Decodes UTF-8 and lowercases it. Lower-case ASCII, the usual input, skips the Unicode tables.
    init(lowercasing bytes: UnsafeBufferPointer<UInt8>) {
        self.init(decoding: bytes, as: UTF8.self)
        if bytes.contains(where: { $0 >= 0x80 || $0 != $0.asciiLowercased }) { self = lowercased() }
    }

    /// Joins pieces of text with one allocation, where each `+` or interpolation may need its own.
    package init(joining pieces: String...) {
        self.init(unsafeUninitializedCapacity: pieces.reduce(0) { $0 + $1.utf8.count }) { text in
            var end = 0
            for var piece in pieces { piece.withUTF8 { end = text[end...].initialize(fromContentsOf: $0) } }
            return end
        }
    }

    /// The text without the spaces, tabs and line endings around it.
    package var trimmed: String {
        utf8.first?.isWhitespace == true || utf8.last?.isWhitespace == true
            ? String(decoding: utf8.trimmed, as: UTF8.self) : self
    }

    /// The pieces between occurrences of an ASCII separator, empty ones included.
    package func fields(separatedBy separator: Unicode.Scalar) -> [String] {
        utf8.split(separator: UInt8(ascii: separator), omittingEmptySubsequences: false)
            .map { String(decoding: $0, as: UTF8.self) }
    }

    /// The text on each side of the first occurrence of an ASCII separator.
    package func cut(at separator: Unicode.Scalar) -> (before: String, after: String)? {
        guard let index = utf8.firstIndex(of: UInt8(ascii: separator)) else { return nil }
        return (
            String(decoding: utf8[..<index], as: UTF8.self), String(decoding: utf8[index...].dropFirst(), as: UTF8.self)
        )
    }

    /// The value of an `Authorization` header for "user:password" (RFC 7617).
    package var asBasicAuthorization: String { "Basic " + Data(utf8).base64EncodedString() }
}

extension [(name: String, value: String)] {
    /// The pairs, percent-encoded as a query string or a form body.
    package var urlEncoded: String {
        map { $0.name.utf8.percentEncoded() + "=" + $0.value.utf8.percentEncoded() }.joined(separator: "&")
    }
}
