import FoundationEssentials
import Glibc
import JobStoreSuite
import NetQueueCore
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueueJobs

/// Scenario D2 on SQLite: whichever stored byte is flipped, what is intact is sent and any loss is reported.
@Suite struct DatabaseRecoveryTests {
    private static let jobCount = 60
    /// `NETQUEUE_FLIPS` tries more places.
    private static let flips = ProcessInfo.processInfo.environment["NETQUEUE_FLIPS"].flatMap { Int($0) } ?? 24

    let folder: TemporaryFolder

    init() throws { folder = try TemporaryFolder() }

    private static func body(_ number: Int) -> String { String(repeating: "sale \(number);", count: 40) }

    private func open() async throws -> QueueHarness {
        try await QueueHarness { [folder] in try SQLiteJobStore(folder: folder.path) }
    }

    /// Queues jobs in one lane, and leaves the files as a clean stop or a crash would.
    private func fill(crashing: Bool) async throws {
        let harness = try await open()
        for number in 0..<Self.jobCount {
            try await harness.send("/\(number)", body: Self.body(number)) { $0.lane = "till" }
        }
        let files = try ["jobs.db", "jobs.db-journal", "log"].map {
            (folder[$0], try #require(try Files.read(folder[$0])))
        }
        try await harness.queue.stop(grace: .zero)
        if crashing { for (path, contents) in files { try Files.replace(path, with: contents, synced: false) } }
    }

    private func change(_ name: String, _ edit: (inout Data) throws -> Void) throws {
        var contents = try #require(try Files.read(folder[name]))
        try edit(&contents)
        try Files.replace(folder[name], with: contents, synced: false)
    }

    /// Delivers what can be, checks that it is intact and in order, and returns what became of the rest.
    private func drain(_ harness: QueueHarness) async throws -> (missing: Int, damaged: Int, loss: StoreLoss?) {
        try await harness.resume()
        try await eventually("the queue to drain") { try await harness.queue.unfinishedCount() == 0 }
        let numbers = harness.arrivals.compactMap { Int($0.dropFirst()) }
        #expect(numbers == Set(numbers).sorted())
        #expect(harness.server.requests.map(\.body.data) == numbers.map { Data(Self.body($0).utf8) })
        var failed = JobFilter()
        failed.reason = .damaged
        let damaged = try await harness.queue.jobs(matching: failed, limit: 1000).jobs.count
        let loss = try await harness.queue.snapshot().loss
        try await harness.queue.stop(grace: .zero)
        return (Self.jobCount - numbers.count, damaged, loss)
    }

    @Test(arguments: ["jobs.db", "log"], 0..<flips) func anyFlippedByte(in name: String, seed: Int) async throws {
        try await fill(crashing: name == "log")
        try change(name) { contents in
            // Most of a page is empty, so half of the flips go for its header.
            let random = Int(Digest(of: Data("\(seed)".utf8)).high >> 1)
            let offset =
                seed % 2 == 0 ? random % contents.count : random % (contents.count / 4096) * 4096 + (random >> 32) % 24
            contents[offset] ^= seed % 3 == 0 ? 0xFF : 1 << (seed % 8)
        }
        let (missing, damaged, loss) = try await drain(open())
        #expect(missing == damaged || loss != nil)
    }

    @Test(arguments: ["sale 7;sale 7;", "/17"]) func aDamagedJobFailsAloneAndItsLaneMovesOn(marker: String) async throws
    {
        try await fill(crashing: false)
        try change("jobs.db") { contents in
            for range in contents.ranges(of: Data(marker.utf8)) { contents[range.lowerBound + 1] ^= 1 }
        }
        let (missing, damaged, _) = try await drain(open())
        #expect(missing == 1 && damaged == 1)
    }

    /// Where a job's body lies in the log.
    private func place(ofJob number: Int, in log: Data) throws -> Int {
        try #require(log.firstRange(of: Data("sale \(number);".utf8))).lowerBound
    }

    @Test(arguments: [0, 20, 59]) func commitsAfterAFlipInTheLogAreNotLost(job: Int) async throws {
        try await fill(crashing: true)
        var original = Data()
        try change("log") { contents in
            contents[try place(ofJob: job, in: contents)] ^= 1
            original = contents
        }
        let (missing, _, loss) = try await drain(open())
        #expect(missing == 0)
        let kept = try #require(loss?.keptAt)
        #expect(try Files.read("\(kept)/\(Files.names(in: kept)[0])/log") == original)
    }

    @Test(arguments: [0, 20, 59]) func worseDamageToTheLogCostsOneCommitAndIsReported(job: Int) async throws {
        try await fill(crashing: true)
        try change("log") { contents in
            let start = try place(ofJob: job, in: contents)
            for offset in start..<start + 3 { contents[offset] ^= 0xFF }
        }
        let (missing, _, loss) = try await drain(open())
        #expect(missing == 1 && loss?.cause.contains("its log is damaged") == true)
    }

    @Test func aTornLastWriteIsNoDamage() async throws {
        try await fill(crashing: true)
        try change("log") { contents in
            let start = try place(ofJob: 59, in: contents) / 512 * 512
            contents.replaceSubrange(start..<start + 512, with: Data(repeating: 7, count: 512))
        }
        let (missing, _, loss) = try await drain(open())
        #expect(missing == 1 && loss == nil)
    }

    @Test(arguments: [true, false]) func anEmptyOrMissingLogIsReported(isMissing: Bool) async throws {
        try await fill(crashing: true)
        if isMissing { try Files.remove(folder["log"]) } else { try change("log") { $0 = Data() } }
        #expect(try await drain(open()).loss?.cause.contains("its log is missing") == true)
    }

    @Test func theLogRestoresItsJobsWhenTheDatabaseIsGone() async throws {
        try await fill(crashing: true)
        try Files.remove(folder["jobs.db"])
        let (missing, _, loss) = try await drain(open())
        #expect(missing == 0 && loss != nil)
    }

    @Test(arguments: ["SQLite format", "timer_time INTEGER"]) func aDamagedHeaderOrSchemaLosesNothing(marker: String)
        async throws
    {
        try await fill(crashing: false)
        try change("jobs.db") { $0[try #require($0.firstRange(of: Data(marker.utf8))).lowerBound] ^= 1 }
        let (missing, _, loss) = try await drain(open())
        #expect(missing == 0 && loss?.cause.contains("60 jobs could be read") == true)
    }

    @Test(arguments: [18, 47, 59, 60]) func aFlipThatSQLiteMisreportsLosesNothing(offset: Int) async throws {
        try await fill(crashing: false)
        try change("jobs.db") { $0[offset] ^= 0xFF }
        #expect(try await drain(open()).missing == 0)
    }

    @Test func aBadPageCostsOnlyTheJobsOnIt() async throws {
        try await fill(crashing: false)
        var jobsOnPage = 0
        try change("jobs.db") { contents in
            // A leaf of a table (type 13) that has the record of a job from the middle of the lane.
            let pages = contents.ranges(of: Data("/30".utf8)).map { $0.lowerBound / 4096 * 4096 }
            for page in Set(pages)
            where contents[page] == 13 && contents[page..<page + 4096].contains(Data("till".utf8)) {
                jobsOnPage += Int(contents[page + 4])
                contents[page] = 0xFF
            }
        }
        #expect(try await drain(open()).missing == jobsOnPage)
        #expect(jobsOnPage > 0)
    }

    @Test(arguments: [true, false]) func anEmptyOrMissingFileIsReported(isMissing: Bool) async throws {
        try await fill(crashing: false)
        if isMissing { try Files.remove(folder["jobs.db"]) } else { try change("jobs.db") { $0 = Data() } }
        #expect(try await drain(open()).loss?.cause.contains("missing or empty") == true)
    }

    @Test func aFileOfNoiseIsSetAsideAndTheQueueStarts() async throws {
        try await fill(crashing: false)
        try change("jobs.db") { $0 = SecureRandom.bytes($0.count) }
        let (missing, _, loss) = try await drain(open())
        #expect(missing == Self.jobCount && loss != nil)
    }

    @Test func damageThatIsMetWhileRunningIsRecoveredInPlace() async throws {
        try await fill(crashing: false)
        let store = try SQLiteJobStore(folder: folder.path)
        let running = try #require(try store.jobs(.lane("till"), limit: 1).first)
        _ = try store.claim(ClaimRequest(partitions: [running.partition.id], limit: 1))
        #expect(try store.recover(from: SQLiteError.corrupt("", "a page is bad")))
        #expect(
            try store.jobs(.lane("till"), limit: 100).map(\.visibleState) == [.running]
                + repeatElement(.waiting, count: 59))
        #expect(
            try store.jobCounts().kept.count == Self.jobCount
                && store.traits.loss?.cause.contains("a page is bad") == true)
        try store.close()
    }
}
