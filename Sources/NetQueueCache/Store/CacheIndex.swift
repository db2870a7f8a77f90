import NetQueueStorage
import NetQueueSystem

/// What the storage holds and in which order it was used, so that eviction and invalidation read nothing.
struct CacheIndex: Sendable {
    /// Bounds the index's own memory when the records are tiny.
    private static let mostRecords = 200_000

    private var records = RecencyList<CacheKey, [ChunkedBody]>()
    private var owners: [Digest: [Digest]] = [:]

    var count: Int { records.count }
    var bytes: Int { records.cost }
    /// From the least recently used to the most.
    var keys: [CacheKey] { records.keys }

    init() {}

    /// Chunks that a crash left without a record are indexed too, as the first to be evicted.
    init(listing: [StorageEntry], order: UseOrder = UseOrder(decoding: nil)) {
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

    /// The record that must go next if the cache is over its limits.
    func victim(forLimit limit: Int) -> CacheKey? { bytes > limit || count > Self.mostRecords ? records.oldest : nil }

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
