import FoundationEssentials
import NetQueueSystem

/// Turns a body that arrives in pieces into a stored one. If it is dropped unfinished, it leaves nothing behind.
actor ChunkWriter {
    private let store: ChunkStore
    private let key: CacheKey
    /// Applies to all the bodies that are arriving together, so that they cannot overrun the disk.
    private let limit: Int
    private var written = ChunkedBody(id: Digest(of: Entropy.bytes(16)), length: 0)
    private var pending = Data()

    init(store: ChunkStore, key: CacheKey, limit: Int) {
        self.store = store
        self.key = key
        self.limit = limit
    }

    deinit {
        guard written.length > 0 else { return }
        store.unfinishedBytes.subtract(written.length, ordering: .relaxed)
        Task(executorPreference: EventLoop.background) { [store, written, key] in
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

    /// The body, whose chunks are the caller's from here on; or nil if it could not be stored.
    func finish() async -> StoredBody? {
        if written.length == 0, pending.count <= StoredBody.inlineLimit { return .inline(pending) }
        if !pending.isEmpty, await !flush() { return nil }
        store.unfinishedBytes.subtract(written.length, ordering: .relaxed)
        defer { written.length = 0 }
        return .chunked(written)
    }

    private func flush() async -> Bool {
        let (chunk, number) = (pending, written.chunkCount)
        pending = Data()
        written.length += chunk.count
        guard store.unfinishedBytes.add(chunk.count, ordering: .relaxed).newValue <= limit else { return false }
        return await store.write(chunk, number: number, of: written, key: key)
    }
}
