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
    /// How many records a request removes, to invalidate or to evict, before it leaves the rest to a background task.
    private static let maxInlineRemovals = 16

    /// Where a record is, as far as that can be told without suspending.
    enum Location {
        case memory(CacheRecord)
        /// ``CacheStore/readRecord(_:unlessChangedSince:then:)`` can read it.
        case storage
        case nowhere
        /// Only ``CacheStore/record(_:)`` can tell.
        case unknown
    }

    /// The records of one URL that a write has invalidated, and that have not been rewritten or removed yet.
    private struct Tombstone {
        var owners: Set<Digest>
        /// Goes up with each write to the URL.
        var generation: Int
    }

    private struct State {
        var limit: Int
        /// Nil until the storage has been opened.
        var salt: Data?
        /// Set while the storage may have lost the salt, and writing it again has failed.
        var isSaltUnsaved = false
        var index = CacheIndex(listing: [])
        var orderSavedAt: Duration?
        var memory = LRUDictionary<CacheKey, CacheRecord>()
        var admissions = AdmissionFilter()
        /// The records whose storage item is being written, and so may be older than what the index says.
        var saving: Set<CacheKey> = []
        var tombstones: [Digest: Tombstone] = [:]
        var isEvictingInBackground = false

        /// The generation of the tombstone that covers a record, if one does.
        func tombstone(over key: CacheKey) -> Int? {
            guard let tombstone = tombstones[key.resource], tombstone.owners.contains(key.owner) else { return nil }
            return tombstone.generation
        }

        /// Takes a record out from under a tombstone, unless its URL has been written to since `generation`.
        mutating func uncover(_ key: CacheKey, ifStillUnder generation: Int?) {
            if tombstone(over: key) == generation { tombstones[key.resource]?.owners.remove(key.owner) }
        }
    }

    let chunks: ChunkStore
    let invalidations = InvalidationTracker()
    let changes = ChangeCounters()
    private let storage: BestEffortStorage
    private let batchReader: BatchedRecordReader?
    private let options: ResponseCache.Options
    private let state: Mutex<State>
    private let opening = KeyedLock<Bool>()
    /// Held while a record is loaded or changed, so that the two tiers never disagree.
    private let locks = KeyedLock<CacheKey>()
    /// Held while a tombstone's item is written or removed, so that those happen in order.
    private let tombstoneLocks = KeyedLock<Digest>()

    init(storage: any Storage, options: ResponseCache.Options) {
        self.storage = BestEffortStorage(base: storage, onFailure: options.onFailure)
        self.options = options
        batchReader = (storage as? any BatchReadingStorage).map { BatchedRecordReader(storage: $0, time: options.time) }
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
                let order = try? await storage.read(SavedLRUOrder.itemName)
                let listing = try await storage.entries(withPrefix: CacheKey.prefix)
                let (obsolete, tombstones) = try await BlockingExecutor.compute {
                    let index = CacheIndex(listing: listing, order: SavedLRUOrder(decoding: order))
                    self.state.withLock { $0.index = index }
                    return (isNew ? index.keys : [], index.tombstones)
                }
                // Records from before a new salt can be neither found nor invalidated, so they are removed.
                for key in obsolete { await remove(key) }
                for resource in tombstones where addTombstone(for: resource) { sweepInBackground(resource) }
                state.withLock { $0.salt = salt }
                await evict()
                return salt
            }
        }
    }

    func emptyMemoryTier() { state.withLock { $0.memory = LRUDictionary() } }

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
        if keys.isEmpty { return }
        await storage.attempt { storage in
            let order = try await BlockingExecutor.compute { SavedLRUOrder.encode(oldestFirst: keys) }
            try await storage.write(order, for: SavedLRUOrder.itemName, durability: .expendable)
        }
    }

    /// Counts as a use of the record.
    func locate(_ key: CacheKey) -> Location {
        state.withLock { state in
            let bodies = state.index.use(key)
            if state.tombstone(over: key) != nil { return .unknown }
            if let record = state.memory.use(key) { return .memory(record) }
            guard options.ownsStorage else { return .unknown }
            guard let bodies else { return .nowhere }
            return batchReader != nil && bodies.isEmpty && !state.saving.contains(key) ? .storage : .unknown
        }
    }

    /// Reads a record that ``locate(_:)`` has just found in the storage. `completion` gets nil if that fails.
    ///
    /// It takes no lock. Instead, the record is dropped if its URL has changed since `snapshot`.
    func readRecord(
        _ key: CacheKey, unlessChangedSince snapshot: ChangeCounters.Snapshot,
        then completion: @escaping @Sendable (CacheRecord?) -> Void
    ) {
        guard let batchReader else { return completion(nil) }
        batchReader.read(key) { [self] loaded in
            let record = state.withLock { state -> CacheRecord? in
                guard let (record, size) = loaded, changes.isCurrent(snapshot) else { return nil }
                let hasRoom = state.memory.cost + Self.memoryCost(of: record, size: size) <= options.memorySize
                if hasRoom || state.admissions.recordRead(of: key) { keep(record, size: size, for: key, in: &state) }
                return record
            }
            completion(record)
        }
    }

    func record(_ key: CacheKey) async -> CacheRecord? {
        switch locate(key) {
        case .memory(let record): record
        case .nowhere: nil
        case .storage, .unknown: await locks.withLock(key) { await current(key, keepingInMemory: true) }
        }
    }

    /// The record, without counting as a use.
    func peek(_ key: CacheKey) async -> CacheRecord? {
        await locks.withLock(key) { await current(key, keepingInMemory: false) }
    }

    /// Replaces a record with what `change` makes of it. `change` returns false to leave it as it is.
    func modify(_ key: CacheKey, _ change: (inout CacheRecord?) -> Bool) async {
        await locks.withLock(key) {
            var record = await load(key, keepingInMemory: false)
            let before = record?.chunkedBodies ?? []
            let tombstone = state.withLock { $0.tombstone(over: key) }
            // A copy that is kept for offline use outlasts every write to its URL, and only the first changes it.
            let needsInvalidating = tombstone != nil && record?.isInvalidated != true
            if needsInvalidating { record = record?.invalidated }
            if change(&record) || needsInvalidating {
                await save(record, for: key, replacing: before, clearing: tombstone)
            } else if tombstone != nil {
                state.withLock { $0.uncover(key, ifStillUnder: tombstone) }
            }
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
    ///
    /// If there are many, it stores one tombstone that covers them all, and they are removed in the background. Other
    /// processes would not see the tombstone, so that is done only in a storage that this cache owns.
    func invalidate(resource: Digest) async {
        invalidations.invalidate(resource)
        let hasMany = state.withLock { $0.index.owners(of: resource).count > Self.maxInlineRemovals }
        if hasMany, options.ownsStorage {
            if addTombstone(for: resource) { sweepInBackground(resource) }
            let isStored = await tombstoneLocks.withLock(resource) {
                guard state.withLock({ $0.tombstones[resource] != nil }) else { return true }
                return await storage.write(Data(), for: CacheKey.tombstoneName(of: resource))
            }
            if isStored { return }
        }
        for key in await keys(of: resource) {
            await modify(key) { record in
                // A record that cannot be read now is removed too, so that it is not served later.
                guard record?.isInvalidated != true else { return false }
                record = record?.invalidated
                return true
            }
        }
    }

    /// Covers every record that a URL has now. Returns whether the tombstone is new, and so needs a sweep.
    private func addTombstone(for resource: Digest) -> Bool {
        state.withLock { state in
            let generation = (state.tombstones[resource]?.generation ?? 0) + 1
            state.tombstones[resource] = Tombstone(owners: state.index.owners(of: resource), generation: generation)
            changes.recordChange(to: resource)
            return generation == 1
        }
    }

    /// Rewrites or removes the records under a tombstone, and then removes the tombstone.
    private func sweepInBackground(_ resource: Digest) {
        Task { [self] in
            while let tombstone = state.withLock({ $0.tombstones[resource] }) {
                // This includes records that a request is just rewriting, whose storage items may still be the old.
                for key in await keys(of: resource) {
                    await modify(key) { _ in false }
                    await Task.yield()
                }
                let isDone = await tombstoneLocks.withLock(resource) {
                    let isDone = state.withLock { state in
                        guard state.tombstones[resource]?.generation == tombstone.generation else { return false }
                        state.tombstones[resource] = nil
                        return true
                    }
                    if isDone { await storage.write(nil, for: CacheKey.tombstoneName(of: resource)) }
                    return isDone
                }
                if isDone { return }
            }
        }
    }

    private func remove(_ key: CacheKey) async {
        await locks.withLock(key) { await save(nil, for: key) }
        // A storage in memory never suspends, and there may be many more records to remove.
        await Task.yield()
    }

    /// The keys of every record, or of those for one URL, in no order. Only a listing shows what other processes have
    /// stored.
    func keys(of resource: Digest? = nil) async -> [CacheKey] {
        let known = state.withLock { state in
            guard let resource else { return state.index.unorderedKeys }
            let leaving = state.saving.filter { $0.resource == resource && !state.index.contains($0) }
            return state.index.owners(of: resource).map { CacheKey(resource: resource, owner: $0) } + leaving
        }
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
        let isSaved =
            await storage.attempt { try await $0.update(Self.saltName, durability: .durable) { $0 ?? salt } } != nil
        state.withLock { $0.isSaltUnsaved = !isSaved }
    }

    /// The record, less what a tombstone has invalidated.
    private func current(_ key: CacheKey, keepingInMemory: Bool) async -> CacheRecord? {
        let record = await load(key, keepingInMemory: keepingInMemory)
        return state.withLock { $0.tombstone(over: key) } == nil ? record : record?.invalidated
    }

    private func load(_ key: CacheKey, keepingInMemory: Bool) async -> CacheRecord? {
        if let record = state.withLock({ $0.memory[key] }) { return record }
        guard mayBeStored(key) else { return nil }
        do {
            if let data = try await storage.base.read(key.itemName) {
                let record = try CacheRecord(decoding: data, for: key, time: options.time)
                if keepingInMemory {
                    let known = state.withLock { state in
                        defer { keep(record, size: data.count, for: key, in: &state) }
                        return state.index.bodies(of: key)
                    }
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

    /// `tombstone` is the generation of the tombstone that has been applied to `record`, if any.
    private func save(
        _ record: CacheRecord?, for key: CacheKey, replacing before: [ChunkedBody] = [], clearing tombstone: Int? = nil
    ) async {
        let data = record?.variants.isEmpty == false ? record?.encoded(for: key, bootID: options.time.bootID) : nil
        let known = state.withLock { state in
            let known = Set(state.index.bodies(of: key) + before)
            if let record, let data {
                keep(record, size: data.count, for: key, in: &state)
            } else {
                state.memory.remove(key)
                state.index.remove(key)
            }
            state.uncover(key, ifStillUnder: tombstone)
            state.saving.insert(key)
            changes.recordChange(to: key.resource)
            return known
        }
        if await !storage.write(data, for: key.itemName) {
            // The memory tier serves the new record. Remove the old one from the storage, or it would be loaded again.
            if data != nil { await storage.write(nil, for: key.itemName) }
            await restoreSalt()
        } else if state.withLock({ $0.isSaltUnsaved }) {
            await restoreSalt()
        }
        state.withLock { _ = $0.saving.remove(key) }
        await chunks.discard(Array(known), of: key, except: record?.chunkedBodies ?? [])
    }

    /// Puts a record in the index and in the memory tier.
    private func keep(_ record: CacheRecord, size: Int, for key: CacheKey, in state: inout State) {
        state.index.set(recordSize: size, bodies: record.chunkedBodies, for: key)
        state.memory.set(record, cost: Self.memoryCost(of: record, size: size), for: key)
        while state.memory.cost > options.memorySize, let oldest = state.memory.oldest { state.memory.remove(oldest) }
    }

    /// Headers take several times their stored size once they are parsed.
    private static func memoryCost(of record: CacheRecord, size: Int) -> Int {
        record.variants.reduce(size + 256) { $0 + 256 + 80 * $1.headers.count }
    }

    private var victim: CacheKey? { state.withLock { $0.index.victim(forLimit: $0.limit) } }

    /// Evicts until the cache is within its limits. If that takes many records, as after a large response or a lower
    /// limit, one background task goes on with it.
    private func evict() async {
        guard victim != nil else { return }
        for _ in 0..<Self.maxInlineRemovals {
            if let victim { await remove(victim) }
        }
        if victim != nil, state.withLock({ !exchange(&$0.isEvictingInBackground, with: true) }) {
            Task { [self] in
                while let victim { await remove(victim) }
                state.withLock { $0.isEvictingInBackground = false }
                await evict()
            }
        }
        // Only a full cache needs the order. It is saved periodically, since the process may not exit cleanly.
        await saveOrder(unlessWithin: Self.orderInterval)
    }
}
