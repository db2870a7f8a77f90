import FoundationEssentials

extension JSON {
    /// Why some bytes are not JSON.
    public struct SyntaxError: Error, Hashable, CustomStringConvertible {
        /// How many bytes came before the fault.
        public let offset: Int
        /// What is wrong there.
        public let reason: String

        /// The reason and the offset.
        public var description: String { "invalid JSON at byte \(offset): \(reason)" }
    }

    /// Reads UTF-8 JSON (RFC 8259), nested at most 256 deep. Of two members with one name, the last counts.
    public init(parsing data: Data) throws(SyntaxError) {
        var parser = JSONParser(bytes: Array(data))
        self = try parser.document()
    }

    /// Reads JSON text.
    public init(parsing text: String) throws(SyntaxError) { try self.init(parsing: Data(text.utf8)) }

    /// Reads a truncated document. Its open arrays and objects are closed after their last complete value.
    init?(parsingStartOf data: Data) {
        var parser = JSONParser(bytes: Array(data), isTruncated: true)
        guard let value = try? parser.document() else { return nil }
        self = value
    }

    /// Throws what ``init(parsing:)`` would, without the cost of building the value.
    package static func validate(_ data: Data) throws(SyntaxError) { try validate(bytes: Array(data)) }

    static func validate(bytes: [UInt8]) throws(SyntaxError) {
        var parser = JSONParser(bytes: bytes, buildsValues: false)
        _ = try parser.document()
    }
}

/// A recursive-descent parser. Unlike `JSONDecoder`, it keeps each number's text and can read a truncated document.
private struct JSONParser {
    typealias Failure = JSON.SyntaxError

    let bytes: [UInt8]
    var buildsValues = true
    var isTruncated = false
    var offset = 0

    mutating func document() throws(Failure) -> JSON {
        _ = take(word: "\u{FEFF}")
        let document = try value(depth: 0)
        skip(while: \.isWhitespace)
        guard next == nil else { throw expected("the end") }
        return document
    }

    private mutating func value(depth: Int) throws(Failure) -> JSON {
        skip(while: \.isWhitespace)
        if next == UInt8(ascii: "{") || next == UInt8(ascii: "["), depth == Limits.jsonNesting {
            throw Failure(offset: offset, reason: "nested more than \(Limits.jsonNesting) deep")
        }
        if take("{") { return try object(depth: depth + 1) }
        if take("[") { return try array(depth: depth + 1) }
        if take("\"") { return .string(try string()) }
        if next?.isDigit == true || next == UInt8(ascii: "-") { return try number() }
        if take(word: "true") { return .bool(true) }
        if take(word: "false") { return .bool(false) }
        if take(word: "null") { return .null }
        throw expected("a value")
    }

    private mutating func object(depth: Int) throws(Failure) -> JSON {
        var members: [String: JSON] = [:]
        if take(token: "}") { return .object(members) }
        do throws(Failure) {
            repeat {
                guard take(token: "\"") else { throw expected("a name in double quotes") }
                let name = try string()
                guard take(token: ":") else { throw expected("a colon") }
                let member = try value(depth: depth)
                if buildsValues { members[name] = member }
            } while take(token: ",")
            guard take("}") else { throw expected("a comma or }") }
        } catch {
            try recover(from: error)
        }
        return .object(members)
    }

    private mutating func array(depth: Int) throws(Failure) -> JSON {
        var elements: [JSON] = []
        if take(token: "]") { return .array(elements) }
        do throws(Failure) {
            repeat {
                let element = try value(depth: depth)
                if buildsValues { elements.append(element) }
            } while take(token: ",")
            guard take("]") else { throw expected("a comma or ]") }
        } catch {
            try recover(from: error)
        }
        return .array(elements)
    }

    /// In a truncated document, treats the first error as the end of input, which closes every open container.
    private mutating func recover(from failure: Failure) throws(Failure) {
        guard isTruncated else { throw failure }
        offset = bytes.count
    }

    private mutating func number() throws(Failure) -> JSON {
        let start = offset
        _ = take("-")
        if !take("0") { try digits() }
        if take(".") { try digits() }
        if take("e") || take("E") {
            _ = take("+") || take("-")
            try digits()
        }
        if isTruncated, next == nil { throw expected("the rest of a number") }
        guard buildsValues else { return .null }
        return .number(JSON.Number(text: String(decoding: bytes[start..<offset], as: UTF8.self)))
    }

    private mutating func digits() throws(Failure) {
        guard next?.isDigit == true else { throw expected("a digit") }
        skip(while: \.isDigit)
    }

    /// Reads what follows an opening quote.
    private mutating func string() throws(Failure) -> String {
        var text = ""
        while true {
            let start = offset
            var isASCII = true
            while let next, next >= 0x20, next != UInt8(ascii: "\""), next != UInt8(ascii: "\\") {
                isASCII = isASCII && next < 0x80
                offset += 1
            }
            if buildsValues || !isASCII {
                guard let run = String(validating: bytes[start..<offset], as: UTF8.self) else {
                    throw Failure(offset: start, reason: "the string is not UTF-8")
                }
                if buildsValues { text += run }
            }
            if take("\"") { return text }
            guard take("\\") else { throw expected("a closing quote") }
            let scalar = try escape()
            if buildsValues { text.unicodeScalars.append(scalar) }
        }
    }

    private static let escapes: [(Unicode.Scalar, Unicode.Scalar)] = [
        ("\"", "\""), ("\\", "\\"), ("/", "/"), ("n", "\n"), ("r", "\r"), ("t", "\t"), ("b", "\u{8}"), ("f", "\u{C}"),
    ]

    /// Reads what follows a backslash. An unpaired surrogate, which JavaScript can write, becomes U+FFFD.
    private mutating func escape() throws(Failure) -> Unicode.Scalar {
        for (letter, meaning) in Self.escapes where take(letter) { return meaning }
        guard take("u") else { throw expected("an escape") }
        var code = try hexadecimal()
        let afterFirst = offset
        if (0xD800..<0xDC00).contains(code), take(word: "\\u") {
            let low = try hexadecimal()
            if (0xDC00..<0xE000).contains(low) {
                code = 0x10000 + (code - 0xD800) << 10 + (low - 0xDC00)
            } else {
                offset = afterFirst
            }
        }
        return Unicode.Scalar(code) ?? "\u{FFFD}"
    }

    private mutating func hexadecimal() throws(Failure) -> UInt32 {
        var code: UInt32 = 0
        for _ in 0..<4 {
            guard let digit = next?.hexValue else { throw expected("a hexadecimal digit") }
            code = code << 4 | UInt32(digit)
            offset += 1
        }
        return code
    }

    private var next: UInt8? { offset < bytes.count ? bytes[offset] : nil }

    private mutating func skip(while matches: (UInt8) -> Bool) {
        while let next, matches(next) { offset += 1 }
    }

    private mutating func take(_ scalar: Unicode.Scalar) -> Bool {
        guard next == UInt8(ascii: scalar) else { return false }
        offset += 1
        return true
    }

    private mutating func take(token: Unicode.Scalar) -> Bool {
        skip(while: \.isWhitespace)
        return take(token)
    }

    private mutating func take(word: String) -> Bool {
        guard bytes[offset...].starts(with: word.utf8) else { return false }
        offset += word.utf8.count
        return true
    }

    private func expected(_ what: String) -> Failure {
        Failure(offset: offset, reason: "expected \(what)" + (next == nil ? ", but the text ends" : ""))
    }
}
