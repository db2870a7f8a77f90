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
}

extension JSON {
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
