import NetQueueJobs
import NetQueueWire
import Testing

@testable import NetQueueCommand

private func watching(_ jobs: [JobView], next: String? = nil) -> WatchState {
    var state = WatchState(status: sampleStatus())
    var page = JobPage(jobs: jobs)
    page.next = next
    state.update(jobs: page, for: state.listing)
    return state
}

@Suite struct WatchTests {
    @Test func anUnknownSequenceActsAsNoKey() {
        #expect(
            KeyPress.keys(in: Array("\u{1B}[A\u{1B}OP\u{1B}[?1;2cq\u{1B}".utf8)) == [.up, .character("q"), .escape])
    }

    @Test func theSelectionFollowsItsJob() {
        var state = watching((1...3).map { sampleJob($0) })
        _ = state.press(.down)
        state.update(jobs: JobPage(jobs: [sampleJob(2, .held), sampleJob(3)]), for: state.listing)
        #expect(state.press(.character("h")) == .perform(.release, sampleJob(2).id))
    }

    @Test func aYesCancelsTheJobThatWasAskedAbout() {
        var state = watching([sampleJob(1), sampleJob(2)])
        #expect([state.press(.character("c")), state.press(.character("n"))] == [.none, .none])
        _ = state.press(.character("c"))
        state.update(jobs: JobPage(jobs: [sampleJob(2)]), for: state.listing)
        #expect(state.press(.character("y")) == .perform(.cancel, sampleJob(1).id))
    }

    @Test func movingPastEitherEndTurnsThePage() {
        let first = JobPage(jobs: [sampleJob(1), sampleJob(2)])
        var state = watching(first.jobs, next: "more")
        #expect([state.press(.down), state.press(.down)] == [.none, .refresh])
        #expect(state.listing.cursors == ["more"])
        state.update(jobs: first, for: WatchState.Listing())
        #expect(state.jobs.isEmpty, "a late reply for the old page is ignored")
        state.update(jobs: JobPage(jobs: [sampleJob(3)]), for: state.listing)
        _ = state.press(.up)
        _ = state.press(.up)
        state.update(jobs: first, for: state.listing)
        #expect(state.selected?.id == sampleJob(2).id)
    }

    @Test func throughputSurvivesARestart() {
        var trend = Trend()
        var status = sampleStatus()
        for (second, delivered) in [(0, 100), (2, 120), (3, 4)] {
            if delivered < status.totals.delivered { status.startedAt = now }
            status.totals.delivered = delivered
            trend.add(status, at: .seconds(second))
        }
        #expect(trend.throughput == [0, 10, 4])
        #expect(Trend.sparkline(trend.throughput, width: 5).text == "··▁█▄")
    }

    @Test(arguments: [(80, 24), (200, 50), (150, 5), (20, 8), (1, 1)])
    func everyPageFillsTheScreenExactly(columns: Int, rows: Int) {
        var state = watching((1...60).map { sampleJob($0, text: "東京" + hostile) })
        for key in [KeyPress.end, .enter, .end, .character("s"), .tab] {
            _ = state.press(key)
            let lines = WatchFrame(state: state, columns: columns, rows: rows).lines
            #expect(lines.count == rows && lines.allSatisfy { $0.width <= columns })
        }
    }
}
