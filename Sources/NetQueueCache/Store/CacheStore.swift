import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem
import Synchronization

/// Holds ``ResponseCache``'s records: a bounded memory tier in front of a storage, with LRU eviction from both.
final class CacheStore: Sendable {
    private static let saltName = CacheKey.prefix + "salt"
    private static let saltSize = 32
    private static let orderInterval = Duration.seconds(300)

    private struct State {
        var limit: Int
        /// Nil until the storage has been opened.
        var salt: Data?
        var index = CacheIndex(listing: [])
        var orderSavedAt: Duration?
        var memory = LRUDictionary<CacheKey, CacheRecord>()
    }

    let chunks: ChunkStore
    let invalidations = InvalidationTracker()
    let changes = ChangeCounters()
    private let storage: BestEffortStorage
    private let options: ResponseCache.Options
    private let state: Mutex<State>
    private let opening = KeyedLock<Bool>()
    /// Held while a record is loaded or changed, so that the two tiers never disagree.
    private let locks = KeyedLock<CacheKey>()

    init(storage: any Storage, options: ResponseCache.Options) {
        self.storage = BestEffortStorage(base: storage, onFailure: options.onFailure)
        self.options = options
        chunks = ChunkStore(storage: self.storage)
        state = Mutex(State(limit: max(0, options.maxSize)))
    }

    var salt: Data? { state.withLock { $0.salt } }
    var limit: Int { state.withLock { $0.limit } }
    /// One response may take half of the cache, so that it cannot push out all the others.
    var maxBodySize: Int { limit / 2 }
    var totals: (count: Int, bytes: Int) { state.withLock { ($0.index.count, $0.index.bytes) } }
    var hasNothingToInvalidate: Bool { options.ownsStorage && invalidations.isEmpty && totals.count == 0 }

    /// Loads the index on the first call, and returns the salt that keys all hashes. Returns nil if the storage fails.
    func open() async -> Data? {
        if let salt { return salt }
        return await opening.withLock {
            if let salt { return salt }
            return await storage.attempt { storage in
                let (salt, isNew) = try await loadSalt(from: storage)
                // An unreadable order only affects which records are evicted first, so the error is ignored.
                let order = SavedLRUOrder(decoding: try? await storage.read(SavedLRUOrder.itemName))
                let index = CacheIndex(listing: try await storage.entries(withPrefix: CacheKey.prefix), order: order)
                state.withLock { $0.index = index }
                // Records from before a new salt can be neither found nor invalidated, so they are removed.
                for key in isNew ? index.keys : [] { await remove(key) }
                state.withLock { $0.salt = salt }
                await evict()
                return salt
            }
        }
    }

    func setLimit(_ limit: Int) async {
        state.withLock { $0.limit = max(0, limit) }
        await evict()
    }

    /// Saves the LRU order for the next run, unless it was saved within the last `interval`.
    func saveOrder(unlessWithin interval: Duration = .zero) async {
        let now = options.time.uptime
        let keys = state.withLock { state -> [CacheKey] in
            guard state.orderSavedAt.map({ now - $0 >= interval }) ?? true else { return [] }
            state.orderSavedAt = now
            return state.index.keys
        }
        if !keys.isEmpty { await storage.write(SavedLRUOrder.encode(oldestFirst: keys), for: SavedLRUOrder.itemName) }
    }

    /// Looks only in the memory tier, so it never suspends.
    func recordInMemory(_ key: CacheKey) -> CacheRecord? {
        state.withLock { state in
            state.index.use(key)
            return state.memory.use(key)
        }
    }

    func record(_ key: CacheKey) async -> CacheRecord? {
        if let record = recordInMemory(key) { return record }
        guard mayBeStored(key) else { return nil }
        return await locks.withLock(key) { await load(key, keepingInMemory: true) }
    }

    /// The record, without counting as a use.
    func peek(_ key: CacheKey) async -> CacheRecord? {
        await locks.withLock(key) { await load(key, keepingInMemory: false) }
    }

    /// Replaces a record with what `change` makes of it. `change` returns false to leave it as it is.
    func modify(_ key: CacheKey, _ change: (inout CacheRecord?) -> Bool) async {
        await locks.withLock(key) {
            var record = await load(key, keepingInMemory: false)
            let before = record?.chunkedBodies ?? []
            if change(&record) { await save(record, for: key, replacing: before) }
        }
        await evict()
    }

    /// Replaces or removes one response, unless it has already been removed or `token` has been invalidated.
    func replace(_ candidate: CacheCandidate, with response: StoredResponse?, token: InvalidationTracker.Token? = nil)
        async
    {
        await modify(candidate.key) { record in
            guard token?.isValid != false,
                let position = record?.variants.firstIndex(where: { $0.id == candidate.stored.id })
            else { return false }
            record?.variants.remove(at: position)
            if let response { record?.variants.insert(response, at: 0) }
            return true
        }
    }

    /// Removes every identity's responses for a URL (RFC 9111, section 4.4). Those kept for offline use remain.
    func invalidate(resource: Digest) async {
        invalidations.invalidate(resource)
        for key in await keys(of: resource) {
            await modify(key) { record in
                // A record that cannot be read now is removed too, so that it is not served later.
                guard let variants = record?.variants else { return true }
                record?.variants = variants.filter(\.isKeptForOffline).map { stored in
                    var stored = stored
                    stored.isFallbackOnly = true
                    return stored
                }
                return !variants.allSatisfy { $0.isKeptForOffline && $0.isFallbackOnly }
            }
        }
    }

