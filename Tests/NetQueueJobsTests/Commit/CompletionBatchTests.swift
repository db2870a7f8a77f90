import Testing

@testable import NetQueueJobs

@Suite struct CompletionBatchTests {
    private let start = QueueTime(microseconds: 0)

    @Test func aBatchIsDueWhenItIsFull() {
        var batch = CompletionBatch()
        let first = batch.add(wanting: 2, at: start)
        #expect(batch.closeIfDue(expectingMore: true, at: start) == false)
        let second = batch.add(wanting: 8, at: start)
        #expect(batch.closeIfDue(expectingMore: true, at: start) == true)

        let next = batch.add(wanting: 2, at: start)
        batch.remove(from: first)
        #expect(batch.isCommitting)
        batch.remove(from: second)
        #expect(!batch.isCommitting && next != first && batch.deadline != nil)
    }

    @Test(arguments: [(true, 9, false), (true, 10, true), (false, 0, true)])
    func anOutcomeWaitsOnlyBrieflyAndOnlyIfMoreMayCome(expectingMore: Bool, milliseconds: Int, ends: Bool) {
        var batch = CompletionBatch()
        _ = batch.add(wanting: 8, at: start)
        _ = batch.add(wanting: 8, at: start + .milliseconds(milliseconds))
        #expect(batch.closeIfDue(expectingMore: expectingMore, at: start + .milliseconds(milliseconds)) == ends)
    }

    @Test func anOutcomeThatAnotherCommitTookAlongIsNotWaitedFor() {
        var batch = CompletionBatch()
        batch.remove(from: batch.add(wanting: 8, at: start))
        #expect(batch.deadline == nil && !batch.isCommitting)
        #expect(batch.closeIfDue(expectingMore: false, at: start) == false)
    }
}
