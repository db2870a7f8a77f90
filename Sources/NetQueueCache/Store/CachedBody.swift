import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem
import Synchronization

/// The body of a ``StoredResponse``: inside its record if it is small, otherwise in separate chunks.
enum CachedBody: Sendable {
    /// A body up to this size lives in its record.
    static let inlineLimit = 128 << 10

    /// A range of a body that is inline or chunked.
    struct Segment: Sendable {
        let body: CachedBody
        let bytes: Range<Int>
    }

    case inline(Data)
    case chunked(ChunkedBody)
    /// Parts that arrived separately. They stay where they were written, so joining them copies nothing.
    case joined([Segment])

    var length: Int {
        switch self {
        case .inline(let data): data.count
        case .chunked(let body): body.length
        case .joined(let segments): segments.reduce(0) { $0 + $1.bytes.count }
        }
    }

    /// The bytes, if they are all in the record.
    var inlineData: Data? {
        if case .inline(let data) = self { data } else { nil }
    }

    var chunkedBodies: [ChunkedBody] {
        switch self {
        case .inline: []
        case .chunked(let body): [body]
        case .joined(let segments): Array(Set(segments.flatMap(\.body.chunkedBodies)))
        }
    }

    /// The bytes that it takes in the storage. Where joined parts overlap, that is more than its length.
    var storedSize: Int { max(length, chunkedBodies.reduce(0) { $0 + $1.length }) }

    init(joining segments: [Segment]) {
        let pieces = segments.compactMap { $0.body.inlineData?.subdata(in: $0.bytes) }
        let fitsInline = pieces.count == segments.count && Self.joined(segments).length <= Self.inlineLimit
        self = fitsInline ? .inline(pieces.reduce(into: Data()) { $0.append($1) }) : .joined(segments)
    }

    /// Where a range of this body lies.
    func segments(in range: Range<Int>) -> [Segment] {
        guard case .joined(let segments) = self else { return range.isEmpty ? [] : [Segment(body: self, bytes: range)] }
        var position = 0
        return segments.flatMap { segment in
            let shift = segment.bytes.lowerBound - position
            position += segment.bytes.count
            let shifted = range.lowerBound + shift..<range.upperBound + shift
            return segment.body.segments(in: shifted.clamped(to: segment.bytes))
        }
    }

    init(from reader: inout RecordReader, isSegment: Bool = false) throws {
        switch try reader.int() {
        case 0:
            self = .inline(try reader.data())
        case 1:
            let body = ChunkedBody(id: try reader.digest(), length: try reader.boundedInt())
            guard body.length > 0 else { throw RecordError.damaged }
            self = .chunked(body)
        case 2 where !isSegment:
            self = .joined(
                try reader.list { reader in
                    let body = try CachedBody(from: &reader, isSegment: true)
                    let start = try reader.int()
                    let end = try reader.int()
                    guard 0 <= start, start < end, end <= body.length else { throw RecordError.damaged }
                    return Segment(body: body, bytes: start..<end)
                })
        default:
            throw RecordError.damaged
        }
    }

    func write(to writer: inout RecordWriter) {
        switch self {
        case .inline(let data):
            writer.write(0)
            writer.write(data)
        case .chunked(let body):
            writer.write(1)
            writer.write(body.id)
            writer.write(body.length)
        case .joined(let segments):
            writer.write(2)
            writer.write(segments) { writer, segment in
                segment.body.write(to: &writer)
                writer.write(segment.bytes.lowerBound)
                writer.write(segment.bytes.upperBound)
            }
        }
    }
}

/// A large body, kept as one storage item for each chunk so that it never has to fit in memory.
struct ChunkedBody: Hashable {
    static let chunkSize = 256 << 10

    let id: Digest
    var length: Int

    var chunkCount: Int { (length + Self.chunkSize - 1) / Self.chunkSize }

    /// Appends a checksum that is keyed by the body and the chunk's number, so that a misplaced chunk is detected too.
    func appendingChecksum(_ chunk: Data, number: Int) -> Data { chunk + checksum(of: chunk, number: number) }

    /// The chunk in a stored item, or nil if the item is damaged.
    func verifiedChunk(_ item: Data, number: Int) -> Data? {
        let chunk = item.dropLast(Digest.size)
        let isWhole = chunk.count == min(Self.chunkSize, length - number * Self.chunkSize)
        return isWhole && item.suffix(Digest.size) == checksum(of: chunk, number: number) ? chunk : nil
    }

    private func checksum(of chunk: Data, number: Int) -> Data {
        Digest(of: chunk, key: id.data + String(number).utf8).data
    }
}

/// Reads and writes the chunks of large bodies. Deleting a body is deferred until its last ``ChunkReader`` is done.
final class ChunkStore: Sendable {
    private struct Readers {
        var count = 0
        var discarded: (body: ChunkedBody, key: CacheKey)?
    }

    private let storage: BestEffortStorage
    private let readers = Mutex<[Digest: Readers]>([:])
    /// The bytes of bodies that are still arriving, which the index does not count yet.
    let unfinishedBytes = Atomic(0)

    init(storage: BestEffortStorage) { self.storage = storage }

    /// Counts a reader of a body, whose chunks then stay in the storage until the matching `unpin`.
    fileprivate func pin(_ id: Digest) { readers.withLock { $0[id, default: Readers()].count += 1 } }

    /// Returns whether the chunk was written.
    func write(_ chunk: Data, number: Int, of body: ChunkedBody, key: CacheKey) async -> Bool {
        await storage.write(
            body.appendingChecksum(chunk, number: number), for: key.itemName(ofChunk: number, of: body.id))
    }

