import FoundationEssentials
import JobStoreSuite
import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueuePostgres

/// Races between two daemons, each staged step by step.
@Suite(.serialized) struct SharingTests {
    private let url: String
    private let partition = Partition(base: .origin(Origin(isSecure: true, host: "shop.example")))

    init() throws { url = try ThrowawayServer.makeDatabase() }

    @Test func aDaemonThatLostItsLeaseCannotRecordAnOutcome() throws {
        let stale = try PostgresJobStore.open(url)
        let other = try PostgresJobStore.open(url)
        let job = try add(to: stale)
        #expect(try claim(from: stale) == [job.id])
        #expect(try claim(from: other) == [])
        #expect(try releaseAbandoned(in: other) == [])

        try stale.heartbeat.leave(using: stale.client)
        #expect(try releaseAbandoned(in: other) == [job.id])
        #expect(try claim(from: other) == [job.id])

        var answers: [Bool] = []
        try stale.transaction { answers.append(try stale.release(job.id)) }
        #expect(answers.last == false)
        #expect(try other.holds(job.id))
    }

    @Test func aChangeThatLosesARaceIsRunAgainOnTheNewJob() throws {
        let first = try PostgresJobStore.open(url)
        let second = try PostgresJobStore.open(url)
        let id = try add(to: first).id
        func countAttempt(in store: PostgresJobStore, meanwhile: () throws -> Void = {}) throws {
            try store.transaction {
                let old = try #require(try store.jobs(.sequence(id.sequence), limit: 1).first)
                try meanwhile()
                var job = old
                job.attempts += 1
                try store.replace(old, with: job)
            }
        }
        var runs = 0
        try countAttempt(in: first) {
            runs += 1
            if runs == 1 { try countAttempt(in: second) }
        }
        #expect(runs == 2)
        #expect(try second.jobs(.sequence(id.sequence), limit: 1).map(\.attempts) == [2])
        #expect(try second.jobCounts().kept.count == 1)
    }

    @Test func aParentThatEndsSeesAChildThatCameDuringItsAttempt() throws {
        let first = try PostgresJobStore.open(url)
        let second = try PostgresJobStore.open(url)
        let parent = try add(to: first)
        #expect(try claim(from: first) == [parent.id])
        let child = try add(to: second) {
            $0.options.after = parent.id
            $0.waits = .parent
        }
        var seen: [JobID] = []
        try first.transaction {
            #expect(try first.release(parent.id))
            seen = try first.jobs(.dependents(of: parent.id.sequence, after: 0), limit: 9).map(\.id)
        }
        #expect(seen == [child.id])
    }

    @Test func aClaimWhoseAnswerWasLostIsGivenBack() throws {
        let store = try PostgresJobStore.open(url)
        let job = try add(to: store)
        #expect(try claim(from: store) == [job.id])
        store.claims = [:]
        #expect(try releaseAbandoned(in: store) == [job.id])
        #expect(try claim(from: store) == [job.id])
    }

    @Test func aDamagedRecordKeepsItsLaneAndItsCount() throws {
        let store = try PostgresJobStore.open(url)
        _ = try add(to: store) { $0.options.lane = "till" }
        try store.client.run("UPDATE jobs SET record = set_byte(record, 5, get_byte(record, 5) # 1)")
        let damaged = try #require(try store.jobs(.lane("till"), limit: 1).first)
        #expect(damaged.isDamaged)
        try store.transaction { try store.replace(damaged, with: nil) }
        #expect(try store.jobCounts().buckets.isEmpty)
        _ = try store.compact()
        #expect(try store.client.run("SELECT FROM tallies").isEmpty)
    }

