import FoundationEssentials

// Outside text stays text: these make it safe for a terminal, a log line or a shell.

extension String {
    /// The text on one line, with control characters and direction overrides written out, as in `\x1b`.
    package var printable: String {
        if allBytes({ (0x20..<0x7F).contains($0) }) { return self }
        return unicodeScalars.map { scalar in
            guard scalar.isControl else { return String(scalar) }
            let digits = String(scalar.value, radix: 16)
            return scalar.isASCII ? "\\x" + (scalar.value < 16 ? "0" : "") + digits : "\\u{\(digits)}"
        }.joined()
    }

    /// The text as an error message quotes it: printable, and cut short if it is long.
    package var quoted: String {
        let start = String(String.UnicodeScalarView(unicodeScalars.prefix(80)))
        return "\"\(start.printable)\(start.utf8.count < utf8.count ? "..." : "")\""
    }

    /// The text as one word of a shell command.
    package var shellWord: String { Data(utf8).shellWord }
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
