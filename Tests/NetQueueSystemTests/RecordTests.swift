import FoundationEssentials
import NetQueueSystem
import Testing

@Suite struct RecordTests {
    private static var sample: RecordWriter {
        var writer = RecordWriter(version: 2)
        writer.write([0, -1, 63, 64, Int.max, Int.min]) { $0.write($1) }
        writer.write("naïve\0")
        writer.write(optional: String?.none)
        writer.write(optional: 7)
        writer.write(Digest(high: 1, low: .max))
        return writer
    }

    private func check(_ reader: RecordReader) throws {
        var reader = reader
        let fields = (
            try reader.list { try $0.int() }, try reader.string(), try reader.optionalString(),
            try reader.optionalInt(), try reader.digest()
        )
        #expect(fields == ([0, -1, 63, 64, .max, .min], "naïve\0", nil, 7, Digest(high: 1, low: .max)))
    }

    @Test func valuesComeBack() throws {
        try check(RecordReader(Self.sample.data, version: 2))
        try check(RecordReader(checked: Self.sample.checkedData, version: 3))
    }

    @Test func storedFormNeverChanges() {
        var writer = RecordWriter(version: 1)
        writer.write(-65)
        writer.write("a")
        #expect(writer.data.hex == "0281010261")
    }

    @Test func newerFormatIsRefused() {
        #expect(throws: RecordError.newerFormat(2)) { try RecordReader(Self.sample.data, version: 1) }
    }

    @Test func everyTruncationIsDamage() {
        let whole = Self.sample.data
        for count in 0..<whole.count {
            #expect(throws: RecordError.damaged) { try check(RecordReader(whole.prefix(count), version: 2)) }
        }
    }

    @Test func everyFlippedByteIsDamage() {
        for index in Self.sample.checkedData.indices {
            var bytes = Self.sample.checkedData
            bytes[index] ^= 1
            #expect(throws: RecordError.damaged) { try RecordReader(checked: bytes, version: 2) }
        }
    }

    @Test(arguments: [-1, Int.max]) func absurdLengthIsDamage(length: Int) throws {
        var writer = RecordWriter(version: 1)
        writer.write(length)
        var first = try RecordReader(writer.data, version: 1)
        var second = try RecordReader(writer.data, version: 1)
        #expect(throws: RecordError.damaged) { try first.data() }
        #expect(throws: RecordError.damaged) { try second.list { try $0.int() } }
    }
}
