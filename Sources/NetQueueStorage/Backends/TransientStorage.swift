import FoundationEssentials
import Synchronization

/// A storage in memory, which is gone when the process ends.
///
/// Past its capacity it drops the expendable values that were used least recently. Durable values, such as
/// credentials, count towards the capacity but are never dropped.
public final class TransientStorage: NonThrowingStorage {
    private let cache: Mutex<LRUCache>

    /// Makes an empty storage that holds about `capacity` bytes.
    public init(capacity: Int = 64 << 20) { cache = Mutex(LRUCache(capacity: max(0, capacity))) }

    /// The value under a key, or nil if there is none.
    public func read(_ key: String) async -> Data? { cache.withLock { $0.read(Array(key.utf8)) } }

    /// Replaces a key's value. Nil removes it.
    public func write(_ value: Data?, for key: String, durability: Durability) async {
        cache.withLock { $0.set(value, for: Array(key.utf8), durability: durability) }
    }

    /// Replaces a key's value with what `change` makes of it, with no other write in between.
    public func update(_ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?) async {
        let key = Array(key.utf8)
        cache.withLock { cache in
            let old = cache.read(key)
            let new = change(old)
            if new != old { cache.set(new, for: key, durability: durability) }
        }
    }

    /// The keys that start with `prefix`, in no order.
    public func entries(withPrefix prefix: String) async -> [StorageEntry] {
        cache.withLock { cache in
            cache.items.compactMap { key, item in
                guard key.starts(with: prefix.utf8) else { return nil }
                return StorageEntry(key: String(decoding: key, as: UTF8.self), size: item.value.count)
            }
        }
    }
}

private struct LRUCache {
    /// Keys are bytes, because `String` treats canonically equivalent Unicode sequences as equal.
    typealias Key = [UInt8]

    struct Item {
        let value: Data
        let isExpendable: Bool
        /// The size of the value and its key, plus an estimate of the bookkeeping.
        let cost: Int
        var lastUse: Int
    }

    let capacity: Int
    var items: [Key: Item] = [:]
    var cost = 0
    var expendableCost = 0
    var accessCount = 0

    mutating func read(_ key: Key) -> Data? {
        guard let index = items.index(forKey: key) else { return nil }
        accessCount += 1
        items.values[index].lastUse = accessCount
        return items.values[index].value
    }

    mutating func set(_ value: Data?, for key: Key, durability: Durability) {
        remove(key)
        guard let value else { return }
        accessCount += 1
        let item = Item(
            value: value, isExpendable: durability == .expendable, cost: value.count + key.count + 128,
            lastUse: accessCount)
        if item.isExpendable, item.cost > capacity - (cost - expendableCost) { return }
        items[key] = item
        cost += item.cost
        if item.isExpendable { expendableCost += item.cost }
        if cost > capacity, expendableCost > 0 { evict(sparing: key) }
    }

    private mutating func remove(_ key: Key) {
        guard let item = items.removeValue(forKey: key) else { return }
        cost -= item.cost
        if item.isExpendable { expendableCost -= item.cost }
    }

    /// Evicts the least recently used values down to 7/8 of the capacity, so that one sort serves many writes.
    private mutating func evict(sparing newest: Key) {
        let candidates = items.compactMap { $1.isExpendable && $0 != newest ? (key: $0, lastUse: $1.lastUse) : nil }
        for candidate in candidates.sorted(by: { $0.lastUse < $1.lastUse }) where cost > capacity - capacity / 8 {
            remove(candidate.key)
        }
    }
}
