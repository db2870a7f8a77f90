import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem
import Synchronization

/// The cache's records: a bounded tier in memory, in front of a storage. A storage's failure is reported, not thrown.
final class CacheStore: Sendable {
    private static let saltName = CacheKey.prefix + "salt"
    private static let saltSize = 32
    private static let orderInterval = Duration.seconds(300)

    private struct State {
        var limit: Int
        /// Nil until the storage has been opened.
        var salt: Data?
        var index = CacheIndex()
        var orderSavedAt: Duration?
        var memory = RecencyList<CacheKey, CacheRecord>()
    }

    let chunks: ChunkStore
    let tickets = FetchTickets()
    let changes = ChangeMarks()
    private let storage: any Storage
    private let options: ResponseCache.Options
    private let state: Mutex<State>
    private let opening = KeyedLock<Bool>()
    /// Held while a record is loaded or changed, so that the two tiers never disagree.
    private let locks = KeyedLock<CacheKey>()

    init(storage: any Storage, options: ResponseCache.Options) {
        self.storage = storage
        self.options = options
        chunks = ChunkStore(storage: storage, onFailure: options.onFailure)
        state = Mutex(State(limit: max(0, options.maxSize)))
    }

    var salt: Data? { state.withLock { $0.salt } }
    var limit: Int { state.withLock { $0.limit } }
    /// One response may take half of the cache, so that it cannot push out all the others.
    var largestBody: Int { limit / 2 }
    var totals: (count: Int, bytes: Int) { state.withLock { ($0.index.count, $0.index.bytes) } }
    /// Whether a write can have nothing to invalidate.
    var isIdle: Bool { options.ownsStorage && tickets.isEmpty && totals.count == 0 }

    /// Reads the index, unless that has been done, and returns the key of all hashes. Nil if the storage fails.
    func open() async -> Data? {
        if let salt { return salt }
        return await opening.withLock {
            if let salt { return salt }
            do {
                let (salt, isNew) = try await loadSalt()
                // Damage here has cost nothing but the order.
                let order = UseOrder(decoding: try? await storage.read(UseOrder.itemName))
                let index = CacheIndex(listing: try await storage.entries(withPrefix: CacheKey.prefix), order: order)
                state.withLock { $0.index = index }
                // Without its salt a record could neither be found nor invalidated.
                for key in isNew ? index.keys : [] { await remove(key) }
                state.withLock { $0.salt = salt }
                await evict()
                return salt
            } catch {
                options.onFailure(error)
                return nil
            }
        }
    }

    func setLimit(_ limit: Int) async {
        state.withLock { $0.limit = max(0, limit) }
        await evict()
    }

    /// Notes the order of use for the next run.
    func saveOrder(unlessWithin interval: Duration = .zero) async {
        let now = options.time.uptime
        let keys = state.withLock { state -> [CacheKey] in
            guard state.orderSavedAt.map({ now - $0 >= interval }) ?? true else { return [] }
            state.orderSavedAt = now
            return state.index.keys
        }
        if keys.isEmpty { return }
        do {
            try await storage.write(UseOrder.encode(oldestFirst: keys), for: UseOrder.itemName, durability: .expendable)
        } catch {
            options.onFailure(error)
        }
    }

    /// The record, if it is in memory.
    func recordInMemory(_ key: CacheKey) -> CacheRecord? {
        state.withLock { state in
            state.index.use(key)
            return state.memory.use(key)
        }
    }

    func record(_ key: CacheKey) async -> CacheRecord? {
        if let record = recordInMemory(key) { return record }
        guard mayBeStored(key) else { return nil }
        return await locks.withLock(key) { await load(key, remembering: true) }
    }

    /// The record, without counting as a use.
    func peek(_ key: CacheKey) async -> CacheRecord? {
        await locks.withLock(key) { await load(key, remembering: false) }
    }

    /// Replaces a record with what `change` makes of it. `change` returns false to leave it as it is.
    func modify(_ key: CacheKey, _ change: (inout CacheRecord?) -> Bool) async {
        await locks.withLock(key) {
            var record = await load(key, remembering: false)
            let before = record?.chunkedBodies ?? []
            if change(&record) { await save(record, for: key, replacing: before) }
        }
        await evict()
    }

    func remove(_ key: CacheKey) async { await locks.withLock(key) { await save(nil, for: key) } }

    /// The keys of every record, or of those for one URL. Only a listing shows what other processes have stored.
    func keys(of resource: Digest? = nil) async -> [CacheKey] {
        let known = state.withLock { state in resource.map(state.index.keys(of:)) ?? state.index.keys }
        if options.ownsStorage { return known }
        do {
            let prefix = resource.map(CacheKey.itemPrefix) ?? CacheKey.prefix
            return known
                + Set(CacheIndex(listing: try await storage.entries(withPrefix: prefix)).keys).subtracting(known)
        } catch {
            options.onFailure(error)
            return known
        }
    }

    private func mayBeStored(_ key: CacheKey) -> Bool {
        !options.ownsStorage || state.withLock { $0.index.contains(key) }
    }

    private func loadSalt() async throws -> (salt: Data, isNew: Bool) {
        do {
            if let salt = try await storage.read(Self.saltName), salt.count == Self.saltSize { return (salt, false) }
        } catch let error as StorageError where error.kind == .damaged {
            try await storage.write(nil, for: Self.saltName, durability: .durable)
        }
        let fresh = Entropy.bytes(Self.saltSize)
        try await storage.update(Self.saltName, durability: .durable) { $0?.count == Self.saltSize ? $0 : fresh }
        let salt = try await storage.read(Self.saltName) ?? fresh
        return (salt, salt == fresh)
    }

    /// A storage that lost a record may have lost everything, and what is stored from now on must outlive a restart.
    private func restoreSalt() async {
        guard let salt else { return }
        do {
            try await storage.update(Self.saltName, durability: .durable) { $0 ?? salt }
        } catch {
            options.onFailure(error)
        }
    }

    private func load(_ key: CacheKey, remembering: Bool) async -> CacheRecord? {
        if let record = state.withLock({ $0.memory[key] }) { return record }
        guard mayBeStored(key) else { return nil }
        do {
            if let data = try await storage.read(key.itemName) {
                let record = try CacheRecord(decoding: data, for: key, time: options.time)
                if remembering {
                    let known = state.withLock { $0.index.bodies(of: key) }
                    remember(record, size: data.count, for: key)
                    await chunks.discard(known, of: key, except: record.chunkedBodies)
                }
                return record
            }
            guard state.withLock({ $0.index.contains(key) }) else { return nil }
        } catch {
            options.onFailure(error)
            // Any other failure may pass, and the record may be the only copy there is.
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
            remember(record, size: encoded.count, for: key)
            data = encoded
        } else {
            state.withLock { state in
                state.memory.remove(key)
                state.index.remove(key)
            }
        }
        changes.noteChange(to: key.resource)
        do {
            try await storage.write(data, for: key.itemName, durability: .expendable)
        } catch {
            // The memory tier serves the new record for as long as it can, but the old one must not come back.
            options.onFailure(error)
            if data != nil { await chunks.erase(key.itemName) }
            await restoreSalt()
        }
        await chunks.discard(Array(known), of: key, except: record?.chunkedBodies ?? [])
    }

    private func remember(_ record: CacheRecord, size: Int, for key: CacheKey) {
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
        // The order matters only to a full cache, which cannot count on being closed properly.
        if isFull { await saveOrder(unlessWithin: Self.orderInterval) }
    }
}
