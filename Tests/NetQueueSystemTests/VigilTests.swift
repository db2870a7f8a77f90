import NetQueueSystem
import Testing

@Suite struct VigilTests {
    /// For waits of these lengths in microseconds, whether each began by polling.
    private func polls(in waits: [Int], losingProcessorIn lost: Int? = nil) -> [Bool] {
        var (vigil, now) = (Vigil(), Duration.seconds(1))
        return waits.enumerated().map { index, length in
            let start = now
            let polls = vigil.keepsPolling(since: start, at: now)
            now += .microseconds(length)
            if index == lost { #expect(vigil.keepsPolling(since: start, at: now) == false) }
            vigil.didWait(from: start, to: now)
            return polls
        }
    }

    @Test func onlyTheTwoWaitsAfterABriefOnePoll() {
        #expect(polls(in: [500, 500, 20, 500, 500, 500]) == [false, false, false, true, true, false])
    }

    @Test func aRivalForTheProcessorStopsThePollingForAWhile() {
        let waits = [20, 3000, 20, 20, 300_000, 20, 20]
        #expect(polls(in: waits, losingProcessorIn: 1) == [false, true, false, false, false, false, true])
    }
}
