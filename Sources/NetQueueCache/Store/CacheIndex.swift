import FoundationEssentials
import NetQueueStorage
import NetQueueSystem

/// ``CacheStore``'s in-memory list of the stored records, in LRU order, so that eviction and invalidation need no read.
struct CacheIndex: Sendable {
    /// Bounds the index's own memory when the records are tiny.
    private static let maxRecords = 200_000

    /// The owners of one URL's records. Most URLs have one, which needs no allocation.
    private enum Owners {
        case one(Digest)
        case many(Set<Digest>)

        var set: Set<Digest> {
            switch self {
            case .one(let owner): [owner]
            case .many(let owners): owners
            }
        }
    }

    /// The URLs that had a tombstone in the listing.
    private(set) var tombstones: [Digest] = []
    private var records = LRUDictionary<CacheKey, [ChunkedBody]>()
    private var owners: [Digest: Owners] = [:]

    var count: Int { records.count }
    var bytes: Int { records.cost }
    /// From the least recently used to the most.
    var keys: [CacheKey] { records.keys }
    var unorderedKeys: [CacheKey] { records.unorderedKeys }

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
            case .tombstone(let resource):
                tombstones.append(resource)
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

    func owners(of resource: Digest) -> Set<Digest> { owners[resource]?.set ?? [] }

    /// The record to evict next, or nil if the cache is within its limits.
    func victim(forLimit limit: Int) -> CacheKey? { bytes > limit || count > Self.maxRecords ? records.oldest : nil }

    /// Marks a record as the most recently used, and returns its chunked bodies. Nil if there is no such record.
    mutating func use(_ key: CacheKey) -> [ChunkedBody]? { records.use(key) }

    mutating func set(recordSize: Int, bodies: [ChunkedBody], for key: CacheKey) {
        if !contains(key) { editOwners(of: key.resource) { $0.insert(key.owner) } }
        records.set(bodies, cost: bodies.reduce(recordSize) { $0 + $1.length }, for: key)
    }

    mutating func remove(_ key: CacheKey) {
        if records.remove(key) != nil { editOwners(of: key.resource) { $0.remove(key.owner) } }
    }

    private mutating func editOwners(of resource: Digest, _ edit: (inout Set<Digest>) -> Void) {
        // The set is taken out of the dictionary, so that the edit does not copy it.
        var set = owners.removeValue(forKey: resource)?.set ?? []
        edit(&set)
        owners[resource] = set.count > 1 ? .many(set) : set.first.map(Owners.one)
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
