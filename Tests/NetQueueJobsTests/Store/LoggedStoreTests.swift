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

    @Test func aCommitLeavesTheDatabaseAloneAndJournalsOnlyItsOldPages() throws {
        let store = try openSQLite()
        let before = try #require(try Files.read(folder["jobs.db"]))
        for number in 0..<200 { try add("/\(number)", size: 1024, to: store) }
        #expect(try Files.read(folder["jobs.db"]) == before)
        #expect(try File(folder["jobs.db-journal"]).size() < before.count + 4096)
    }

    @Test func aCleanStopLeavesTheJournalEmpty() throws {
        let store = try openSQLite()
        try add("/private", to: store)
        try store.close()
        #expect(try File(folder["jobs.db-journal"]).size() == 0)
    }

    /// The journal is missing where no byte is flipped. A first byte that is not zero makes SQLite try to apply it.
    @Test(arguments: [nil, 0, 5000]) func aDamagedOrMissingJournalLosesNothing(flipped: Int?) throws {
        var added: [String] = []
        do {
            let store = try openSQLite()
            for _ in 0..<2 { added += try fillLog(of: store) }
            try add("/last", to: store)
        }
        var journal = try #require(try Files.read(folder["jobs.db-journal"]))
        try #require(journal.count > 5000)
        try Files.remove(folder["jobs.db-journal"])
        if let flipped {
            journal[flipped] ^= 0xD9
            try Files.replace(folder["jobs.db-journal"], with: journal, synced: false)
        }
        #expect(try paths(in: openSQLite()) == added + ["/last"])
    }

    private func contents(of names: [String] = ["jobs.db", "jobs.db-journal", "log"]) throws -> [String: Data] {
        try names.reduce(into: [:]) { $0[$1] = try Files.read(folder[$1]) }
    }

    /// Leaves the files as a crash in a checkpoint does: a hot journal, and a database with some of its new pages.
    private func crashInCheckpoint() throws -> [String] {
        let first = try openSQLite()
        try add("/checkpointed", to: first)
        try first.close()
        let before = try Files.read(folder["jobs.db"])
        let logged = (0..<20).map { "/\($0)" }
        let files: [String: Data]
        do {
            let store = try openSQLite()
            // SQLite spills pages from a small cache as it commits them, after syncing the journal.
            let database = try store.database
            database.rollBack()
            try database.execute("PRAGMA cache_size = 1; PRAGMA cache_spill = ON; PRAGMA cache_spill = 1")
            for path in logged { try add(path, size: 5000, to: store) }
            files = try contents()
        }
        try #require(files["jobs.db"] != before && files["jobs.db-journal"]?.first == 0xD9)
        for (name, data) in files { try Files.replace(folder[name], with: data, synced: false) }
        return ["/checkpointed"] + logged
    }

    @Test(arguments: [true, false]) func aCrashInACheckpointLosesNothing(tearsHeader: Bool) throws {
        let added = try crashInCheckpoint()
        if tearsHeader { try File(folder["jobs.db"], flags: O_WRONLY).write(Data(repeating: 7, count: 512)) }
        #expect(try paths(in: openSQLite()) == added)
    }

    @Test func aNewerStoreIsNotRolledBack() throws {
        _ = try crashInCheckpoint()
        var database = try #require(try Files.read(folder["jobs.db"]))
        database[63] = 50
        try Files.replace(folder["jobs.db"], with: database, synced: false)
        let before = try contents()
        #expect(throws: NewerFormatError.self) { try openSQLite() }
        #expect(try contents() == before)
    }

    /// As when damage is met after a failed checkpoint that SQLite could not roll back.
    @Test func aHotJournalIsAppliedToTheDamagedDatabaseAloneAndKeptWithIt() throws {
        let added = try crashInCheckpoint()
        let before = try contents()
        do {
            let owned = try QueueFolder(path: folder.path)
            let log = try RedoLog(in: folder.path, capacity: owned.logCapacity, openFile: disk.open)
            try DatabaseRecovery(folder: owned, log: log, time: clock).run(because: "a page is bad")
        }
        #expect(!Files.exists(folder["jobs.db-journal"]))
        let kept = try folder["damaged/" + #require(try Files.names(in: folder["damaged"]).first)]
        for (name, data) in before { #expect(try Files.read("\(kept)/\(name)") == data) }
        #expect(try openSQLite().page(after: 0, states: [], limit: 100).jobs.map(\.path) == added)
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

    @Test func aFailedCheckpointRefusesOneCommitAndLosesNoOther() throws {
        try add("/last", to: openSQLite())
        let store = try openSQLite()
        _ = try fillLog(of: store)
        let accepted = try paths(in: store)
        try store.database.execute("DROP TABLE tallies")
        #expect(throws: SQLiteError.self) { try add("/refused", to: store) }
        clock.advance(by: .seconds(1))
        try add("/after", to: store)
        #expect(try paths(in: store) == accepted + ["/after"])
    }
}
