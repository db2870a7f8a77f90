import FoundationEssentials

// A coder offers no way to pass a number as text. Integers of up to 128 bits stay exact; the rest go as `Double`.
extension JSON: Codable {
    /// Reads whatever value the decoder holds.
    public init(from decoder: any Decoder) throws {
        // Asking for a container first keeps an error deep inside from being retried as each other kind.
        if (try? decoder.container(keyedBy: AnyKey.self)) != nil {
            self = .object(try [String: JSON](from: decoder))
            return
        }
        if (try? decoder.unkeyedContainer()) != nil {
            self = .array(try [JSON](from: decoder))
            return
        }
        let single = try decoder.singleValueContainer()
        if single.decodeNil() {
            self = .null
        } else if let value = try? single.decode(String.self) {
            self = .string(value)
        } else if let value = try? single.decode(Bool.self) {
            self = .bool(value)
        } else if let value = try? single.decode(Int.self) {
            self.init(value)
        } else if let value = try? single.decode(Int128.self) {
            self.init(value)
        } else {
            self.init(try single.decode(Double.self))
        }
    }

    /// Writes the value.
    public func encode(to encoder: any Encoder) throws {
        var single = encoder.singleValueContainer()
        switch self {
        case .null: try single.encodeNil()
        case .bool(let value): try single.encode(value)
        case .string(let value): try single.encode(value)
        case .array(let elements): try single.encode(elements)
        case .object(let members): try single.encode(members)
        case .number(let number):
            if let value = Int(number.text) { return try single.encode(value) }
            if let value = Int128(number.text) { return try single.encode(value) }
            try single.encode(Double(number.text))
        }
    }
}

private struct AnyKey: CodingKey {
    let stringValue: String
    var intValue: Int? { nil }

    init(stringValue: String) { self.stringValue = stringValue }
    init?(intValue: Int) { nil }
}
