import FoundationEssentials
import NetQueueCore
import Synchronization

/// Reads a range of a chunked body.
final class ChunkReader: BodyStream {
    /// A range up to this size is read once and kept, not checked first and read again.
    private static let keptLimit = 1 << 20

    private let store: ChunkStore
    private let body: ChunkedBody
    private let key: CacheKey
    private let hold: ChunkStore.Hold
    private let unread: Mutex<Range<Int>>

    private init(_ range: Range<Int>, of body: ChunkedBody, key: CacheKey, in store: ChunkStore) {
        self.store = store
        self.body = body
        self.key = key
        hold = store.hold(body)
        unread = Mutex(range)
    }

    /// The range as a body, or nil if any of it is damaged. That must be known before the first byte is passed on.
    static func open(_ range: Range<Int>, of body: ChunkedBody, key: CacheKey, in store: ChunkStore) async -> RawBody? {
        let reader = ChunkReader(range, of: body, key: key, in: store)
        do {
            if range.count <= keptLimit { return RawBody(try await RawBody(stream: reader).collect(upTo: keptLimit)) }
            while try await reader.read() != nil {}
            reader.unread.withLock { $0 = range }
            return RawBody(stream: reader, length: range.count)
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
