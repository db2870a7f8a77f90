import FoundationEssentials
import NetQueueSystem

/// The order in which records were used, as it is carried over a restart. Losing it only makes eviction less apt.
struct UseOrder {
    static let itemName = CacheKey.prefix + "order"
    private static let version = 1

    private var ranks: [Int: Int] = [:]

    /// Anything unreadable gives no order at all.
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

    /// Oldest first. A record that is not mentioned was stored after the order was.
    func sorted(_ keys: some Sequence<CacheKey>) -> [CacheKey] {
        keys.map { (key: $0, rank: ranks[Self.tag(of: $0)] ?? .max) }.sorted { $0.rank < $1.rank }.map(\.key)
    }

    private static func tag(of key: CacheKey) -> Int { Int(truncatingIfNeeded: key.resource.low ^ key.owner.low) >> 16 }
}
