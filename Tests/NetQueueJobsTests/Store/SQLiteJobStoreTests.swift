import FoundationEssentials
import JobStoreSuite
import NetQueueCore
import NetQueueSystem
import NetQueueTesting
import TestSupport
import Testing

@testable import NetQueueJobs

@Suite struct SQLiteJobStoreTests {
    let folder: TemporaryFolder

    init() throws { folder = try TemporaryFolder() }

    @Test func aSecondOwnerIsTurnedAway() throws {
        let store = try SQLiteJobStore(folder: folder.path)
        #expect(throws: StoreInUse.self) { try SQLiteJobStore(folder: folder.path) }
        try store.close()
        try SQLiteJobStore(folder: folder.path).close()
    }

    @Test func aNewerFormatIsRefusedUnchanged() throws {
        try SQLiteJobStore(folder: folder.path).close()
        try SQLiteConnection(path: folder["jobs.db"]).execute("PRAGMA user_version = 99")
        let before = try Files.read(folder["jobs.db"])
        #expect(throws: NewerFormatError.self) { try SQLiteJobStore(folder: folder.path) }
        #expect(try Files.read(folder["jobs.db"]) == before)
    }

    @Test func onlyAStopWithoutClosingCountsAsACrash() throws {
        try SQLiteJobStore(folder: folder.path).close()
        #expect(try SQLiteJobStore(folder: folder.path).traits.recoveredAt == nil)
        #expect(try SQLiteJobStore(folder: folder.path).traits.recoveredAt != nil)
    }

    @Test(arguments: [
        JobQuery.sequence(1), .key("k", keyspace: 1), .lane("l"), .tag("t", keyspace: 1), .dependents(of: 1, after: 0),
        .label("l"), .unfinished(in: 1), .marked(.backingOff, after: 0), .timer(.expires), .awaitingStart,
    ])
    func noQueryScansOrSorts(_ query: JobQuery) throws {
        let database = try SQLiteConnection(path: SQLiteConnection.inMemory)
        try database.migrate(JobSchema.migrations)
        let sql = try JobSchema.select(query, in: database).sql
        let plan = try database.statement("EXPLAIN QUERY PLAN " + sql).all { $0.string(3) }
        #expect(plan.count == 1 && plan[0].hasPrefix("SEARCH jobs USING"), "\(plan)")
    }

    /// Scenario G8.
    @Test func aClaimDoesNotWalkThePrioritiesThatAreNotDue() throws {
        let store = try SQLiteJobStore.inMemory()
        func costOfAClaim(afterDelaying priorities: Range<Int>) throws -> Int {
            try store.transaction {
                for priority in priorities {
                    _ = try store.insert {
                        $0.options.priority = priority
                        $0.due = store.now + .seconds(3600)
                    }
                }
            }
            let job = try store.add()
            let before = try store.database.instructionCount
            #expect(try store.claimIDs(8) == [job.id])
            return try store.database.instructionCount - before
        }
        let few = try costOfAClaim(afterDelaying: 1..<50)
        #expect(try costOfAClaim(afterDelaying: 50..<1000) < 2 * few)
    }

    @Test func bodiesThatNoJobOwnsAreRemovedAfterARestart() async throws {
        let first = try await QueueHarness { [folder] in try SQLiteJobStore(folder: folder.path) }
        let id = try await first.send("/a", body: String(repeating: "x", count: 100_000))
        let kept = try await first.queue.job(id).spooledNames
        try await first.queue.stop(grace: .zero)
        try Files.replace(folder["bodies/orphan"], with: Data([1]))

        let second = try await QueueHarness { [folder] in try SQLiteJobStore(folder: folder.path) }
        try await eventually { try Files.names(in: folder["bodies"]) == kept }
        try await second.resume()
        #expect(try await second.outcome(of: id) == "delivered")
        try await eventually { try Files.names(in: folder["bodies"]).isEmpty }
        try await second.queue.stop(grace: .zero)
    }
}
