/// Things to do at given times: a binary heap, earliest first.
struct Agenda<Item> {
    private var entries: [(time: QueueTime, item: Item)] = []

    var earliest: QueueTime? { entries.first?.time }

    mutating func add(_ item: Item, at time: QueueTime) {
        entries.append((time, item))
        var child = entries.count - 1
        while child > 0, case let parent = (child - 1) / 2, entries[child].time < entries[parent].time {
            entries.swapAt(child, parent)
            child = parent
        }
    }

    /// Removes and returns the earliest entry, if its time has come.
    mutating func takeDue(at now: QueueTime) -> (time: QueueTime, item: Item)? {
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
}