    private func remove(_ key: CacheKey) async { await locks.withLock(key) { await save(nil, for: key) } }

    /// The keys of every record, or of those for one URL. Only a listing shows what other processes have stored.
    func keys(of resource: Digest? = nil) async -> [CacheKey] {
        let known = state.withLock { state in resource.map(state.index.keys(of:)) ?? state.index.keys }
        if options.ownsStorage { return known }
        let prefix = resource.map(CacheKey.itemPrefix) ?? CacheKey.prefix
        let listing = await storage.attempt { try await $0.entries(withPrefix: prefix) }
        return known + Set(CacheIndex(listing: listing ?? []).keys).subtracting(known)
    }

    private func mayBeStored(_ key: CacheKey) -> Bool {
        !options.ownsStorage || state.withLock { $0.index.contains(key) }
    }

    private func loadSalt(from storage: any Storage) async throws -> (salt: Data, isNew: Bool) {
        do {
            if let salt = try await storage.read(Self.saltName), salt.count == Self.saltSize { return (salt, false) }
        } catch let error as StorageError where error.kind == .damaged {
            try await storage.write(nil, for: Self.saltName, durability: .durable)
        }
        let fresh = SecureRandom.bytes(Self.saltSize)
        try await storage.update(Self.saltName, durability: .durable) { $0?.count == Self.saltSize ? $0 : fresh }
        let salt = try await storage.read(Self.saltName) ?? fresh
        return (salt, salt == fresh)
    }

    /// Writes the salt again if it is missing. A storage that lost a record may have lost the salt too, and new records
    /// could then not be found after a restart.
    private func restoreSalt() async {
        guard let salt else { return }
        await storage.attempt { try await $0.update(Self.saltName, durability: .durable) { $0 ?? salt } }
    }

    private func load(_ key: CacheKey, keepingInMemory: Bool) async -> CacheRecord? {
        if let record = state.withLock({ $0.memory[key] }) { return record }
        guard mayBeStored(key) else { return nil }
        do {
            if let data = try await storage.base.read(key.itemName) {
                let record = try CacheRecord(decoding: data, for: key, time: options.time)
                if keepingInMemory {
                    let known = state.withLock { $0.index.bodies(of: key) }
                    keepInMemory(record, size: data.count, for: key)
                    await chunks.discard(known, of: key, except: record.chunkedBodies)
                }
                return record
            }
            guard state.withLock({ $0.index.contains(key) }) else { return nil }
        } catch {
            options.onFailure(error)
            // Only a damaged record is removed. Other failures may be temporary, and this may be the only copy.
            guard error as? RecordError == .damaged || (error as? StorageError)?.kind == .damaged else { return nil }
        }
        await save(nil, for: key)
        await restoreSalt()
        return nil
    }

    private func save(_ record: CacheRecord?, for key: CacheKey, replacing before: [ChunkedBody] = []) async {
        let known = Set(state.withLock { $0.index.bodies(of: key) } + before)
        var data: Data?
        if let record, !record.variants.isEmpty {
            let encoded = record.encoded(for: key, bootID: options.time.bootID)
            keepInMemory(record, size: encoded.count, for: key)
            data = encoded
        } else {
            state.withLock { state in
                state.memory.remove(key)
                state.index.remove(key)
            }
        }
        changes.recordChange(to: key.resource)
        if await !storage.write(data, for: key.itemName) {
            // The memory tier serves the new record. Remove the old one from the storage, or it would be loaded again.
            if data != nil { await storage.write(nil, for: key.itemName) }
            await restoreSalt()
        }
        await chunks.discard(Array(known), of: key, except: record?.chunkedBodies ?? [])
    }

    private func keepInMemory(_ record: CacheRecord, size: Int, for key: CacheKey) {
        state.withLock { state in
            state.index.set(recordSize: size, bodies: record.chunkedBodies, for: key)
            // Headers take several times their stored size once they are parsed.
            let overhead = record.variants.reduce(256) { $0 + 256 + 80 * $1.headers.count }
            state.memory.set(record, cost: size + overhead, for: key)
            while state.memory.cost > options.memorySize, let oldest = state.memory.oldest {
                state.memory.remove(oldest)
            }
        }
    }

    private func evict() async {
        var isFull = false
        while let victim = state.withLock({ $0.index.victim(forLimit: $0.limit) }) {
            await remove(victim)
            isFull = true
        }
        // Only a full cache needs the order. It is saved periodically, since the process may not exit cleanly.
        if isFull { await saveOrder(unlessWithin: Self.orderInterval) }
    }
}

/// A storage whose errors go to `onFailure` instead of being thrown, because the cache must never fail a request.
struct BestEffortStorage: Sendable {
    let base: any Storage
    let onFailure: @Sendable (any Error) -> Void

    /// Returns the operation's result, or nil if it failed.
    @discardableResult
    func attempt<Value>(_ operation: (any Storage) async throws -> Value?) async -> Value? {
        do {
            return try await operation(base)
        } catch {
            onFailure(error)
            return nil
        }
    }

    /// Writes or removes an item without an fsync, and returns whether that succeeded.
    @discardableResult
    func write(_ value: Data?, for name: String) async -> Bool {
        await attempt { try await $0.write(value, for: name, durability: .expendable) } != nil
    }
}
