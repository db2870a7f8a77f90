import FoundationEssentials

extension JSON: CustomStringConvertible {
    /// The value as compact JSON text, with members sorted by name.
    public var description: String { String(decoding: encoded(), as: UTF8.self) }

    /// The value as UTF-8. Members are sorted by name, so equal values always give equal bytes.
    public func encoded(pretty: Bool = false) -> Data {
        var writer = JSONWriter(isPretty: pretty)
        writer.write(self, depth: 0)
        return Data(writer.bytes)
    }
}

private struct JSONWriter {
    let isPretty: Bool
    var bytes: [UInt8] = []

    mutating func write(_ value: JSON, depth: Int) {
        switch value {
        case .null: put("null")
        case .bool(let value): put(value ? "true" : "false")
        case .number(let number): put(number.text)
        case .string(let text): write(text)
        case .array(let elements):
            write(elements, between: ("[", "]"), depth: depth) { $0.write($1, depth: depth + 1) }
        case .object(let members):
            let sorted = members.sorted { $0.key.utf8.lexicographicallyPrecedes($1.key.utf8) }
            write(sorted, between: ("{", "}"), depth: depth) { writer, member in
                writer.write(member.key)
                writer.put(writer.isPretty ? ": " : ":")
                writer.write(member.value, depth: depth + 1)
            }
        }
    }

    private mutating func write<Item>(
        _ items: [Item], between brackets: (String, String), depth: Int, each: (inout Self, Item) -> Void
    ) {
        put(brackets.0)
        for (index, item) in items.enumerated() {
            if index > 0 { put(",") }
            startLine(depth: depth + 1)
            each(&self, item)
        }
        if !items.isEmpty { startLine(depth: depth) }
        put(brackets.1)
    }

    /// Escapes more than RFC 8259 requires, so that the output is also safe to show in a terminal.
    private mutating func write(_ text: String) {
        put("\"")
        for scalar in text.unicodeScalars {
            switch scalar {
            case "\"": put("\\\"")
            case "\\": put("\\\\")
            case "\n": put("\\n")
            case "\r": put("\\r")
            case "\t": put("\\t")
            case _ where scalar.isControl: put("\\u" + String(scalar.value + 0x10000, radix: 16).dropFirst())
            default: UTF8.encode(scalar) { bytes.append($0) }
            }
        }
        put("\"")
    }

    private mutating func startLine(depth: Int) {
        if isPretty { put("\n" + String(repeating: "  ", count: depth)) }
    }

    private mutating func put(_ text: String) { bytes.append(contentsOf: text.utf8) }
}
