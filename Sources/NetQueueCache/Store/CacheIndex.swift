import FoundationEssentials
import NetQueueStorage
import NetQueueSystem

/// ``CacheStore``'s in-memory list of the stored records, in LRU order, so that eviction and invalidation need no read.
struct CacheIndex: Sendable {
    /// Bounds the index's own memory when the records are tiny.
    private static let maxRecords = 200_000

    private var records = LRUDictionary<CacheKey, [ChunkedBody]>()
    private var owners: [Digest: [Digest]] = [:]

    var count: Int { records.count }
    var bytes: Int { records.cost }
    /// From the least recently used to the most.
    var keys: [CacheKey] { records.keys }

    /// Chunks that a crash left without a record are indexed too, as the first to be evicted.
    init(listing: [StorageEntry], order: SavedLRUOrder = SavedLRUOrder(decoding: nil)) {
        var sizes: [CacheKey: Int] = [:]
        var bodies: [CacheKey: [Digest: Int]] = [:]
        for entry in listing {
            switch CacheItem(name: entry.key) {
            case .record(let key):
                sizes[key] = entry.size
            case .chunk(let key, let body, let number):
                let end = number * ChunkedBody.chunkSize + min(max(1, entry.size - Digest.size), ChunkedBody.chunkSize)
                bodies[key, default: [:]][body] = max(end, bodies[key]?[body] ?? 0)
            case nil:
                break
            }
        }
        for key in bodies.keys.filter({ sizes[$0] == nil }) + order.sorted(sizes.keys) {
            set(
                recordSize: sizes[key] ?? 0, bodies: bodies[key]?.map { ChunkedBody(id: $0, length: $1) } ?? [],
                for: key)
        }
    }

    func contains(_ key: CacheKey) -> Bool { records[key] != nil }

    func bodies(of key: CacheKey) -> [ChunkedBody] { records[key] ?? [] }

    func keys(of resource: Digest) -> [CacheKey] {
        owners[resource]?.map { CacheKey(resource: resource, owner: $0) } ?? []
    }

    /// The record to evict next, or nil if the cache is within its limits.
    func victim(forLimit limit: Int) -> CacheKey? { bytes > limit || count > Self.maxRecords ? records.oldest : nil }

    mutating func use(_ key: CacheKey) { records.use(key) }

    mutating func set(recordSize: Int, bodies: [ChunkedBody], for key: CacheKey) {
        if !contains(key) { owners[key.resource, default: []].append(key.owner) }
        records.set(bodies, cost: bodies.reduce(recordSize) { $0 + $1.length }, for: key)
    }

    mutating func remove(_ key: CacheKey) {
        guard records.remove(key) != nil else { return }
        owners[key.resource]?.removeAll { $0 == key.owner }
        if owners[key.resource]?.isEmpty == true { owners[key.resource] = nil }
    }
}

/// The LRU order as it is saved for the next run. If it is lost, records are only evicted in a worse order.
struct SavedLRUOrder {
    static let itemName = CacheKey.prefix + "order"
    private static let version = 1

    private var ranks: [Int: Int] = [:]

    /// Missing or damaged data gives an empty order.
    init(decoding data: Data?) {
        guard let data, var reader = try? RecordReader(checked: data, version: Self.version),
            let tags = try? reader.list(each: { try $0.int() })
        else { return }
        ranks = Dictionary(zip(tags, 0...)) { first, _ in first }
    }

    static func encode(oldestFirst keys: [CacheKey]) -> Data {
        var writer = RecordWriter(version: version)
        writer.write(keys) { $0.write(tag(of: $1)) }
        return writer.checkedData
    }

    /// Sorts keys oldest first. An unlisted key was stored after the order was saved, so it counts as the newest.
    func sorted(_ keys: some Sequence<CacheKey>) -> [CacheKey] {
        keys.map { (key: $0, rank: ranks[Self.tag(of: $0)] ?? .max) }.sorted { $0.rank < $1.rank }.map(\.key)
    }

    private static func tag(of key: CacheKey) -> Int { Int(truncatingIfNeeded: key.resource.low ^ key.owner.low) >> 16 }
}
