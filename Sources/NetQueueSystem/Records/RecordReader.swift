import FoundationEssentials

/// Why a stored record cannot be read.
package enum RecordError: Error, Equatable, CustomStringConvertible {
    case damaged
    case newerFormat(Int)

    package var description: String {
        switch self {
        case .damaged: "the stored record is damaged"
        case .newerFormat(let version): "the stored record has format \(version), which needs a newer netqueue"
        }
    }
}

/// Reads what ``RecordWriter`` wrote. Any bytes are safe to give it.
package struct RecordReader {
    private var rest: ArraySlice<UInt8>
    /// The format that the record was written in.
    package private(set) var version = 0

    /// Starts on a record whose format is at most `version`.
    package init(_ data: Data, version newest: Int) throws(RecordError) {
        rest = [UInt8](data)[...]
        version = try int()
        guard version >= 1 else { throw .damaged }
        guard version <= newest else { throw .newerFormat(version) }
    }

    /// Starts on a record that ends with its checksum.
    package init(checked data: Data, version newest: Int) throws(RecordError) {
        let record = data.dropLast(Digest.size)
        guard Digest(of: record).data == data.suffix(Digest.size) else { throw .damaged }
        try self.init(record, version: newest)
    }

    package mutating func int() throws(RecordError) -> Int {
        var value: UInt = 0
        for shift in stride(from: 0, to: 64, by: 7) {
            guard let byte = rest.popFirst() else { break }
            value |= UInt(byte & 0x7F) << UInt(shift)
            if byte < 0x80 { return Int(bitPattern: value >> 1) ^ -Int(value & 1) }
        }
        throw .damaged
    }

    package mutating func bool() throws(RecordError) -> Bool { try int() != 0 }
    package mutating func string() throws(RecordError) -> String { String(decoding: try take(int()), as: UTF8.self) }
    package mutating func data() throws(RecordError) -> Data { Data(try take(int())) }
    package mutating func optionalInt() throws(RecordError) -> Int? { try bool() ? try int() : nil }
    package mutating func optionalString() throws(RecordError) -> String? { try bool() ? try string() : nil }

    package mutating func digest() throws(RecordError) -> Digest {
        let high = try take(8).reduce(0) { $0 << 8 | UInt64($1) }
        return Digest(high: high, low: try take(8).reduce(0) { $0 << 8 | UInt64($1) })
    }

    package mutating func list<Item>(each: (inout Self) throws -> Item) throws -> [Item] {
        let count = try int()
        guard (0...rest.count).contains(count) else { throw RecordError.damaged }
        return try (0..<count).map { _ in try each(&self) }
    }

    private mutating func take(_ count: Int) throws(RecordError) -> ArraySlice<UInt8> {
        guard (0...rest.count).contains(count) else { throw .damaged }
        defer { rest = rest.dropFirst(count) }
        return rest.prefix(count)
    }
}
