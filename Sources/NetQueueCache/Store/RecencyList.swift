/// A dictionary that knows which of its values was used least recently, and what they cost together.
struct RecencyList<Key: Hashable, Value> {
    fileprivate struct Node {
        var entry: (key: Key, value: Value, cost: Int)?
        var older = 0
        var newer = 0
    }

    /// A ring, linked by position. The first node holds nothing, and stands between the newest and the oldest.
    private var nodes = [Node()]
    private var vacant: [Int] = []
    private var positions: [Key: Int] = [:]
    private(set) var cost = 0

    var count: Int { positions.count }
    var oldest: Key? { nodes[nodes[0].newer].entry?.key }

    /// The keys, from the oldest to the newest.
    var keys: [Key] {
        sequence(first: nodes[0].newer) { nodes[$0].newer }.prefix(count).compactMap { nodes[$0].entry?.key }
    }

    /// A value, without counting as a use.
    subscript(key: Key) -> Value? { positions[key].flatMap { nodes[$0].entry?.value } }

    @discardableResult
    mutating func use(_ key: Key) -> Value? {
        guard let position = positions[key] else { return nil }
        unlink(position)
        linkAsNewest(position)
        return nodes[position].entry?.value
    }

    mutating func set(_ value: Value, cost: Int, for key: Key) {
        remove(key)
        let position = vacant.popLast() ?? nodes.count
        if position == nodes.count { nodes.append(Node()) }
        nodes[position].entry = (key, value, cost)
        positions[key] = position
        self.cost += cost
        linkAsNewest(position)
    }

    @discardableResult
    mutating func remove(_ key: Key) -> Value? {
        guard let position = positions.removeValue(forKey: key), let entry = nodes[position].entry.take() else {
            return nil
        }
        unlink(position)
        vacant.append(position)
        cost -= entry.cost
        return entry.value
    }

    private mutating func unlink(_ position: Int) {
        let (older, newer) = (nodes[position].older, nodes[position].newer)
        nodes[older].newer = newer
        nodes[newer].older = older
    }

    private mutating func linkAsNewest(_ position: Int) {
        let newest = nodes[0].older
        nodes[position].older = newest
        nodes[position].newer = 0
        nodes[newest].newer = position
        nodes[0].older = position
    }
}

extension RecencyList: Sendable where Key: Sendable, Value: Sendable {}
extension RecencyList.Node: Sendable where Key: Sendable, Value: Sendable {}
