import FoundationEssentials
import NetQueueSystem

/// Where a stored response's bytes are.
enum StoredBody {
    /// A body up to this size lives in its record.
    static let inlineLimit = 128 << 10

    case inline(Data)
    case chunked(ChunkedBody)

    var length: Int {
        switch self {
        case .inline(let data): data.count
        case .chunked(let body): body.length
        }
    }

    var chunked: ChunkedBody? {
        if case .chunked(let body) = self { body } else { nil }
    }

    init(from reader: inout RecordReader) throws {
        guard try reader.bool() else {
            self = .inline(try reader.data())
            return
        }
        let body = ChunkedBody(id: try reader.digest(), length: try reader.quantity())
        guard body.length > 0 else { throw RecordError.damaged }
        self = .chunked(body)
    }

    func write(to writer: inout RecordWriter) {
        writer.write(chunked != nil)
        switch self {
        case .inline(let data):
            writer.write(data)
        case .chunked(let body):
            writer.write(body.id)
            writer.write(body.length)
        }
    }
}

/// A large body, kept as one storage item for each chunk so that it never has to fit in memory.
struct ChunkedBody: Hashable {
    static let chunkSize = 256 << 10

    let id: Digest
    var length: Int

    var chunkCount: Int { (length + Self.chunkSize - 1) / Self.chunkSize }

    /// A chunk as it is stored: followed by a checksum that also binds it to its place.
    func sealed(_ chunk: Data, number: Int) -> Data { chunk + checksum(of: chunk, number: number) }

    /// The chunk in a stored item, or nil if the item is damaged.
    func opened(_ item: Data, number: Int) -> Data? {
        let chunk = item.dropLast(Digest.size)
        let isWhole = chunk.count == min(Self.chunkSize, length - number * Self.chunkSize)
        return isWhole && item.suffix(Digest.size) == checksum(of: chunk, number: number) ? chunk : nil
    }

    private func checksum(of chunk: Data, number: Int) -> Data {
        Digest(of: chunk, key: id.data + String(number).utf8).data
    }
}
