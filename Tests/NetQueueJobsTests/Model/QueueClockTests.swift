import FoundationEssentials
import NetQueueJobs
import NetQueueTesting
import Testing

@Suite struct QueueClockTests {
    let time = ManualClock()
    let start = QueueTime(microseconds: 1_000_000_000)

    private func elapsed(after change: () -> Void) -> Duration {
        let anchor = QueueClock(time, startingAt: start).anchor
        change()
        return QueueClock(time, resuming: anchor).now - start
    }

    @Test(arguments: [-86400.0, 1e9]) func withinOneBootTheWallClockDoesNotMatter(step: Double) {
        let elapsed = elapsed {
            time.setWallClock(to: time.now + step)
            time.advance(by: .seconds(5))
        }
        #expect(elapsed == .seconds(5))
    }

    @Test func afterARebootTheWallClockSaysHowLongItWas() {
        #expect(elapsed { time.reboot(after: .seconds(600)) } == .seconds(600))
    }

    @Test func aClockThatWentBackOverARebootLengthensNoWait() {
        #expect(elapsed { time.reboot(after: .seconds(-86400)) } == .seconds(1))
    }

    @Test func aClockThatWasNotSetExpiresNothing() {
        time.setWallClock(to: Date(timeIntervalSince1970: 100))
        #expect(elapsed { time.reboot(after: .seconds(1_800_000_000)) } == .seconds(1))
    }
}