    /// Nil if the chunk is missing, damaged or cannot be read.
    func read(_ number: Int, of body: ChunkedBody, key: CacheKey) async -> Data? {
        let name = key.itemName(ofChunk: number, of: body.id)
        return await storage.attempt { try await $0.read(name) }.flatMap { body.verifiedChunk($0, number: number) }
    }

    func discard(_ bodies: [ChunkedBody], of key: CacheKey, except kept: [ChunkedBody] = []) async {
        let keptIDs = Set(kept.map(\.id))
        for body in bodies where !keptIDs.contains(body.id) {
            let isBeingRead = readers.withLock { readers in
                readers[body.id]?.discarded = (body, key)
                return readers[body.id] != nil
            }
            if isBeingRead { continue }
            for number in 0..<body.chunkCount {
                await storage.write(nil, for: key.itemName(ofChunk: number, of: body.id))
            }
        }
    }

    fileprivate func unpin(_ id: Digest) {
        let discarded = readers.withLock { readers in
            readers[id]?.count -= 1
            return readers[id]?.count == 0 ? readers.removeValue(forKey: id)?.discarded : nil
        }
        if let discarded {
            Task { await self.discard([discarded.body], of: discarded.key) }
        }
    }
}

/// Reads a range of a chunked body.
final class ChunkReader: BodyStream {
    /// A range up to this size is buffered while it is verified. A larger one is read twice, to keep memory bounded.
    private static let bufferLimit = 1 << 20

    private let store: ChunkStore
    private let body: ChunkedBody
    private let key: CacheKey
    private let unread: Mutex<Range<Int>>

    private init(_ range: Range<Int>, of body: ChunkedBody, key: CacheKey, in store: ChunkStore) {
        self.store = store
        self.body = body
        self.key = key
        unread = Mutex(range)
        store.pin(body.id)
    }

    deinit { store.unpin(body.id) }

    /// Verifies every chunk of the range before any byte is served. Returns the body, or nil if a chunk is damaged.
    static func open(_ range: Range<Int>, of body: CachedBody, key: CacheKey, in store: ChunkStore) async -> RawBody? {
        let segments = body.segments(in: range)
        func onePass() -> RawBody {
            let pieces = segments.map { segment in
                guard case .chunked(let chunked) = segment.body else {
                    return RawBody(segment.body.inlineData?.subdata(in: segment.bytes) ?? Data())
                }
                return RawBody(stream: ChunkReader(segment.bytes, of: chunked, key: key, in: store))
            }
            return RawBody(stream: JoinedStream(pieces), length: range.count)
        }
        do {
            if range.count <= bufferLimit { return RawBody(try await onePass().collect(upTo: bufferLimit)) }
            // This is made first, since its readers keep the chunks from being deleted.
            let served = onePass()
            // A storage in memory never suspends, so the task yields between chunks.
            for try await _ in onePass() { await Task.yield() }
            return served
        } catch {
            return nil
        }
    }

    func read() async throws -> Data? {
        let range = unread.withLock { $0 }
        if range.isEmpty { return nil }
        let (number, skipped) = range.lowerBound.quotientAndRemainder(dividingBy: ChunkedBody.chunkSize)
        guard let chunk = await store.read(number, of: body, key: key) else {
            throw RequestError(.local, "the cached copy was lost while it was being read; ask again")
        }
        let piece = chunk.dropFirst(skipped).prefix(range.count)
        unread.withLock { $0 = range.dropFirst(piece.count) }
        return skipped == 0 ? piece : Data(piece)
    }
}

/// Collects a streamed body into a ``CachedBody``. If it is released unfinished, it deletes the chunks that it wrote.
actor ChunkWriter {
    private let store: ChunkStore
    private let key: CacheKey
    /// Limits the total size of all the bodies that are being written, so that together they cannot fill the disk.
    private let limit: Int
    private var written = ChunkedBody(id: Digest(of: SecureRandom.bytes(16)), length: 0)
    private var pending = Data()

    init(store: ChunkStore, key: CacheKey, limit: Int) {
        self.store = store
        self.key = key
        self.limit = limit
    }

    deinit {
        guard written.length > 0 else { return }
        store.unfinishedBytes.subtract(written.length, ordering: .relaxed)
        Task { [store, written, key] in
            await store.discard([written], of: key)
        }
    }

    /// Returns false if the body cannot be stored after all.
    func append(_ data: Data) async -> Bool {
        var rest = data[...]
        while pending.count + rest.count >= ChunkedBody.chunkSize {
            let room = ChunkedBody.chunkSize - pending.count
            pending.append(rest.prefix(room))
            rest = rest.dropFirst(room)
            guard await flush() else { return false }
        }
        pending.append(rest)
        return written.length + pending.count <= limit
    }

    /// Returns the body, whose chunks the caller now owns, or nil if it could not be stored.
    func finish(mayInline: Bool) async -> CachedBody? {
        if written.length == 0, pending.count <= (mayInline ? CachedBody.inlineLimit : 0) { return .inline(pending) }
        if !pending.isEmpty, await !flush() { return nil }
        store.unfinishedBytes.subtract(written.length, ordering: .relaxed)
        defer { written.length = 0 }
        return .chunked(written)
    }

    private func flush() async -> Bool {
        let chunk = pending
        let number = written.chunkCount
        pending = Data()
        written.length += chunk.count
        guard store.unfinishedBytes.add(chunk.count, ordering: .relaxed).newValue <= limit else { return false }
        return await store.write(chunk, number: number, of: written, key: key)
    }
}
