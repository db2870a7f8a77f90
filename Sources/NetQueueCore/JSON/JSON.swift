/// Any JSON value, for data that has no fixed shape.
///
///     let json = try JSON(parsing: #"{"user": {"id": 9007199254740993, "tags": ["a"]}}"#)
///     json.user.id.int          // 9007199254740993
///     json.user.tags[0].string  // "a"
///     json.user.missing         // .null
@dynamicMemberLookup
public enum JSON: Hashable, Sendable {
    case null
    case bool(Bool)
    case number(Number)
    case string(String)
    case array([JSON])
    case object([String: JSON])

    /// Makes a number.
    public init(_ value: some BinaryInteger) { self = .number(Number(text: String(value))) }

    /// Makes a number. JSON has no infinity and no NaN, so these become null.
    public init(_ value: Double) { self = value.isFinite ? .number(Number(text: value.description)) : .null }

    /// Whether the value is null, as a missing member also is.
    public var isNull: Bool { if case .null = self { true } else { false } }
    /// The value, if it is true or false.
    public var bool: Bool? { if case .bool(let value) = self { value } else { nil } }
    /// The value, if it is a whole number that fits.
    public var int: Int? { if case .number(let number) = self { number.exactly() } else { nil } }
    /// The value, if it is a whole number that fits.
    public var uint64: UInt64? { if case .number(let number) = self { number.exactly() } else { nil } }
    /// The nearest `Double`, if the value is a number.
    public var double: Double? { if case .number(let number) = self { Double(number.text) } else { nil } }
    /// The value, if it is a string.
    public var string: String? { if case .string(let value) = self { value } else { nil } }
    /// The elements, if the value is an array.
    public var array: [JSON]? { if case .array(let value) = self { value } else { nil } }
    /// The members, if the value is an object.
    public var object: [String: JSON]? { if case .object(let value) = self { value } else { nil } }

    /// A member, or null if there is none. Setting a member of anything but an object makes it an object.
    public subscript(key: String) -> JSON {
        get { object?[key] ?? .null }
        set {
            var members = object ?? [:]
            self = .null  // Leaves `members` as the only owner, so that it is not copied.
            members[key] = newValue
            self = .object(members)
        }
    }

    /// A member, or null if there is none.
    public subscript(dynamicMember key: String) -> JSON {
        get { self[key] }
        set { self[key] = newValue }
    }

    /// An element, or null if there is none.
    public subscript(index: Int) -> JSON { array.flatMap { $0.indices.contains(index) ? $0[index] : nil } ?? .null }

    /// A number, kept as it was written so that no digit is lost. Two are equal if they are written alike.
    public struct Number: Hashable, Sendable {
        /// The number in JSON's syntax.
        public let text: String

        /// Also reads "2.0" and "1e3", within the range where a `Double` holds every integer.
        func exactly<Integer: FixedWidthInteger>() -> Integer? {
            Integer(text) ?? Double(text).flatMap { abs($0) < 0x1p53 ? Integer(exactly: $0) : nil }
        }
    }
}

extension JSON: ExpressibleByBooleanLiteral, ExpressibleByIntegerLiteral, ExpressibleByFloatLiteral,
    ExpressibleByStringInterpolation, ExpressibleByArrayLiteral, ExpressibleByDictionaryLiteral
{
    /// Makes true or false.
    public init(booleanLiteral value: Bool) { self = .bool(value) }
    /// Makes a number.
    public init(integerLiteral value: Int) { self.init(value) }
    /// Makes a number.
    public init(floatLiteral value: Double) { self.init(value) }
    /// Makes a string.
    public init(stringLiteral value: String) { self = .string(value) }
    /// Makes an array.
    public init(arrayLiteral elements: JSON...) { self = .array(elements) }
    /// Makes an object. Of two members with one name, the last counts.
    public init(dictionaryLiteral members: (String, JSON)...) { self = .object(Dictionary(members) { $1 }) }
}

extension JSON {
    /// The value at a JSON Pointer such as "/items/0/id" (RFC 6901), or nil if there is none.
    package func value(atPointer pointer: String) -> JSON? { Self.path(of: pointer).flatMap(value(at:)) }

    /// The document with `value` at a JSON Pointer. Any objects on the way that are missing are made.
    package func setting(_ value: JSON, atPointer pointer: String) -> JSON {
        Self.path(of: pointer).map { setting(value, at: $0[...]) } ?? self
    }

    private func setting(_ value: JSON, at path: ArraySlice<String>) -> JSON {
        guard let step = path.first else { return value }
        if var elements = array, let index = Int(digits: step.utf8), index < elements.count {
            elements[index] = elements[index].setting(value, at: path.dropFirst())
            return .array(elements)
        }
        var document = self
        document[step] = self[step].setting(value, at: path.dropFirst())
        return document
    }

    /// Throws unless the text is a JSON Pointer.
    package static func validate(pointer: String) throws(InputError) {
        guard path(of: pointer) == nil else { return }
        throw InputError(
            "\(pointer.quoted) is not a JSON Pointer, which starts with a slash, as in \"/error/code\", and writes "
                + "~ as ~0")
    }

    /// The value that member names and array indices lead to, or nil if there is none.
    package func value(at path: [String]) -> JSON? {
        path.reduce(Optional(self)) { value, step in
            guard let elements = value?.array else { return value?.object?[step] }
            guard let index = Int(digits: step.utf8), String(index) == step, index < elements.count else { return nil }
            return elements[index]
        }
    }

    /// The member names and array indices of a JSON Pointer, or nil if it is not one.
    static func path(of pointer: String) -> [String]? {
        let tokens = pointer.fields(separatedBy: "/")
        let path = tokens.dropFirst().compactMap(unescape)
        return tokens.first == "" && path.count == tokens.count - 1 ? path : nil
    }

    private static func unescape(_ token: String) -> String? {
        guard token.utf8.contains(UInt8(ascii: "~")) else { return token }
        let pieces = token.fields(separatedBy: "~")
        var name = pieces[0]
        for piece in pieces.dropFirst() {
            guard let code = piece.utf8.first, "01".utf8.contains(code) else { return nil }
            name += (code == UInt8(ascii: "0") ? "~" : "/") + String(decoding: piece.utf8.dropFirst(), as: UTF8.self)
        }
        return name
    }
}

// `Codable` cannot pass a number as text. Integers of up to 128 bits stay exact; other numbers become `Double`.
extension JSON: Codable {
    /// Reads whatever value the decoder holds.
    public init(from decoder: any Decoder) throws {
        // Test for a container first. Otherwise an error in a nested value would be retried as every other type.
        if (try? decoder.container(keyedBy: NoKeys.self)) != nil {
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

private enum NoKeys: CodingKey {}
