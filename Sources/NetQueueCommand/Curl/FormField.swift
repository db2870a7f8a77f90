import FoundationEssentials
import NetQueueCore

/// One -F option of curl, parsed.
struct FormField: Equatable {
    struct Part: Equatable {
        enum Content: Equatable {
            case text(Data)
            case file(String)
        }

        var content: Content
        var type: String?
        var filename: String?
        var headers: [String] = []
    }

    var name: String
    /// More than one after `name=@a,b`.
    var parts: [Part] = []
    /// Whether something after a semicolon meant nothing, and was dropped as curl drops it.
    var hasDroppedText = false

    init(_ argument: Data, isLiteral: Bool = false) throws {
        guard let equals = argument.firstIndex(of: UInt8(ascii: "=")) else {
            throw InputError("-F takes name=text, name=@file or name=<file")
        }
        name = String(decoding: argument[..<equals], as: UTF8.self)
        var scanner = Scanner(rest: Array(argument[equals...].dropFirst())[...])
        if isLiteral {
            parts = [Part(content: .text(Data(scanner.rest)))]
        } else if scanner.rest.first == UInt8(ascii: "(") {
            throw InputError("-F cannot nest parts with \"(\"; use --form-string for text that starts with one")
        } else if scanner.skip("@") {
            scanner.ends = ";,"
            repeat {
                let path = scanner.text()
                var part = try scanner.part(.file(path))
                part.filename = part.filename ?? path.fields(separatedBy: "/").last
                parts.append(part)
            } while scanner.skip(",")
        } else if scanner.skip("<") {
            var part = try scanner.part(.file(scanner.text()))
            part.filename = nil
            parts = [part]
        } else {
            parts = [try scanner.part(.text(scanner.word()))]
        }
        hasDroppedText = scanner.hasDroppedText
    }

    private struct Scanner {
        var rest: ArraySlice<UInt8>
        /// What ends a word that is not in quotes.
        var ends = ";"
        var hasDroppedText = false

        /// Reads the `;name=value` parameters after a part's content.
        mutating func part(_ content: Part.Content) throws -> Part {
            var part = Part(content: content)
            var isInType = false
            while skip(";") {
                let start = rest
                rest = rest.drop(while: \.isWhitespace)
                let continuesType = isInType
                isInType = false
                if !continuesType, skip("type=") {
                    (part.type, isInType) = (String(decoding: bare().trimmed, as: UTF8.self), true)
                } else if skip("filename=") {
                    part.filename = text()
                } else if skip("headers=") {
                    let lines = skip("@") || skip("<") ? try Input(text()).lines().map(\.text) : [text()]
                    part.headers += lines.filter { !$0.hasPrefix("#") }
                } else if skip("encoder=") {
                    throw InputError("-F has no ;encoder=, which is for mail; encode the content first")
                } else if continuesType {
                    rest = start
                    (part.type, isInType) = ((part.type ?? "") + ";" + String(decoding: bare(), as: UTF8.self), true)
                } else if !word().isEmpty {
                    hasDroppedText = true
                }
            }
            if let type = part.type, type.cut(at: "/") == nil {
                throw InputError("-F: \(type.quoted) is not a content type, such as text/plain")
            }
            return part
        }

        mutating func text() -> String { String(decoding: word(), as: UTF8.self) }

        mutating func word() -> Data {
            rest = rest.drop(while: \.isWhitespace)
            guard let quoted = quoted() else { return Data(bare().trimmed) }
            if !bare().trimmed.isEmpty { hasDroppedText = true }
            return quoted
        }

        mutating func skip(_ prefix: String) -> Bool {
            guard rest.starts(with: prefix.utf8, by: { $0.asciiLowercased == $1 }) else { return false }
            rest = rest.dropFirst(prefix.utf8.count)
            return true
        }

        private mutating func bare() -> ArraySlice<UInt8> {
            let word = rest.prefix { [ends] in !ends.utf8.contains($0) }
            rest = rest.dropFirst(word.count)
            return word
        }

        /// A quote that is never closed is an ordinary character.
        private mutating func quoted() -> Data? {
            let (quote, backslash) = (UInt8(ascii: "\""), UInt8(ascii: "\\"))
            var ahead = rest
            guard ahead.popFirst() == quote else { return nil }
            var word = Data()
            while let byte = ahead.popFirst() {
                if byte == quote {
                    rest = ahead
                    return word
                }
                let isEscape = byte == backslash && (ahead.first == quote || ahead.first == backslash)
                word.append(isEscape ? ahead.removeFirst() : byte)
            }
            return nil
        }
    }
}
