import NetQueueCore
import NetQueueTesting
import Testing

@Suite struct NetworkLinkTests {
    private let time = ManualClock()
    private let link: NetworkLink

    init() {
        link = NetworkLink(time: time)
        link.update { $0.settings.budget = .init(size: 1000, period: .seconds(600)) }
    }

    @Test func onlyMeteredBytesCount() {
        link.count(sent: 5000)
        link.update { $0.detection = .guessYes }
        link.count(sent: 600, received: 399)
        #expect(link.condition == .metered)
        link.count(received: 1)
        #expect(link.condition == .overBudget)
        link.update { $0.saved.mode = .unmetered }
        #expect(link.condition == .unmetered && link.refreshed().saved.usage.total == 1000)
    }

    @Test func bytesLeaveTheCountOnePeriodAfterTheyMoved() {
        link.update { $0.saved.mode = .metered }
        let start = time.uptime
        for size in [100, 300, 800] {
            link.count(sent: size)
            time.advance(by: .seconds(100))
        }
        #expect(link.refreshed().budgetReturnsAt == start + .seconds(700))
        time.advance(by: .seconds(399))
        #expect(link.refreshed().condition == .overBudget)
        time.advance(by: .seconds(1))
        #expect(link.refreshed().saved.usage.total == 800 && link.condition == .metered)
    }

    @Test func anUploadWaitsUntilTheBudgetHasRoomForAllOfIt() {
        link.update { $0.saved.mode = .metered }
        link.count(sent: 300)
        time.advance(by: .seconds(100))
        #expect(link.setAside(500))
        #expect(!link.setAside(201))
        #expect([200, 700, 701, 1001].map(link.wait(forRoomFor:)) == [nil, .seconds(10), .seconds(500), .longest])
        link.giveBack(500)
        time.advance(by: .seconds(500))
        #expect(link.setAside(1000))
    }

    @Test func theCountTakesBoundedMemory() {
        link.update { $0.saved.mode = .metered }
        for _ in 0..<2000 {
            link.count(sent: 1)
            time.advance(by: .seconds(1))
        }
        let usage = link.refreshed().saved.usage
        #expect(usage.intervals.count <= 61 && (599...610).contains(usage.total))
    }

    @Test func transfersShareTheBandwidthAndIdleTimeIsNotSavedUp() {
        #expect(link.reserve(1 << 30) == nil)
        link.update { $0.settings.bandwidth = 1000 }
        time.advance(by: .seconds(3600))
        let waits = [50, 950, 1000].map { link.reserve($0).map { ($0 - time.uptime).seconds.rounded(.up) } }
        #expect(waits == [nil, 1, 2])
    }
}
