import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// How a body is cut into the parts of an S3 multipart upload, and which of them the server has. It does no I/O.
///
/// A part that breaks off is lost whole, so parts are as small as S3 allows. They all have one size, which some servers
/// insist on.
struct S3Parts: Equatable {
    static let smallestSize = 5 << 20
    static let maxCount = 10_000

    let bodySize: Int
    private let partSize: Int
    /// The `ETag` of each part that the server has, by its number, which counts from 1.
    var eTags: [Int: String] = [:]

    init(bodySize: Int) {
        self.bodySize = bodySize
        partSize = max(Self.smallestSize, (bodySize + Self.maxCount - 1) / Self.maxCount)
    }

    var count: Int { max(1, (bodySize + partSize - 1) / partSize) }
    var missing: [Int] { (1...count).filter { eTags[$0] == nil } }
    var bytesStored: Int { eTags.keys.reduce(0) { $0 + range(of: $1).count } }

    func range(of number: Int) -> Range<Int> { (number - 1) * partSize..<min(number * partSize, bodySize) }

    /// The body of `CompleteMultipartUpload`.
    var completion: Data {
        let parts = inOrder.map { "<Part><PartNumber>\($0)</PartNumber><ETag>\(XMLText.escaped($1))</ETag></Part>" }
        let root = #"<CompleteMultipartUpload xmlns="http://s3.amazonaws.com/doc/2006-03-01/">"#
        return Data((root + parts.joined() + "</CompleteMultipartUpload>").utf8)
    }

    /// Whether an object with this `ETag` was made from these parts. S3 gives it the MD5 of the parts' own, and their
    /// number. A server that makes its tags in another way never matches, and gets the upload again.
    func isObject(withETag tag: String) -> Bool {
        var hashes = Data()
        for (_, partTag) in inOrder {
            let digits = Self.bare(partTag).utf8.compactMap(\.hexValue)
            guard digits.count == 32 else { return false }
            hashes += stride(from: 0, to: 32, by: 2).map { digits[$0] << 4 | digits[$0 + 1] }
        }
        return Self.bare(tag).equalsIgnoringCase("\(MD5.hash(hashes).hex)-\(count)")
    }

    private var inOrder: [(key: Int, value: String)] { eTags.sorted { $0.key < $1.key } }

    private static func bare(_ tag: String) -> String { tag.fields(separatedBy: "\"").dropFirst().first ?? tag }
}

extension S3Parts {
    init(bodySize: Int, from reader: inout RecordReader) throws {
        self.bodySize = bodySize
        partSize = try reader.int()
        guard partSize > 0 else { throw RecordError.damaged }
        for (number, tag) in try reader.list(each: { (try $0.int(), try $0.string()) }) {
            guard (1...count).contains(number) else { throw RecordError.damaged }
            eTags[number] = tag
        }
    }

    func write(to writer: inout RecordWriter) {
        writer.write(partSize)
        writer.write(inOrder) { writer, part in
            writer.write(part.key)
            writer.write(part.value)
        }
    }
}
