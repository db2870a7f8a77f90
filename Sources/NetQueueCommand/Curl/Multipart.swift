import FoundationEssentials
import NetQueueCore
import NetQueueSystem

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
    /// Whether unrecognised text after a semicolon was dropped, as curl drops it.
    var hasDroppedText = false

    init(_ argument: Data, isLiteral: Bool = false) throws {
        guard let equals = argument.firstIndex(of: UInt8(ascii: "=")) else {
            throw InputError("-F takes name=text, name=@file or name=<file")
        }
        name = String(decoding: argument[..<equals], as: UTF8.self)
        var tokenizer = Tokenizer(rest: Array(argument[equals...].dropFirst())[...])
        if isLiteral {
            parts = [Part(content: .text(Data(tokenizer.rest)))]
        } else if tokenizer.rest.first == UInt8(ascii: "(") {
            throw InputError("-F cannot nest parts with \"(\"; use --form-string for text that starts with one")
        } else if tokenizer.skip("@") {
            tokenizer.terminators = ";,"
            repeat {
                let path = tokenizer.text()
                var part = try tokenizer.part(.file(path))
                part.filename = part.filename ?? path.fields(separatedBy: "/").last
                parts.append(part)
            } while tokenizer.skip(",")
        } else if tokenizer.skip("<") {
            var part = try tokenizer.part(.file(tokenizer.text()))
            part.filename = nil
            parts = [part]
        } else {
            parts = [try tokenizer.part(.text(tokenizer.word()))]
        }
        hasDroppedText = tokenizer.hasDroppedText
    }

    private struct Tokenizer {
        var rest: ArraySlice<UInt8>
        /// The bytes that end an unquoted word.
        var terminators = ";"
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
                    part.type = String(decoding: unquoted().trimmed, as: UTF8.self)
                    isInType = true
                } else if skip("filename=") {
                    part.filename = text()
                } else if skip("headers=") {
                    let lines = skip("@") || skip("<") ? try InputFile(text()).lines().map(\.text) : [text()]
                    part.headers += lines.filter { !$0.hasPrefix("#") }
                } else if skip("encoder=") {
                    throw InputError("-F has no ;encoder=, which is for mail; encode the content first")
                } else if continuesType {
                    rest = start
                    part.type = (part.type ?? "") + ";" + String(decoding: unquoted(), as: UTF8.self)
                    isInType = true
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
            guard let quoted = quoted() else { return Data(unquoted().trimmed) }
            if !unquoted().trimmed.isEmpty { hasDroppedText = true }
            return quoted
        }

        mutating func skip(_ prefix: String) -> Bool {
            guard rest.starts(with: prefix.utf8, by: { $0.asciiLowercased == $1 }) else { return false }
            rest = rest.dropFirst(prefix.utf8.count)
            return true
        }

        private mutating func unquoted() -> ArraySlice<UInt8> {
            let word = rest.prefix { [terminators] in !terminators.utf8.contains($0) }
            rest = rest.dropFirst(word.count)
            return word
        }

        /// A quote that is never closed is an ordinary character.
        private mutating func quoted() -> Data? {
            let quote = UInt8(ascii: "\"")
            let backslash = UInt8(ascii: "\\")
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

/// Builds the multipart body (RFC 7578) for -F, laid out as curl lays it out.
///
/// Boundaries derive from the job's key, so a repeated command gives the same body and the daemon deduplicates it.
struct Multipart {
    static let typesByExtension = [
        "gif": "image/gif", "jpg": "image/jpeg", "jpeg": "image/jpeg", "png": "image/png", "svg": "image/svg+xml",
        "txt": "text/plain", "htm": "text/html", "html": "text/html", "pdf": "application/pdf",
        "xml": "application/xml",
    ]

    let contentType: String
    private var builder = BodyBuilder()

    var body: RawBody { builder.body }

    init(_ fields: [FormField], type: String?, key: String) throws {
        let type = type ?? "multipart/form-data"
        let boundary = Self.boundary(0, key: key)
        contentType = "\(type); boundary=\(boundary)"
        let disposition = type.lowercased().hasPrefix("multipart/form-data") ? "form-data" : "attachment"
        for (number, field) in zip(1..., fields) {
            let named = disposition + (field.name.isEmpty ? "" : Self.parameter("name", field.name))
            try builder.append("--\(boundary)\r\n")
            if field.parts.count == 1 {
                try append(field.parts[0], disposition: named)
            } else {
                try append(mixed: field.parts, disposition: named, boundary: Self.boundary(number, key: key))
            }
        }
        try builder.append("--\(boundary)--\r\n")
    }

    private mutating func append(mixed parts: [FormField.Part], disposition: String, boundary: String) throws {
        try builder.append("Content-Disposition: \(disposition)\r\n")
        try builder.append("Content-Type: multipart/mixed; boundary=\(boundary)\r\n\r\n")
        for part in parts {
            try builder.append("--\(boundary)\r\n")
            try append(part, disposition: "attachment")
        }
        try builder.append("--\(boundary)--\r\n\r\n")
    }

    private mutating func append(_ part: FormField.Part, disposition: String) throws {
        var own = Headers()
        for line in part.headers {
            guard let header = Header(line: line.utf8) else { throw InputError("-F: ;headers= takes 'Name: value'") }
            own.append(header)
        }
        var headers = Headers()
        if !own.contains("Content-Disposition"), disposition != "attachment" || part.filename != nil {
            headers["Content-Disposition"] = disposition + (part.filename.map { Self.parameter("filename", $0) } ?? "")
        }
        headers[.contentType] = part.type ?? own[.contentType] ?? Self.guessedType(of: part)
        own[.contentType] = nil
        for header in Array(headers) + own {
            try header.validate()
            try builder.append("\(header.name): \(header.value)\r\n")
        }
        try builder.append("\r\n")
        switch part.content {
        case .text(let data): try builder.append(data)
        case .file(let path): try builder.append(contentsOf: InputFile(path))
        }
        try builder.append("\r\n")
    }

    private static func guessedType(of part: FormField.Part) -> String? {
        func type(of name: String) -> String? {
            name.contains(".") ? name.fields(separatedBy: ".").last.flatMap { typesByExtension[$0.lowercased()] } : nil
        }
        if let named = part.filename.flatMap(type) { return named }
        guard case .file(let path) = part.content, path != "-" else { return nil }
        guard part.filename != nil else { return type(of: path).flatMap { $0 == "text/plain" ? nil : $0 } }
        return type(of: path) ?? "application/octet-stream"
    }

    /// Escaped as the HTML standard's form submission does it.
    private static func parameter(_ name: String, _ value: String) -> String {
        let escapes: [Unicode.Scalar: String] = ["\"": "%22", "\r": "%0D", "\n": "%0A"]
        return "; \(name)=\"\(value.unicodeScalars.map { escapes[$0] ?? String($0) }.joined())\""
    }

    private static func boundary(_ number: Int, key: String) -> String {
        String(repeating: "-", count: 24) + Digest(of: Data("\(number) \(key)".utf8)).description.prefix(16)
    }
}
