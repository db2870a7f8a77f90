import FoundationEssentials
import JobStoreSuite
import NetQueueCore
import TestSupport
import Testing

@testable import NetQueueJobs

/// Backlogs with more jobs than one transaction looks at.
@Suite struct DropTests {
    /// A paused queue that is full with `count` jobs of 100 bytes each.
    private func fullQueue(of count: Int, _ edit: @escaping @Sendable (Int, inout QueuedJob) -> Void) async throws
        -> QueueHarness
    {
        try await QueueHarness {
            let store = try SQLiteJobStore.inMemory()
            try store.transaction {
                for number in 1...count {
                    _ = try store.insert { job in
                        job.due = store.now + .seconds(3600)
                        edit(number, &job)
                    }
                }
            }
            return store
        } _: {
            $0.delivery.whenFull = .dropOldest
            $0.delivery.maxBacklog = count * 100
        }
    }

    private func droppedSequences(in queue: JobQueue) async throws -> [Int] {
        try await queue.jobs(.marked(.dropped, after: 0), limit: 5000).map(\.id.sequence)
    }

    @Test func aLargeJobIsAcceptedAndTheSweeperDropsTheRest() async throws {
        let harness = try await fullQueue(of: 1500) { _, _ in }
        let large = try await harness.queue.job(harness.send("/", body: String(repeating: "x", count: 120_000)))
        try await eventually { try await harness.queue.totals().kept.size <= 150_000 }
        #expect(try await droppedSequences(in: harness.queue) == Array(1...((large.size + 99) / 100)))
        try await harness.queue.stop(grace: .zero)
    }

    @Test(arguments: [true, false]) func theSearchGetsPastManyJobsThatMustStay(areStrict: Bool) async throws {
        let harness = try await fullQueue(of: 1300) { number, job in
            guard number <= 1200 else { return }
            if areStrict { job.options.isStrict = true } else { job.options.priority = 1 }
        }
        for _ in 0..<5 { try await harness.send("/") }
        try await eventually { try await harness.queue.totals().kept.size <= 130_000 }
        let dropped = try await droppedSequences(in: harness.queue)
        #expect(dropped.count > 10 && dropped == Array(1201..<(1201 + dropped.count)))
        try await harness.queue.stop(grace: .zero)
    }

    @Test func onlyTheLatestRecordsOfDroppedJobsAreKept() throws {
        let store = try SQLiteJobStore.inMemory()
        let machine = JobStateMachine(store: store)
        try store.transaction {
            for _ in 0..<10_003 { _ = try store.insert { $0.end(as: .cancelled, .dropped, at: store.now) } }
            #expect(try !machine.continueDrops())
        }
        #expect(try store.jobCounts().dropped == 10_000)
        #expect(try store.ids(.marked(.dropped, after: 0), limit: 1).map(\.sequence) == [4])
    }
}
