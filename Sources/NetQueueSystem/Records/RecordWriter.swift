import FoundationEssentials

/// Writes the compact binary form of stored records, which ``RecordReader`` reads back in the same order.
///
/// Integers are zigzag LEB128. Bytes and text follow their length. An optional follows a flag.
@usableFromInline package struct RecordWriter {
    private var bytes: [UInt8] = []

    package init(version: Int) {
        bytes.reserveCapacity(256)
        write(version)
    }

    package var data: Data { bytes.withUnsafeBufferPointer { Data(buffer: $0) } }

    package var digest: Digest { bytes.withUnsafeBytes { Digest(of: $0) } }

    /// The record followed by its checksum, for ``RecordReader/init(checked:version:)``.
    package var checkedData: Data {
        withUnsafeTemporaryAllocation(byteCount: bytes.count + Digest.size, alignment: 1) { record in
            let digest = digest
            bytes.withUnsafeBytes { record.copyMemory(from: $0) }
            record.storeBytes(of: digest.high.bigEndian, toByteOffset: bytes.count, as: UInt64.self)
            record.storeBytes(of: digest.low.bigEndian, toByteOffset: bytes.count + 8, as: UInt64.self)
            return Data(buffer: UnsafeBufferPointer(record.assumingMemoryBound(to: UInt8.self)))
        }
    }

    @usableFromInline package mutating func write(_ value: Int) {
        var rest = UInt(bitPattern: (value << 1) ^ (value >> 63))
        while rest >= 0x80 {
            bytes.append(UInt8(truncatingIfNeeded: rest) | 0x80)
            rest >>= 7
        }
        bytes.append(UInt8(rest))
    }

    package mutating func write(_ value: Bool) { write(value ? 1 : 0) }

    package mutating func write(_ value: String) {
        write(value.utf8.count)
        var value = value
        value.withUTF8 { bytes.append(contentsOf: $0) }
    }

    package mutating func write(_ value: Data) {
        write(value.count)
        value.withUnsafeBytes { bytes.append(contentsOf: $0) }
    }

    package mutating func write(_ value: Digest) {
        withUnsafeBytes(of: (value.high.bigEndian, value.low.bigEndian)) { bytes.append(contentsOf: $0) }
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
}
