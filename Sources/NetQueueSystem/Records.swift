import FoundationEssentials

/// Encodes the binary records that every store keeps. ``RecordReader`` reads the fields back in the same order.
///
/// Integers are zigzag LEB128. Bytes and text are prefixed by their length, and an optional by a presence flag.
@usableFromInline package struct RecordWriter {
    /// The record, and uninitialised room after it. Writing into that room is much faster than appending to an array.
    private var buffer: [UInt8]
    package private(set) var count = 0

    package init(version: Int, capacity: Int = 256) {
        buffer = [UInt8](unsafeUninitializedCapacity: capacity) { _, count in count = capacity }
        write(version)
    }

    package var data: Data { withBytes { Data(buffer: $0.assumingMemoryBound(to: UInt8.self)) } }

    package var digest: Digest { withBytes(Digest.init) }

    /// The record followed by its checksum, for ``RecordReader/init(checked:version:)``.
    package var checkedData: Data {
        withUnsafeTemporaryAllocation(byteCount: count + Digest.size, alignment: 1) { record in
            let digest = digest
            withBytes { record.copyMemory(from: $0) }
            record.storeBytes(of: digest.high.bigEndian, toByteOffset: count, as: UInt64.self)
            record.storeBytes(of: digest.low.bigEndian, toByteOffset: count + 8, as: UInt64.self)
            return Data(buffer: UnsafeBufferPointer(record.assumingMemoryBound(to: UInt8.self)))
        }
    }

    @usableFromInline package mutating func write(_ value: Int) {
        append(atMost: 10) { room in
            var rest = UInt(bitPattern: (value << 1) ^ (value >> 63))
            var size = 0
            while rest >= 0x80 {
                room[size] = UInt8(truncatingIfNeeded: rest) | 0x80
                rest >>= 7
                size += 1
            }
            room[size] = UInt8(rest)
            return size + 1
        }
    }

    package mutating func write(_ value: Bool) { write(value ? 1 : 0) }

    package mutating func write(_ value: String) {
        write(value.utf8.count)
        var value = value
        value.withUTF8 { append(UnsafeRawBufferPointer($0)) }
    }

    package mutating func write(_ value: Data) {
        write(value.count)
        value.withUnsafeBytes { append($0) }
    }

    package mutating func write(_ value: Digest) {
        withUnsafeBytes(of: (value.high.bigEndian, value.low.bigEndian)) { append($0) }
    }

    package mutating func write(optional value: Int?) {
        write(value != nil)
        if let value { write(value) }
    }

    package mutating func write(optional value: String?) {
        write(value != nil)
        if let value { write(value) }
    }

    @inlinable package mutating func write<Items: Collection>(_ items: Items, each: (inout Self, Items.Element) -> Void)
    {
        write(items.count)
        for item in items { each(&self, item) }
    }

    private func withBytes<Value>(_ body: (UnsafeRawBufferPointer) -> Value) -> Value {
        buffer.withUnsafeBytes { body(UnsafeRawBufferPointer(rebasing: $0[..<count])) }
    }

    private mutating func append(_ bytes: UnsafeRawBufferPointer) {
        append(atMost: bytes.count) { room in
            room.copyMemory(from: bytes)
            return bytes.count
        }
    }

    /// `fill` gets room for `limit` bytes, and returns how many it wrote.
    @inline(__always)
    private mutating func append(atMost limit: Int, fill: (UnsafeMutableRawBufferPointer) -> Int) {
        if buffer.count - count < limit { grow(to: max(count + limit, 2 * buffer.count)) }
        let room = count..<count + limit
        count += buffer.withUnsafeMutableBytes { fill(UnsafeMutableRawBufferPointer(rebasing: $0[room])) }
    }

    private mutating func grow(to size: Int) {
        buffer = [UInt8](unsafeUninitializedCapacity: size) { larger, count in
            withBytes { UnsafeMutableRawBufferPointer(larger).copyMemory(from: $0) }
            count = size
        }
    }
}

