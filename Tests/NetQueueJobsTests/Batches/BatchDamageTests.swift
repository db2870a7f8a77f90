import FoundationEssentials
import NetQueueCore
import Testing

@testable import NetQueueJobs

/// A member waits for nothing but its leader, so it must be freed when that, or its stored outcome, is lost.
@Suite struct BatchDamageTests {
    private let machine: JobStateMachine
    private var ids: [JobID] = []

    /// Makes a batch of five jobs, whose leader is claimed.
    init() throws {
        let machine = JobStateMachine(store: try SQLiteJobStore.inMemory())
        self.machine = machine
        machine.batchPageSize = 2
        let partition = Partition(base: .upstream("a"))
        let jobs = (1...5).map { sequence in
            var options = JobOptions()
            options.key = String(sequence)
            return QueuedJob(
                id: JobID(sequence: sequence), partition: partition, method: .post, path: "/", options: options,
                createdAt: Date(), body: StoredBody(inline: Data([1])), size: 1, due: machine.now)
        }
        ids = jobs.map(\.id)
        try commit { for job in jobs { try machine.store.replace(nil, with: job) } }
        _ = try machine.store.claim(ClaimRequest(partitions: [partition.id], limit: 1))
        let entries = jobs.map { BatchEntry(id: $0.id, key: $0.key, piece: Data([1])) }
        try commit {
            _ = try machine.openBatch(ledBy: jobs[0])
            _ = try machine.add(entries[...], toBatchOf: jobs[0].id)
            _ = try machine.seal(EncodedBatch(entries, BatchEncoding(format: .bytes)), ledBy: jobs[0].id, next: nil)
        }
        #expect(try ids.map { try machine.job($0).batchLeader } == Array(repeating: jobs[0].id, count: 5))
    }

    private func commit(_ change: () throws -> Void) throws {
        try machine.store.transaction {
            machine.beginTransaction()
            try change()
        }
    }

    private func settle() throws {
        while try machine.hasUnsettledBatches() { try commit { _ = try machine.resumeSettling() } }
    }

    @Test func theMembersOfADamagedLeaderGoOn() throws {
        try commit {
            _ = try machine.store.release(ids[0])
            let leader = try machine.job(ids[0])
            let stub = QueuedJob(
                damaged: leader.id, partition: leader.partition, state: .waiting, size: 1, at: machine.now)
            try machine.store.replace(leader, with: stub)
            try machine.save(stub) { $0.failAsDamaged(at: machine.now) }
        }
        try settle()
        #expect(try ids.map { try machine.job($0).isRunnable } == [false, true, true, true, true])
    }

    @Test(arguments: [false, true]) func theMembersOfABatchWhoseOutcomeIsDamagedAreNotLost(isOnlyTheList: Bool) throws {
        try commit { try machine.finish(ids[0], AttemptReport(verdict: .delivered)) }
        #expect(try ids.map { try machine.job($0).state } == [.delivered, .delivered, .waiting, .waiting, .waiting])
        let name = isOnlyTheList ? "batches" : "batch-outcome-\(ids[0])"
        try commit { try machine.store.setMetadata(Data(repeating: 1, count: 40), for: name) }
        try settle()
        let rest = try ids[2...].map(machine.job)
        #expect(rest.allSatisfy { isOnlyTheList ? $0.state == .delivered : $0.isRunnable })
    }
}
