import NetQueueSystem
import Testing

@Suite struct BusyPollPolicyTests {
    /// For waits of these lengths in microseconds, whether each began by polling.
    private func polls(in waits: [Int], preemptedIn preempted: Int? = nil) -> [Bool] {
        var policy = BusyPollPolicy()
        var now = Duration.seconds(1)
        return waits.enumerated().map { index, length in
            let start = now
            let polls = policy.keepsPolling(since: start, at: now)
            now += .microseconds(length)
            if index == preempted { #expect(policy.keepsPolling(since: start, at: now) == false) }
            policy.didWait(from: start, to: now)
            return polls
        }
    }

    @Test func onlyTheTwoWaitsAfterAShortOnePoll() {
        #expect(polls(in: [500, 500, 20, 500, 500, 500]) == [false, false, false, true, true, false])
    }

    @Test func preemptionPausesThePolling() {
        let waits = [20, 3000, 20, 20, 300_000, 20, 20]
        #expect(polls(in: waits, preemptedIn: 1) == [false, true, false, false, false, false, true])
    }
}
