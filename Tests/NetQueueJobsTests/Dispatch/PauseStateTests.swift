import FoundationEssentials
import JobStoreSuite
import NetQueueCore
import NetQueueSystem
import NetQueueTesting
import TestSupport
import Testing

@testable import NetQueueJobs

@Suite struct PauseStateTests {
    private static let shop = Origin(isSecure: true, host: "shop.example")

    private static func group(_ name: some CustomStringConvertible) -> Destination {
        Destination(origin: shop, group: name.description)
    }

    private static func load(_ machine: JobStateMachine) throws -> (PauseState, [Destination: QueueTime]) {
        var pauses = PauseState()
        var throttles: [Destination: QueueTime] = [:]
        for change in try machine.allPauses() {
            if case .replace(let state) = change { pauses = state }
            if case .throttle(let destination, let until) = change { throttles[destination] = until }
        }
        return (pauses, throttles)
    }

    @Test func eachThrottleAndPauseIsOneSmallRow() throws {
        let store = try SQLiteJobStore.inMemory()
        let machine = JobStateMachine(store: store)
        var before = try store.metadata(withPrefix: "")
        for number in 0..<50 {
            try store.transaction {
                try machine.throttle(Self.group(number), until: machine.now + .seconds(60))
                try machine.pauseByRule(Self.group(number))
            }
            let after = try store.metadata(withPrefix: "")
            let written = after.filter { before[$0.key] != $0.value && $0.key != StoreSession.metadataKey }
            #expect(written.count == 2 && written.values.allSatisfy { $0.count < 100 })
            before = after
        }
        try store.transaction { _ = try machine.set(paused: false, Destination(origin: Self.shop)) }
        let (pauses, throttles) = try Self.load(machine)
        #expect(pauses == PauseState() && throttles.count == 50)
    }

    @Test(arguments: ["sqlite", "file"]) func theNoteOfTheFirstReleaseIsReadAndMovedToRows(backend: String) throws {
        struct Crash: Error {}
        let folder = try TemporaryFolder()
        let store: any JobStore =
            try backend == "file" ? FileJobStore(folder: folder.path) : SQLiteJobStore(folder: folder.path)
        let machine = JobStateMachine(store: store)
        let until = machine.now + .seconds(600)
        var note = RecordWriter(version: 1)
        note.write(false)
        let tables: [[(String?, Int)]] = [[(nil, 1), ("free", 0), ("ruled", 2)], [("slow", until.microseconds)]]
        for table in tables {
            note.write(table) { writer, entry in
                writer.write("https://shop.example")
                writer.write(optional: entry.0)
                writer.write(entry.1)
            }
        }
        try store.transaction { try store.setMetadata(note.checkedData, for: "restraints") }
        func check(rows: Int) throws {
            let (pauses, throttles) = try Self.load(machine)
            #expect(pauses.isPaused(Self.group("any")) && !pauses.isPaused(Self.group("free")) && !pauses.pausesAll)
            #expect(pauses.isPausedByRule(Self.group("ruled")) && throttles == [Self.group("slow"): until])
            #expect(
                try store.metadata(withPrefix: "pause").count + store.metadata(withPrefix: "throttle").count == rows)
            #expect(try (store.metadata("restraints") == note.checkedData) == (rows == 0))
        }

        try check(rows: 0)
        #expect(throws: Crash.self) {
            try store.transaction {
                try machine.throttle(Self.group("slow"), until: until)
                throw Crash()
            }
        }
        try check(rows: 0)
        try store.transaction { try machine.throttle(Self.group("slow"), until: until) }
        try check(rows: 4)
    }

    @Test func aDamagedPauseStopsEverythingUntilAResume() throws {
        let store = try SQLiteJobStore.inMemory()
        let machine = JobStateMachine(store: store)
        try store.transaction {
            try machine.pauseByRule(Self.group("a"))
            for name in try store.metadata(withPrefix: "pause").keys { try store.setMetadata(Data([1, 2]), for: name) }
        }
        #expect(try Self.load(machine).0.pausesAll)
        try store.transaction { _ = try machine.set(paused: false, nil) }
        #expect(try Self.load(machine).0 == PauseState())
    }

    @Test func expiredThrottlesGoWithLaterOutcomes() async throws {
        let clock = ManualClock()
        let harness = try await QueueHarness({ try SQLiteJobStore.inMemory(time: clock) })
        var rows: Int {
            get async throws {
                try await harness.queue.committer.read { try $0.store.metadata(withPrefix: "throttle").count }
            }
        }
        harness.server.answer { _ in RawResponse(status: 429, headers: [.retryAfter: "60"]) }
        for group in 0..<20 { try await harness.send("/") { $0.group = "\(group)" } }
        try await harness.resume()
        try await eventually("each group's throttle") { try await rows == 20 }

        harness.server.answer { _ in RawResponse(status: 200) }
        clock.advance(by: .seconds(61))
        try await eventually("the queue to drain") { try await harness.queue.unfinishedCount() == 0 }
        #expect(try await rows == 0 && harness.arrivals.count == 40)
        try await harness.queue.stop(grace: .zero)
    }
}