/// Why a stored record cannot be read.
package enum RecordError: Error, Equatable, CustomStringConvertible {
    case damaged
    case newerFormat(Int)
    /// The checksum is valid but a field has an unknown value, so a later release wrote it.
    case unknownValue

    package var description: String {
        switch self {
        case .damaged: "the stored record is damaged"
        case .newerFormat(let version): "the stored record has format \(version), which needs a newer netqueue"
        case .unknownValue: "the stored record has a value which needs a newer netqueue"
        }
    }

    /// Reads a record, and returns nil if it is damaged. A record from a newer release still throws.
    package static func nilIfDamaged<Value>(_ read: () throws -> Value) throws -> Value? {
        do {
            return try read()
        } catch RecordError.damaged {
            return nil
        }
    }
}

/// Decodes what ``RecordWriter`` wrote. Every read is bounds-checked, so damaged input throws and never traps.
@usableFromInline package struct RecordReader {
    private let storage: [UInt8]
    private var position = 0
    private var end: Int
    /// The format that the record was written in.
    package private(set) var version = 0
    package var isAtEnd: Bool { position == end }

    /// Opens a record whose format version is at most `version`.
    package init(_ data: Data, version newest: Int) throws(RecordError) {
        self.init(data)
        try readVersion(upTo: newest)
    }

    /// Opens a record that ends with a checksum, and verifies it.
    package init(checked data: Data, version newest: Int) throws(RecordError) {
        self.init(data)
        let size = max(0, end - Digest.size)
        position = size
        guard try digest() == storage.withUnsafeBytes({ Digest(of: UnsafeRawBufferPointer(rebasing: $0[..<size])) })
        else { throw .damaged }
        position = 0
        end = size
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
        var value: UInt = 0
        var shift: UInt = 0
        while position < end, shift < 64 {
            let byte = storage[position]
            position += 1
            value |= UInt(byte & 0x7F) &<< shift
            if byte < 0x80 { return Int(bitPattern: value >> 1) ^ -Int(value & 1) }
            shift += 7
        }
        throw .damaged
    }

    package mutating func bytes() throws(RecordError) -> ArraySlice<UInt8> {
        let range = try advance(by: int())
        return storage[range]
    }
    package mutating func bool() throws(RecordError) -> Bool { try int() != 0 }
    package mutating func string() throws(RecordError) -> String {
        try take(int()) { String(decoding: $0, as: UTF8.self) }
    }
    package mutating func data() throws(RecordError) -> Data { try take(int()) { Data(buffer: $0) } }
    package mutating func optionalInt() throws(RecordError) -> Int? { try bool() ? try int() : nil }
    package mutating func optionalString() throws(RecordError) -> String? { try bool() ? try string() : nil }

    package mutating func digest() throws(RecordError) -> Digest {
        try take(Digest.size) { bytes in
            let words = UnsafeRawBufferPointer(bytes).loadUnaligned(as: (UInt64, UInt64).self)
            return Digest(high: UInt64(bigEndian: words.0), low: UInt64(bigEndian: words.1))
        }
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

    private mutating func take<Value>(_ count: Int, as read: (UnsafeBufferPointer<UInt8>) -> Value) throws(RecordError)
        -> Value
    {
        let range = try advance(by: count)
        return storage.withUnsafeBufferPointer { read(UnsafeBufferPointer(rebasing: $0[range])) }
    }

    private mutating func advance(by count: Int) throws(RecordError) -> Range<Int> {
        guard (0...end - position).contains(count) else { throw .damaged }
        position += count
        return position - count..<position
    }
}

/// Thrown when a store has a later release's format, which this release must not modify.
package struct NewerFormatError: Error, CustomStringConvertible {
    package let path: String
    package let found: Int
    package let supported: Int

    package init(path: String, found: Int, supported: Int) {
        self.path = path
        self.found = found
        self.supported = supported
    }

    package var description: String {
        "\(path) has format \(found), but this netqueue reads up to format \(supported). "
            + "It was left unchanged; install a newer netqueue to open it"
    }
}
