import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem
import Synchronization

/// The chunks of large bodies. A body that is discarded stays until its last reader is done.
final class ChunkStore: Sendable {
    /// Keeps a body's chunks in the storage for as long as it is held.
    final class Hold: Sendable {
        private let store: ChunkStore
        private let id: Digest

        fileprivate init(store: ChunkStore, id: Digest) {
            self.store = store
            self.id = id
        }

        deinit { store.release(id) }
    }

    private struct Readers {
        var count = 0
        var discarded: (body: ChunkedBody, key: CacheKey)?
    }

    private let storage: any Storage
    private let onFailure: @Sendable (any Error) -> Void
    private let readers = Mutex<[Digest: Readers]>([:])
    /// The bytes of bodies that are still arriving, which the index does not count yet.
    let unfinishedBytes = Atomic(0)

    init(storage: any Storage, onFailure: @escaping @Sendable (any Error) -> Void) {
        self.storage = storage
        self.onFailure = onFailure
    }

    func hold(_ body: ChunkedBody) -> Hold {
        readers.withLock { $0[body.id, default: Readers()].count += 1 }
        return Hold(store: self, id: body.id)
    }

    /// Returns whether the chunk was written.
    func write(_ chunk: Data, number: Int, of body: ChunkedBody, key: CacheKey) async -> Bool {
        do {
            let name = key.itemName(ofChunk: number, of: body.id)
            try await storage.write(body.sealed(chunk, number: number), for: name, durability: .expendable)
            return true
        } catch {
            onFailure(error)
            return false
        }
    }

    /// Nil if the chunk is missing, damaged or cannot be read.
    func read(_ number: Int, of body: ChunkedBody, key: CacheKey) async -> Data? {
        do {
            return try await storage.read(key.itemName(ofChunk: number, of: body.id))
                .flatMap { body.opened($0, number: number) }
        } catch {
            onFailure(error)
            return nil
        }
    }

    func discard(_ bodies: [ChunkedBody], of key: CacheKey, except kept: [ChunkedBody] = []) async {
        for body in bodies where !kept.contains(where: { $0.id == body.id }) {
            let isBeingRead = readers.withLock { readers in
                readers[body.id]?.discarded = (body, key)
                return readers[body.id] != nil
            }
            if isBeingRead { continue }
            for number in 0..<body.chunkCount { await erase(key.itemName(ofChunk: number, of: body.id)) }
        }
    }

    func erase(_ itemName: String) async {
        do {
            try await storage.write(nil, for: itemName, durability: .expendable)
        } catch {
            onFailure(error)
        }
    }

    private func release(_ id: Digest) {
        let discarded = readers.withLock { readers in
            readers[id]?.count -= 1
            return readers[id]?.count == 0 ? readers.removeValue(forKey: id)?.discarded : nil
        }
        if let discarded {
            Task(executorPreference: EventLoop.background) { await self.discard([discarded.body], of: discarded.key) }
        }
    }
}