    @Test func pausesAreSharedWithADaemonOfTheFirstRelease() async throws {
        let harness = try await QueueHarness { [url] in try PostgresJobStore.open(url) }
        let old = try PostgresJobStore.open(url)
        let shop = Destination(origin: Origin(isSecure: true, host: "shop.example"))
        try await harness.resume()
        _ = try await harness.queue.set(paused: true, shop)
        var reader = try RecordReader(checked: #require(try old.metadata("restraints")), version: 1)
        let pausesAll = try reader.bool()
        let pauses = try reader.list { "\(try $0.string()) \(try $0.optionalString() ?? "-") \(try $0.int())" }
        #expect(!pausesAll && pauses == ["https://shop.example - 1"])

        let id = try await harness.send("/a")
        var resumed = RecordWriter(version: 1)
        for emptyField in [0, 0, 0] { resumed.write(emptyField) }
        try old.transaction { old.setMetadata(resumed.checkedData, for: "restraints") }
        #expect(try await harness.outcome(of: id) == "delivered")
        try await harness.queue.stop(grace: .zero)
    }

    @Test func oneKeyGivesOneJobAcrossDaemons() async throws {
        let harnesses = try await [
            QueueHarness { [url] in try PostgresJobStore.open(url) },
            QueueHarness { [url] in try PostgresJobStore.open(url) },
        ]
        let ids = try await withThrowingTaskGroup { group in
            for index in 0..<200 {
                group.addTask { try await harnesses[index % 2].send("/a") { $0.key = "k\(index / 2)" } }
            }
            return try await group.reduce(into: Set<JobID>()) { $0.insert($1) }
        }
        #expect(ids.count == 100)
        #expect(try await harnesses[0].queue.unfinishedCount() == 100)
        for harness in harnesses { try await harness.queue.stop(grace: .zero) }
    }

    @Test func aDaemonThatFreezesInATransactionLosesItAndItsLocks() throws {
        let frozen = try PostgresJobStore.open(url)
        let other = try PostgresJobStore.open(url)
        #expect(throws: StoreUnavailable.self) {
            try frozen.transaction {
                _ = try frozen.jobs(.lane("till"), limit: 1)
                try other.transaction {
                    _ = try other.jobs(.lane("till"), limit: 1)
                    other.setMetadata(Data([1]), for: "winner")
                }
                frozen.setMetadata(Data([2]), for: "winner")
            }
        }
        #expect(try other.metadata("winner") == Data([1]))
    }

    @Test func aConnectionThatEndedWhileIdleCostsNoJob() throws {
        let store = try PostgresJobStore.open(url)
        let other = try PostgresJobStore.open(url)
        let process = try #require(try store.client.run("SELECT pg_backend_pid()").first?.int(0))
        try other.client.run("SELECT pg_terminate_backend(\(process)::int, 10000)")
        let job = try add(to: store)
        #expect(try claim(from: other) == [job.id])
    }

    @Test func aNewerFormatIsRefused() throws {
        try PostgresJobStore.open(url).client.run("UPDATE format SET version = 99")
        #expect(throws: NewerFormatError.self) { try PostgresJobStore.open(url) }
    }

    @Test func aJobThatANewerDaemonWroteIsNotTakenForDamaged() throws {
        let store = try PostgresJobStore.open(url)
        let job = try add(to: store)
        try store.client.run("UPDATE jobs SET record = \(RecordWriter(version: 50).checkedData)")
        #expect(throws: StoreUnavailable.self) { try store.jobs(.sequence(job.id.sequence), limit: 1) }
        #expect(throws: StoreUnavailable.self) { try claim(from: store) }
    }

    @Test(arguments: ["hunter2%zz", "a@hunter2", "a/hunter2", "hunter2"])
    func noErrorShowsThePassword(_ password: String) throws {
        let place = try #require(url.cut(at: "@")?.after)
        let error = #expect(throws: (any Error).self) {
            try PostgresJobStore.open("postgresql://netqueue:\(password)@\(place)")
        }
        #expect(!"\(error.map { "\($0)" } ?? "hunter2")".contains("hunter2"))
    }

    private func add(to store: PostgresJobStore, _ edit: (inout QueuedJob) -> Void = { _ in }) throws -> QueuedJob {
        var job = QueuedJob(
            id: JobID(sequence: try store.nextSequence(), nonce: 1), partition: partition, method: .post, path: "/",
            options: JobOptions(), createdAt: Date(), body: StoredBody(inline: Data()), size: 100,
            due: store.traits.clock.now - .seconds(1))
        edit(&job)
        try store.transaction { try store.replace(nil, with: job) }
        return job
    }

    private func releaseAbandoned(in store: PostgresJobStore) throws -> [JobID] {
        var ids: [JobID] = []
        try store.transaction { ids = try store.releaseAbandoned(limit: 9).map(\.id) }
        return ids
    }

    private func claim(from store: PostgresJobStore) throws -> [JobID] {
        try store.claim(ClaimRequest(partitions: [partition.id], limit: 9)).jobs.map(\.job.id)
    }
}
