import Testing

@testable import NetQueueJobs

@Suite struct GatheringTests {
    private let start = QueueTime(microseconds: 0)

    @Test func aRoundEndsWhenItIsComplete() {
        var gathering = Gathering()
        let first = gathering.join(company: 2, at: start)
        #expect(gathering.close(expectingMore: true, at: start) == false)
        let second = gathering.join(company: 8, at: start)
        #expect(gathering.close(expectingMore: true, at: start) == true)

        let next = gathering.join(company: 2, at: start)
        gathering.leave(round: first)
        #expect(gathering.isCommitting)
        gathering.leave(round: second)
        #expect(!gathering.isCommitting && next != first && gathering.deadline != nil)
    }

    @Test(arguments: [(true, 9, false), (true, 10, true), (false, 0, true)])
    func anOutcomeWaitsOnlyBrieflyAndOnlyIfMoreMayCome(expectingMore: Bool, milliseconds: Int, ends: Bool) {
        var gathering = Gathering()
        _ = gathering.join(company: 8, at: start)
        _ = gathering.join(company: 8, at: start + .milliseconds(milliseconds))
        #expect(gathering.close(expectingMore: expectingMore, at: start + .milliseconds(milliseconds)) == ends)
    }

    @Test func anOutcomeThatAnotherCommitTookAlongIsNotWaitedFor() {
        var gathering = Gathering()
        gathering.leave(round: gathering.join(company: 8, at: start))
        #expect(gathering.deadline == nil && !gathering.isCommitting)
        #expect(gathering.close(expectingMore: false, at: start) == false)
    }
}
