import FoundationEssentials
import NetQueueWire
import Testing

@testable import NetQueueDaemon

@Suite struct EventBacklogTests {
    private let event = EventView(type: "job", at: Date())

    @Test func oneGapStandsForAllThatDidNotFit() {
        var backlog = EventBacklog()
        for _ in 0..<EventBacklog.capacity * 3 { backlog.add(event) }
        #expect(backlog.take(upTo: 1).count == 1)
        backlog.add(event)
        #expect(
            backlog.take(upTo: .max).map(\.type) == repeatElement("job", count: EventBacklog.capacity - 1) + ["gap"])
        backlog.add(event)
        #expect(backlog.take(upTo: .max).map(\.type) == ["job"])
    }
}
