import FoundationEssentials
import NetQueueCore
import Testing

@testable import NetQueueJobs

@Suite struct BatchEncodingTests {
    private func batch(_ members: KeyValuePairs<String, String>, compressed: Bool = false) throws -> EncodedBatch {
        let entries = members.map { BatchEntry(id: JobID(sequence: 1), key: $0, piece: Data($1.utf8)) }
        return try EncodedBatch(entries, BatchEncoding(format: .lines, isCompressed: compressed))
    }

    @Test(arguments: ["", " ", "{", "1 2", "[1],[2]", "[1,]", "1],[2"])
    func aBodyThatCouldBreakOutOfTheArrayIsNotValid(body: String) {
        #expect(BatchEncoding(format: .json).piece(from: Data(body.utf8)) == nil)
    }

    @Test func theKeyFollowsFromTheMembersAndTheBytes() throws {
        let long = String(repeating: "x", count: 200)
        let keys = try [
            batch(["a": long, "b": "2"]), batch(["a": long, "c": "2"]), batch(["a": long, "b": "3"]),
            batch(["a": long + "\n2"]), batch(["a": long, "b": "2"], compressed: true),
        ].map(\.key)
        #expect(Set(keys).count == keys.count)
        #expect(try batch(["a": long, "b": "2"]).key == keys[0])
        #expect(keys.allSatisfy { UUID(uuidString: $0) != nil && Array($0)[14] == "8" })
    }

    @Test func halvingAlwaysLeavesAJobOut() throws {
        let long = String(repeating: "x", count: 1000)
        for each in try [batch(["a": long, "b": "2"]), batch(["a": "1", "b": long]), batch(["a": "1", "b": "2"])] {
            #expect((each.body.count / 2..<each.body.count).contains(each.halfSize))
        }
    }

    @Test func gzipIsDecodedOnlyWholeAndWithinItsLimit() throws {
        let data = Data(repeating: 7, count: 100_000)
        let compressed = try #require(try Gzip.compressed(data))
        #expect(Gzip.decompressed(compressed, upTo: data.count) == data)
        #expect(Gzip.decompressed(compressed + compressed, upTo: .max) == data + data)
        #expect(Gzip.decompressed(compressed, upTo: data.count - 1) == nil)
        #expect(Gzip.decompressed(compressed.dropLast(), upTo: .max) == nil)
    }
}
