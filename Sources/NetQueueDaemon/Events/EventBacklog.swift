import NetQueueWire

/// The events that one reader has yet to take. When it is full, one `gap` stands for all that did not fit.
struct EventBacklog {
    static let capacity = 4096

    private var events: ArraySlice<EventView> = []
    private var isOverflowing = false

    mutating func add(_ event: EventView) {
        // Waiting for real room keeps a slow reader from getting a gap after every few events.
        if events.count <= Self.capacity / 2 { isOverflowing = false }
        guard !isOverflowing else { return }
        isOverflowing = events.count >= Self.capacity
        events.append(isOverflowing ? EventView(type: "gap", at: event.at) : event)
    }

    mutating func take(upTo count: Int) -> [EventView] {
        let taken = Array(events.prefix(count))
        events = taken.count == events.count ? [] : events.dropFirst(taken.count)
        return taken
    }
}
