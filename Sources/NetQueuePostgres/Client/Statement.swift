import FoundationEssentials

/// SQL with its values. What is interpolated is bound as a parameter, never spliced into the text.
///
///     try client.run("SELECT value FROM notes WHERE name = \(name)")
struct Statement: ExpressibleByStringInterpolation, StringInterpolationProtocol {
    /// SQL text that may be spliced in. It can only be made from a literal, so it never holds outside input.
    struct Fragment: ExpressibleByStringLiteral {
        let text: String

        init(stringLiteral text: StaticString) { self.text = text.description }
    }

    /// The SQL, split at each parameter.
    private(set) var pieces = [""]
    private(set) var types: [UInt32] = []
    /// Where each value is in `bytes`, or nil for NULL.
    private(set) var ranges: [Range<Int>?] = []
    private(set) var bytes: [UInt8] = []

    var sql: String {
        pieces.dropFirst().enumerated().reduce(into: pieces[0]) { $0 += "$\($1.offset + 1)" + $1.element }
    }

    init(stringLiteral sql: String) { pieces = [sql] }
    init(stringInterpolation: Self) { self = stringInterpolation }
    init(literalCapacity: Int, interpolationCount: Int) {}

    mutating func appendLiteral(_ text: String) { pieces[pieces.count - 1] += text }
    mutating func appendInterpolation(sql fragment: Fragment) { appendLiteral(fragment.text) }
    mutating func appendInterpolation(statement: Statement) { self += statement }
    mutating func appendInterpolation<Value: Parameter>(_ value: Value) { appendInterpolation(Optional(value)) }

    mutating func appendInterpolation<Value: Parameter>(_ value: Value?) {
        let start = bytes.count
        value?.encode(to: &bytes)
        bind(value == nil ? nil : start..<bytes.count, as: Value.types.scalar)
    }

    /// Binds an array with one element for each item, in the format of PostgreSQL's `array_recv`.
    mutating func appendInterpolation<Items: Collection, Value: Parameter>(
        _ items: Items, _ element: (Items.Element) -> Value?
    ) {
        let start = bytes.count
        // The header: dimensions, whether there may be nulls, element type, length and lower bound.
        for word in [1, 1, Int(Value.types.scalar), items.count, 1] { append(word: word) }
        for item in items {
            let position = bytes.count
            append(word: -1)
            guard let value = element(item) else { continue }
            value.encode(to: &bytes)
            let length = bytes.count - position - 4
            for index in 0..<4 { bytes[position + index] = UInt8(truncatingIfNeeded: length >> (24 - 8 * index)) }
        }
        bind(start..<bytes.count, as: Value.types.array)
    }

    mutating func appendInterpolation(array items: some Collection<some Parameter>) {
        appendInterpolation(items) { $0 }
    }

    static func += (statement: inout Self, rest: Self) {
        let shift = statement.bytes.count
        statement.appendLiteral(rest.pieces[0])
        statement.pieces += rest.pieces.dropFirst()
        statement.types += rest.types
        statement.ranges += rest.ranges.map { $0.map { $0.lowerBound + shift..<$0.upperBound + shift } }
        statement.bytes += rest.bytes
    }

    private mutating func append(word: Int) {
        withUnsafeBytes(of: Int32(truncatingIfNeeded: word).bigEndian) { bytes.append(contentsOf: $0) }
    }

    private mutating func bind(_ range: Range<Int>?, as type: UInt32) {
        ranges.append(range)
        types.append(type)
        pieces.append("")
    }
}

/// A value that can be sent in PostgreSQL's binary format.
protocol Parameter {
    /// The OIDs of its type and of an array of it, from `pg_type`.
    static var types: (scalar: UInt32, array: UInt32) { get }
    func encode(to bytes: inout [UInt8])
}

extension Int: Parameter {
    static var types: (scalar: UInt32, array: UInt32) { (20, 1016) }
    func encode(to bytes: inout [UInt8]) { withUnsafeBytes(of: Int64(self).bigEndian) { bytes.append(contentsOf: $0) } }
}

extension Bool: Parameter {
    static var types: (scalar: UInt32, array: UInt32) { (16, 1000) }
    func encode(to bytes: inout [UInt8]) { bytes.append(self ? 1 : 0) }
}

extension Data: Parameter {
    static var types: (scalar: UInt32, array: UInt32) { (17, 1001) }
    func encode(to bytes: inout [UInt8]) { withUnsafeBytes { bytes.append(contentsOf: $0) } }
}

/// Only for ASCII words of our own. Outside text goes as `bytea`, which no database encoding can refuse or change.
extension String: Parameter {
    static var types: (scalar: UInt32, array: UInt32) { (25, 1009) }
    func encode(to bytes: inout [UInt8]) { bytes.append(contentsOf: utf8) }

    var bytes: Data { Data(utf8) }
}
