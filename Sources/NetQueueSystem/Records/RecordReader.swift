import FoundationEssentials

/// Why a stored record cannot be read.
package enum RecordError: Error, Equatable, CustomStringConvertible {
    case damaged
    case newerFormat(Int)
    /// The checksum holds, so a later release wrote the value that this one does not know.
    case unknownValue

    package var description: String {
        switch self {
        case .damaged: "the stored record is damaged"
        case .newerFormat(let version): "the stored record has format \(version), which needs a newer netqueue"
        case .unknownValue: "the stored record has a value which needs a newer netqueue"
        }
    }

    /// Reads a record, and gives nil if it is damaged. One from a newer release is not, and still throws.
    package static func nilIfDamaged<Value>(_ read: () throws -> Value) throws -> Value? {
        do {
            return try read()
        } catch RecordError.damaged {
            return nil
        }
    }
}

/// Reads what ``RecordWriter`` wrote. Any bytes are safe to give it.
@usableFromInline package struct RecordReader {
    private let storage: [UInt8]
    private var position = 0
    private var end: Int
    /// The format that the record was written in.
    package private(set) var version = 0

    /// Starts on a record whose format is at most `version`.
    package init(_ data: Data, version newest: Int) throws(RecordError) {
        self.init(data)
        try readVersion(upTo: newest)
    }

    /// Starts on a record that ends with its checksum.
    package init(checked data: Data, version newest: Int) throws(RecordError) {
        self.init(data)
        let size = max(0, end - Digest.size)
        position = size
        guard try digest() == storage.withUnsafeBytes({ Digest(of: UnsafeRawBufferPointer(rebasing: $0[..<size])) })
        else { throw .damaged }
        (position, end) = (0, size)
        try readVersion(upTo: newest)
    }

    private init(_ data: Data) {
        storage = data.withUnsafeBytes { [UInt8]($0) }
        end = storage.count
    }

    private mutating func readVersion(upTo newest: Int) throws(RecordError) {
        version = try int()
        guard version >= 1 else { throw .damaged }
        guard version <= newest else { throw .newerFormat(version) }
    }

    package mutating func int() throws(RecordError) -> Int {
        var (value, shift): (UInt, UInt) = (0, 0)
        while position < end, shift < 64 {
            let byte = storage[position]
            position += 1
            value |= UInt(byte & 0x7F) &<< shift
            if byte < 0x80 { return Int(bitPattern: value >> 1) ^ -Int(value & 1) }
            shift += 7
        }
        throw .damaged
    }

    package mutating func bytes() throws(RecordError) -> ArraySlice<UInt8> { try take(int()) }
    package mutating func bool() throws(RecordError) -> Bool { try int() != 0 }
    package mutating func string() throws(RecordError) -> String { String(decoding: try bytes(), as: UTF8.self) }
    package mutating func data() throws(RecordError) -> Data { Data(try bytes()) }
    package mutating func optionalInt() throws(RecordError) -> Int? { try bool() ? try int() : nil }
    package mutating func optionalString() throws(RecordError) -> String? { try bool() ? try string() : nil }

    package mutating func digest() throws(RecordError) -> Digest {
        let high = try take(8).reduce(0) { $0 << 8 | UInt64($1) }
        return Digest(high: high, low: try take(8).reduce(0) { $0 << 8 | UInt64($1) })
    }

    @inlinable package mutating func list<Item>(each: (inout Self) throws -> Item) throws -> [Item] {
        let count = try listCount()
        var items: [Item] = []
        items.reserveCapacity(min(count, 64))
        while items.count < count { items.append(try each(&self)) }
        return items
    }

    @usableFromInline mutating func listCount() throws -> Int {
        let count = try int()
        guard (0...end - position).contains(count) else { throw RecordError.damaged }
        return count
    }

    private mutating func take(_ count: Int) throws(RecordError) -> ArraySlice<UInt8> {
        guard (0...end - position).contains(count) else { throw .damaged }
        position += count
        return storage[position - count..<position]
    }
}
