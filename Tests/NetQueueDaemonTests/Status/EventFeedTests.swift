import FoundationEssentials
import NetQueueWire
import Testing

@testable import NetQueueDaemon

@Suite struct EventBufferTests {
    private let event = EventView(type: "job", at: Date())

    @Test func oneGapStandsForAllThatDidNotFit() {
        var buffer = EventBuffer()
        for _ in 0..<EventBuffer.capacity * 3 { buffer.add(event) }
        #expect(buffer.take(upTo: 1).count == 1)
        buffer.add(event)
        #expect(
            buffer.take(upTo: .max).map(\.type) == repeatElement("job", count: EventBuffer.capacity - 1) + ["gap"])
        buffer.add(event)
        #expect(buffer.take(upTo: .max).map(\.type) == ["job"])
    }
}
