// The scheduler's queues and its heap. An entry is never searched for: one that is out of date stays where it is, and
// is skipped when its turn comes. `prune` keeps such entries from piling up, at a constant amortised cost.

/// A first-in, first-out queue.
struct FIFO<Item> {
    private var items: [Item?] = []
    private var head = 0

    var count: Int { items.count - head }
    var isEmpty: Bool { head == items.count }
    var first: Item? { isEmpty ? nil : items[head] }

    mutating func append(_ item: Item) { items.append(item) }

    @discardableResult
    mutating func popFirst() -> Item? {
        guard !isEmpty else { return nil }
        let item = items[head].take()
        head += 1
        if head * 2 >= items.count {
            items.removeFirst(head)
            head = 0
        }
        return item
    }

    /// Removes the first item that qualifies. The item at the front takes its place.
    mutating func popFirst(where qualifies: (Item) -> Bool) -> Item? {
        guard let index = items[head...].firstIndex(where: { $0.map(qualifies) ?? false }) else { return nil }
        items.swapAt(head, index)
        return popFirst()
    }

    /// Drops the items that are out of date, once they far outnumber the `live` ones.
    mutating func prune(live: Int, keeping isCurrent: (Item) -> Bool) {
        guard count > 2 * live + 16 else { return }
        items.removeAll { $0.map(isCurrent) != true }
        head = 0
    }
}

/// A binary min-heap of items by time.
struct TimerHeap<Item> {
    private var entries: [(time: QueueTime, item: Item)] = []

    /// The earliest entry.
    var first: (time: QueueTime, item: Item)? { entries.first }

    mutating func add(_ item: Item, at time: QueueTime) {
        entries.append((time, item))
        var child = entries.count - 1
        while child > 0, case let parent = (child - 1) / 2, entries[child].time < entries[parent].time {
            entries.swapAt(child, parent)
            child = parent
        }
    }

    /// Removes and returns the earliest entry, if its time has come.
    mutating func popDue(at now: QueueTime) -> (time: QueueTime, item: Item)? {
        guard let first = entries.first, first.time <= now else { return nil }
        entries.swapAt(0, entries.count - 1)
        entries.removeLast()
        var parent = 0
        while true {
            var least = parent
            for child in (2 * parent + 1)...(2 * parent + 2) where child < entries.count {
                if entries[child].time < entries[least].time { least = child }
            }
            if least == parent { return first }
            entries.swapAt(parent, least)
            parent = least
        }
    }

    /// Drops the entries that are out of date, once they far outnumber the `live` ones.
    mutating func prune(live: Int, keeping isCurrent: (QueueTime, Item) -> Bool) {
        guard entries.count > 2 * live + 16 else { return }
        let current = entries.filter(isCurrent)
        entries = []
        for (time, item) in current { add(item, at: time) }
    }
}
