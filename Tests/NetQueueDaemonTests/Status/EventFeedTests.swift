import FoundationEssentials
import NetQueueJobs
import Testing

@testable import NetQueueDaemon

@Suite struct EventRingTests {
    private func add(_ numbers: Range<Int>, to ring: inout EventRing) {
        for number in numbers { ring.add(.storeFailed(String(number)), at: Date()) }
    }

    private func numbers(_ read: (hasGap: Bool, entries: [EventRing.Entry])) -> [Int] {
        read.entries.compactMap { if case .storeFailed(let text) = $0.event { Int(text) } else { nil } }
    }

    @Test func aReaderMissesNothingUntilItIsAWholeRingBehind() {
        var ring = EventRing()
        add(0..<EventRing.capacity + 10, to: &ring)
        var position = 10
        let read = ring.read(from: &position, upTo: .max)
        #expect(!read.hasGap && numbers(read) == Array(10..<ring.end))
        #expect(ring.read(from: &position, upTo: .max).entries.isEmpty)
    }

    @Test func oneGapStandsForAllThatWasOverwritten() {
        var ring = EventRing()
        add(0..<EventRing.capacity * 3, to: &ring)
        var position = 0
        let resumed = ring.end - EventRing.capacity / 2
        let first = ring.read(from: &position, upTo: 1)
        #expect(first.hasGap && numbers(first) == [resumed])
        add(ring.end..<ring.end + 100, to: &ring)
        let rest = ring.read(from: &position, upTo: .max)
        #expect(!rest.hasGap && numbers(rest) == Array(resumed + 1..<ring.end))
    }
}
