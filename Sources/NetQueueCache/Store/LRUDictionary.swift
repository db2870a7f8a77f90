/// A dictionary that tracks its least recently used key and the total cost of its values. Its owner does the evicting.
package struct LRUDictionary<Key: Hashable & Sendable, Value: Sendable>: Sendable {
    private struct Node {
        var entry: (key: Key, value: Value, cost: Int)?
        var older = 0
        var newer = 0
    }

    /// A circular list, linked by array index. Node 0 is an empty sentinel between the newest and the oldest.
    private var nodes = [Node()]
    private var freePositions: [Int] = []
    private var positions: [Key: Int] = [:]
    package private(set) var cost = 0

    package init() {}

    var count: Int { positions.count }
    package var oldest: Key? { nodes[nodes[0].newer].entry?.key }

    /// The keys, from the oldest to the newest.
    var keys: [Key] {
        sequence(first: nodes[0].newer) { nodes[$0].newer }.prefix(count).compactMap { nodes[$0].entry?.key }
    }

    /// The keys in no order, which is far quicker than following the list.
    var unorderedKeys: [Key] { Array(positions.keys) }

    /// A value, without counting as a use.
    package subscript(key: Key) -> Value? { positions[key].flatMap { nodes[$0].entry?.value } }

    @discardableResult
    package mutating func use(_ key: Key) -> Value? {
        guard let position = positions[key] else { return nil }
        unlink(position)
        linkAsNewest(position)
        return nodes[position].entry?.value
    }

    package mutating func set(_ value: Value, cost: Int, for key: Key) {
        remove(key)
        let position = freePositions.popLast() ?? nodes.count
        if position == nodes.count { nodes.append(Node()) }
        nodes[position].entry = (key, value, cost)
        positions[key] = position
        self.cost += cost
        linkAsNewest(position)
    }

    @discardableResult
    package mutating func remove(_ key: Key) -> Value? {
        guard let position = positions.removeValue(forKey: key), let entry = nodes[position].entry.take() else {
            return nil
        }
        unlink(position)
        freePositions.append(position)
        cost -= entry.cost
        return entry.value
    }

    private mutating func unlink(_ position: Int) {
        let older = nodes[position].older
        let newer = nodes[position].newer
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
