import FoundationEssentials
import Glibc
import JobStoreSuite
import NetQueueSystem
import NetQueueTesting
import TestSupport
import Testing

@testable import NetQueueJobs

/// The two stores that have a log, on a disk that fails. Dropping a store without closing it is a crash.
@Suite struct LoggedStoreTests {
    enum Backend: CaseIterable {
        case sqlite, file
    }

    let folder: TemporaryFolder
    let disk = FaultyDisk()
    let clock = ManualClock()

    init() throws { folder = try TemporaryFolder() }

    private func openSQLite() throws -> SQLiteJobStore {
        try SQLiteJobStore(folder: folder.path, time: clock, logFile: disk.open)
    }

    private func open(_ backend: Backend) throws -> any JobStore {
        backend == .sqlite ? try openSQLite() : try FileJobStore(folder: folder.path, time: clock, logFile: disk.open)
    }

    @discardableResult
    private func add(_ path: String, size: Int = 10, to store: any JobStore) throws -> QueuedJob {
        var added: [QueuedJob] = []
        try store.transaction { added = [try insert(path, size: size, into: store)] }
        return added[0]
    }

    private func insert(_ path: String, size: Int, into store: any JobStore) throws -> QueuedJob {
        let job = try store.insert { $0.path = path }
        try store.setPayload(Payload(headers: [:], inlineBody: Data(repeating: 1, count: size)), .request, of: job.id)
        return job
    }

    /// Commits more than the log holds, so that the next commit checkpoints first.
    private func fillLog(of store: any JobStore) throws -> [String] {
        let paths = (0..<80).map { "/large/\($0)" }
        try store.transaction { for path in paths { _ = try insert(path, size: 64 << 10, into: store) } }
        return paths
    }

    /// The paths of the jobs, after checking that each has its request and is counted, and that no loss is reported.
    private func paths(in store: any JobStore) throws -> [String] {
        let jobs = try store.page(after: 0, states: [], limit: 1000).jobs
        #expect(try jobs.allSatisfy { try store.payload(.request, of: $0.id) != nil })
        #expect(try store.jobCounts().kept.count == jobs.count && store.traits.loss == nil)
        return jobs.map(\.path)
    }

    /// Scenario R1.
    @Test(arguments: Backend.allCases) func jobsThatWereRefusedForAFailedSyncStayAway(on backend: Backend) throws {
        do {
            let store = try open(backend)
            try add("/before", to: store)
            for size in [20000, 10] {
                disk.failingSyncs = 1
                #expect(throws: SystemError.self) { try add("/refused", size: size, to: store) }
            }
            try add("/after", to: store)
            #expect(try paths(in: store) == ["/before", "/after"])
        }
        #expect(try paths(in: open(backend)) == ["/before", "/after"])
    }

    @Test(arguments: Backend.allCases) func aBatchLargerThanTheLogSurvivesACrash(on backend: Backend) throws {
        let large = try fillLog(of: open(backend))
        try add("/next", to: open(backend))
        #expect(try paths(in: open(backend)) == large + ["/next"])
        #expect(try File(folder["log"]).size() < 5 << 20)
    }

    @Test(arguments: Backend.allCases) func aLogThatCannotGrowIsReused(on backend: Backend) throws {
        disk.sizeLimit = 24 * 4096
        var accepted: [String] = []
        do {
            let store = try open(backend)
            for number in 0..<40 where (try? add("/\(number)", to: store)) != nil { accepted.append("/\(number)") }
        }
        #expect((30..<40).contains(accepted.count))
        disk.sizeLimit = .max
        #expect(try paths(in: open(backend)) == accepted)
    }

    /// As after a crash between a checkpoint and the start of the next lap.
    @Test(arguments: Backend.allCases) func replayingACheckpointedLapChangesNothing(on backend: Backend) throws {
        let first = try open(backend)
        let earlier = try add("/earlier", to: first)
        try first.close()
        let store = try open(backend)
        let kept = try add("/first version", to: store)
        try store.change(kept) { $0.path = "/kept" }
        for job in [earlier, try add("/removed", to: store)] {
            try store.transaction { try store.replace(job, with: nil) }
        }
        let log = try #require(try Files.read(folder["log"]))
        try store.close()
        try Files.replace(folder["log"], with: log)
        #expect(try paths(in: open(backend)) == ["/kept"])
    }

    @Test(arguments: Backend.allCases) func aCleanStopLeavesNoBodyInTheLog(on backend: Backend) throws {
        let store = try open(backend)
        try add("/private", to: store)
        #expect(try Files.read(folder["log"])?.contains(Data("/private".utf8)) == true)
        try store.close()
        #expect(try Files.read(folder["log"])?.contains(Data("/private".utf8)) == false)
    }

    @Test(arguments: [0.1, 0.9]) func aFlippedByteHidesNoMetadataFileFromAListing(place: Double) throws {
        let store = try open(.file)
        try store.transaction { try store.setMetadata(Data([1]), for: "pause a") }
        try store.close()
        let path = folder["notes/\(Digest(of: Data("pause a".utf8)))"]
        var contents = try #require(try Files.read(path))
        contents[Int(Double(contents.count) * place)] ^= 1
        try Files.replace(path, with: contents, synced: false)
        #expect(try open(.file).metadata(withPrefix: "pause ") == ["pause a": Data([1])])
    }

