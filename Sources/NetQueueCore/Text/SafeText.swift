import FoundationEssentials

// Makes untrusted text safe to show: escaping for terminals, logs and shells, and masking of secrets.

extension String {
    /// The text on one line, with control characters and bidirectional overrides escaped, as in `\x1b`.
    package var printable: String {
        if allBytes({ (0x20..<0x7F).contains($0) }) { return self }
        return unicodeScalars.map { scalar in
            guard scalar.isControl else { return String(scalar) }
            let digits = String(scalar.value, radix: 16)
            return scalar.isASCII ? "\\x" + (scalar.value < 16 ? "0" : "") + digits : "\\u{\(digits)}"
        }.joined()
    }

    /// The text for an error message: escaped, in double quotes, and truncated to 80 scalars.
    package var quoted: String {
        let start = String(String.UnicodeScalarView(unicodeScalars.prefix(80)))
        return "\"\(start.printable)\(start.utf8.count < utf8.count ? "..." : "")\""
    }

    /// The text as one word of a shell command.
    package var shellWord: String { Data(utf8).shellWord }

    /// The URL or request target, with each query value masked.
    package var maskingQuery: String {
        guard let (start, query) = cut(at: "?") else { return self }
        let pairs = query.fields(separatedBy: "&").map { pair in
            pair.isEmpty ? pair : (pair.cut(at: "=").map { $0.before + "=" } ?? "") + Header.mask
        }
        return start + "?" + pairs.joined(separator: "&")
    }
}

extension Data {
    /// The bytes as one word of a shell command, free of control characters.
    ///
    /// Text is single-quoted. Anything else uses `$'…'`, which bash, zsh and POSIX.1-2024 shells read.
    package var shellWord: String {
        guard let text = String(validating: self, as: UTF8.self), !text.unicodeScalars.contains(where: \.isControl)
        else {
            let escaped = map { byte in
                let isPlain = (0x20..<0x7F).contains(byte) && byte != UInt8(ascii: "'") && byte != UInt8(ascii: "\\")
                return isPlain ? String(Unicode.Scalar(byte)) : byte.octalEscape
            }
            return "$'\(escaped.joined())'"
        }
        if !isEmpty, allSatisfy({ $0.isAlphanumeric || "-_./:@,+".utf8.contains($0) }) { return text }
        return "'" + text.fields(separatedBy: "'").joined(separator: "'\\''") + "'"
    }
}

extension UInt8 {
    var octalEscape: String { "\\" + String(Int(self) + 0o1000, radix: 8).dropFirst() }
}

extension Unicode.Scalar {
    /// Whether a terminal or a log reader would act on the scalar instead of showing it.
    package var isControl: Bool {
        switch value {
        case 0..<0x20, 0x7F...0x9F, 0x061C, 0x200E, 0x200F, 0x2028...0x202E, 0x2066...0x2069: true
        default: false
        }
    }
}

extension Header {
    /// The placeholder that views and traces show for a secret.
    package static let mask = "***"

    private static let allowlist: Set<Name> = [
        .cacheControl, .connection, .date, .eTag, .host, .idempotencyKey, .retryAfter, .transferEncoding, .userAgent,
        "Age", "Allow", "Cache-Status", "Expires", "Last-Modified", "Prefer", "Range", "Server", "Vary", "X-Request-ID",
    ]

    /// The header, with its value masked unless its name is on an allowlist, since an API key can have any name.
    package var masked: Header { isAllowlisted ? self : Header(name, Self.mask) }

    private var isAllowlisted: Bool {
        Self.allowlist.contains(name) || name.hasPrefix("Accept") || name.hasPrefix("If-")
            || (name.hasPrefix("Content-") && name != "Content-Location")
    }
}
