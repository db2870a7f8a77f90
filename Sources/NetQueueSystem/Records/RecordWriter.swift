import FoundationEssentials

/// Writes the compact binary form of stored records, which ``RecordReader`` reads back in the same order.
///
/// Integers are zigzag LEB128. Bytes and text follow their length. An optional follows a flag.
package struct RecordWriter {
    private var bytes: [UInt8] = []

    package init(version: Int) {
        bytes.reserveCapacity(256)
        write(version)
    }

    package var data: Data { Data(bytes) }

    /// The record followed by its checksum, for ``RecordReader/init(checked:version:)``.
    package var checkedData: Data {
        var data = data
        data.append(Digest(of: data).data)
        return data
    }

    package mutating func write(_ value: Int) {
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
        bytes.append(contentsOf: value.utf8)
    }

    package mutating func write(_ value: Data) {
        write(value.count)
        bytes.append(contentsOf: value)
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

    package mutating func write<Items: Collection>(_ items: Items, each: (inout Self, Items.Element) -> Void) {
        write(items.count)
        for item in items { each(&self, item) }
    }
}