    @Test func aCommitWritesNothingButTheLog() throws {
        let store = try openSQLite()
        let before = try ["jobs.db", "jobs.db-wal"].map { try Files.read(folder[$0]) }
        for number in 0..<50 { try add("/\(number)", size: 1024, to: store) }
        #expect(try ["jobs.db", "jobs.db-wal"].map { try Files.read(folder[$0]) } == before)
    }

    @Test(arguments: [true, false]) func aDamagedOrMissingWALLosesNothing(isMissing: Bool) throws {
        var added: [String] = []
        do {
            let store = try openSQLite()
            for _ in 0..<2 { added += try fillLog(of: store) }
            try add("/last", to: store)
        }
        var wal = try #require(try Files.read(folder["jobs.db-wal"]))
        try #require(wal.count > 1 << 20)
        wal[wal.count / 2] ^= 1
        try Files.replace(folder["jobs.db-wal"], with: wal, synced: false)
        if isMissing { try Files.remove(folder["jobs.db-wal"]) }
        #expect(try paths(in: openSQLite()) == added + ["/last"])
    }

    @Test func whatSQLiteRollsBackByItselfIsReplayed() throws {
        let store = try openSQLite()
        let claimed = try add("/claimed", to: store)
        #expect(try store.claimIDs(1) == [claimed.id])
        // A statement that finds the database full takes the whole transaction with it.
        try store.database.execute("PRAGMA max_page_count = 1")
        #expect { try add("/refused", size: 60000, to: store) } throws: { $0.meansDiskFull }
        try store.database.execute("PRAGMA max_page_count = 100000")
        try add("/after", to: store)
        try store.database.rollBack()
        #expect(try paths(in: store) == ["/claimed", "/after"] && store.running() == [Partition.shop.id: 1])
    }

    @Test func aTransactionThatSQLiteRolledBackIsNeverLogged() throws {
        do {
            let store = try openSQLite()
            #expect(throws: SQLiteError.self) {
                try store.transaction {
                    _ = try insert("/refused", size: 10, into: store)
                    try store.database.rollBack()
                }
            }
            #expect(try paths(in: store) == [])
        }
        #expect(try paths(in: openSQLite()) == [])
    }

    @Test func aFailedCheckpointKeepsTheLogAndIsTriedAgain() throws {
        var added: [String] = []
        do {
            let store = try openSQLite()
            added = try fillLog(of: store)
            // The checkpoint's first write is to this table.
            try store.database.execute("DROP TABLE tallies")
            #expect(throws: SQLiteError.self) { try add("/refused", to: store) }
            #expect(try paths(in: store) == added)
            clock.advance(by: .seconds(1))
            try add("/after", to: store)
        }
        #expect(try paths(in: openSQLite()) == added + ["/after"])
    }

    @Test func damageThatCannotBeRebuiltStopsOnlyTheWorkThatMeetsIt() throws {
        let store = try openSQLite()
        let job = try add("/before", to: store)
        let page = try store.database.statement("SELECT rootpage FROM sqlite_schema WHERE name = 'responses'")
            .first { $0.int(0) }
        var contents = try #require(try Files.read(folder["jobs.db"]))
        contents[(try #require(page) - 1) * JobDatabase.pageSize] = 0xFF
        try File(folder["jobs.db"], flags: O_WRONLY).write(contents)
        // A folder in the place of the working copy makes the rebuild fail.
        try Files.createFolder(folder["jobs.db.copy/obstacle"])
        #expect(throws: SystemError.self) { try store.recover(from: SQLiteError.corrupt("", "a page is bad")) }

        let error = try #require(throws: SQLiteError.self) { try store.payload(.response, of: job.id) }
        #expect(try error.isCorrupt && !store.recover(from: error))
        try add("/after", to: store)
        #expect(try paths(in: store) == ["/before", "/after"])
    }

    @Test func aCrashedStoreOpensOnADiskThatTakesNoCommit() throws {
        try add("/before", to: openSQLite())
        do {
            disk.sizeLimit = 0
            let store = try openSQLite()
            #expect(try paths(in: store) == ["/before"] && store.traits.recoveredAt != nil)
            disk.sizeLimit = .max
            try add("/after", to: store)
            try store.close()
        }
        // After a clean stop, a run must first be recorded, or its crash would go unnoticed.
        disk.sizeLimit = 0
        #expect { try openSQLite() } throws: { $0.meansDiskFull }
        disk.sizeLimit = .max
        #expect(try paths(in: openSQLite()) == ["/before", "/after"])
    }

    @Test func afterAFailedCommitTheWALIsReusedFromItsTop() throws {
        do {
            // The first checkpoint of a run empties the WAL, and the second leaves its commit there.
            let store = try openSQLite()
            for _ in 0..<2 { _ = try fillLog(of: store) }
            try add("/last", to: store)
        }
        let header = try File(folder["jobs.db-wal"]).read(at: 0, count: 32)
        let store = try openSQLite()
        _ = try fillLog(of: store)
        try store.database.execute("DROP TABLE tallies")
        #expect(throws: SQLiteError.self) { try add("/refused", to: store) }
        clock.advance(by: .seconds(1))
        try add("/after", to: store)
        // SQLite changes the header when it starts the WAL again, and not when it appends.
        let newHeader = try File(folder["jobs.db-wal"]).read(at: 0, count: 32)
        #expect(newHeader.count == 32 && newHeader != header)
    }
}
