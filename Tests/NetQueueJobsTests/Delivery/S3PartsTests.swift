import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import Testing

@testable import NetQueueJobs

@Suite struct S3PartsTests {
    @Test(arguments: [0, 5 << 20, 5 << 20 + 1, 4 << 30, 10_000 * (5 << 20) + 1, 5 << 40])
    func thePartsCoverTheBodyWithinTheLimits(size: Int) {
        let parts = S3Parts(bodySize: size)
        let ranges = parts.missing.map(parts.range)
        #expect(ranges.count <= 10_000 && ranges.dropLast().allSatisfy { $0.count >= 5 << 20 })
        #expect([0] + ranges.map(\.upperBound) == ranges.map(\.lowerBound) + [size])
        #expect((parts.count == 1) == (size <= 5 << 20))
    }

    @Test func theyAreStoredAndListedInOrder() throws {
        var parts = S3Parts(bodySize: 11 << 20)
        parts.eTags = [3: "\"<c>\"", 1: "\"a\""]
        var writer = RecordWriter(version: 1)
        parts.write(to: &writer)
        var reader = try RecordReader(writer.data, version: 1)
        #expect(try S3Parts(bodySize: 11 << 20, from: &reader) == parts)
        #expect(parts.missing == [2] && parts.bytesStored == 6 << 20)
        let listed = String(decoding: parts.completion, as: UTF8.self)
        #expect(
            listed.contains(#"1</PartNumber><ETag>"a"</ETag></Part><Part><PartNumber>3</PartNumber><ETag>"&lt;c&gt;""#))
    }

    @Test(arguments: [
        (0, "d41d8cd98f00b204e9800998ecf8427e"), (55, "74ba8010c8620e59201612ce11c5f71e"),
        (56, "4be85d68ed1bce8a92e24ec29af8d329"), (64, "8f07c19b1f6b3ff911f58463283dbb84"),
        (1000, "9b155e753fd4a2ea69128e4c5c5ced16"),
    ])
    func md5AgreesWithCoreutils(length: Int, expected: String) {
        #expect(MD5.hash(Data(repeating: UInt8(ascii: "n"), count: length)).hex == expected)
    }

    @Test func theTextOfAnElementIsUnescaped() {
        let xml = XMLText(
            Data(#"<R xmlns="x"><ETags>no</ETags><ETag a="b"> &quot;1&#34;&#x26;&amp;lt;& </ETag></R>"#.utf8))
        #expect(xml["ETag"] == #""1"&&lt;&"# && xml.contains("R") && xml["Error"] == nil)
    }
}
