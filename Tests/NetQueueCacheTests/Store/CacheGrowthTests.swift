import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueStorage
import NetQueueTesting
import Synchronization
import TestSupport
import Testing

/// A cache that owns its storage, as the daemon's does: its short path, and its work on many records.
struct CacheGrowthTests {
    private static let callers = (0..<40).map { [.authorization: "token \($0)"] as Headers }

    private let storage = HoldingStorage()

    private func fixture(memorySize: Int = 1 << 20) throws -> CacheFixture {
        let fixture = try CacheFixture(storage: storage, memorySize: memorySize, ownsStorage: true)
        fixture.serve("old", [.cacheControl: "max-age=60"])
        return fixture
    }

    private func lookUp(_ target: String, in fixture: CacheFixture) throws -> ResponseCache.FreshHit {
        fixture.cache.freshHit(for: RawRequest(.get, try RawURL("http://shop.test" + target)))
    }

    private func resume(_ hit: ResponseCache.FreshHit, in fixture: CacheFixture) async throws -> String? {
        let lookup = try #require(hit.suspendedLookup)
        return try await withCheckedContinuation { reply in fixture.cache.resume(lookup) { reply.resume(returning: $0) }
        }?
        .text
    }

    @Test func aHitInTheStorageIsReadOnceAndThenFoundInMemory() async throws {
        let fixture = try fixture()
        try await fixture.get()
        fixture.restart()
        await fixture.cache.open()
        #expect(try await resume(lookUp("/a", in: fixture), in: fixture) == "old")
        #expect(try lookUp("/a", in: fixture).response?.body.data == Data("old".utf8))
        #expect(try lookUp("/never-stored", in: fixture).suspendedLookup == nil)
    }

    @Test func aRecordThatIsStaleOrChangesWhileItIsReadIsNoHit() async throws {
        let fixture = try fixture(memorySize: 0)
        try await fixture.get()
        let before = try lookUp("/a", in: fixture)
        _ = try await fixture.send(.put)
        try await fixture.get()
        #expect(try await resume(before, in: fixture) == nil)
        #expect(try await resume(lookUp("/a", in: fixture), in: fixture) == "old")
        fixture.clock.advance(by: .seconds(60))
        #expect(try await resume(lookUp("/a", in: fixture), in: fixture) == nil)
    }

    @Test func aFullMemoryTierAdmitsARecordAtItsSecondRead() async throws {
        let fixture = try fixture(memorySize: 1200)
        for target in ["/a", "/b"] { try await fixture.get(target) }
        #expect(try await resume(lookUp("/a", in: fixture), in: fixture) == "old")
        #expect(try lookUp("/b", in: fixture).response != nil)
        #expect(try await resume(lookUp("/a", in: fixture), in: fixture) == "old")
        #expect(try lookUp("/a", in: fixture).response != nil)
    }

    @Test(arguments: [false, true])
    func aWriteDoesNotWaitForManyCopiesToBeRemoved(restarts: Bool) async throws {
        let fixture = try fixture()
        for caller in Self.callers { try await fixture.get("/a", caller) }
        try await fixture.get("/a") { $0.cacheRules.keepsForOffline = true }
        try await fixture.get("/b")

        storage.holdsRemovals.store(true, ordering: .relaxed)
        _ = try await fixture.send(.put)
        #expect(try await fixture.items().count == Self.callers.count + 3)
        if restarts { fixture.restart() }
        await fixture.cache.open()
        #expect(try lookUp("/a", in: fixture).response == nil)
        #expect(try await fixture.send(.get, "/b").source == .cache)

        // The sweep is stuck at one record, whose reader waits for it. The others go to the server meanwhile.
        fixture.serve("new", [.cacheControl: "max-age=60"])
        let fetches = fixture.fetches
        let readers = Self.callers.map { caller in Task { try await fixture.get("/a", caller) } }
        try await eventually { fixture.fetches >= fetches + Self.callers.count - 1 }
        storage.holdsRemovals.store(false, ordering: .relaxed)
        for reader in readers { #expect(try await reader.value == "new") }

        try await eventually { try await !fixture.items().contains { $0.contains("invalid") } }
        fixture.server.goOffline()
        let kept = try await fixture.send { $0.cacheRules.keepsForOffline = true }
        #expect(try await kept.text == "old" && kept.source == .stale)
        if !restarts { #expect(try await fixture.send(.get, "/a", Self.callers[0]).source == .cache) }
    }

    @Test func copiesKeptForOfflineUseAreRewrittenOnlyAfterTheFirstWrite() async throws {
        let fixture = try fixture()
        for caller in Self.callers { try await fixture.get("/a", caller) { $0.cacheRules.keepsForOffline = true } }
        for expected in [Self.callers.count, 0] {
            storage.recordsWritten.store(0, ordering: .relaxed)
            _ = try await fixture.send(.put)
            try await eventually { try await !fixture.items().contains { $0.contains("invalid") } }
            let written = storage.recordsWritten.load(ordering: .relaxed)
            #expect(written == expected)
        }
        fixture.server.goOffline()
        let kept = try await fixture.send(.get, "/a", Self.callers[0]) { $0.cacheRules.keepsForOffline = true }
        #expect(try await kept.text == "old" && kept.source == .stale)
    }

    @Test func aLowerLimitIsReachedInTheBackground() async throws {
        let fixture = try fixture()
        for number in 0..<60 { try await fixture.get("/\(number)") }
        await fixture.cache.setMaxSize(0)
        try await eventually { try await fixture.items().isEmpty }
    }

    @Test func pagesListEveryResponseOnce() async throws {
        let fixture = try fixture()
        for number in 0..<30 { try await fixture.get("/\(number)") }
        var urls: [String] = []
        var cursor: String?
        repeat {
            let page = await fixture.cache.entries(after: cursor, limit: 3)
            #expect(page.entries.count == 3)
            urls += page.entries.map(\.url)
            cursor = page.next
        } while cursor != nil
        #expect(urls.count == 30 && Set(urls).count == 30)
    }
}

/// A storage that reads in batches, counts the records written, and can hold up removals.
private final class HoldingStorage: BatchReadingStorage {
    let holdsRemovals = Atomic(false)
    let recordsWritten = Atomic(0)
    private let base = TransientStorage()

    func read(_ key: String) async -> Data? { await base.read(key) }

    func read<Value: Sendable>(_ keys: [String], decode: @Sendable (Int, Data) -> Value?) async -> [Value?] {
        var values: [Value?] = []
        for (position, key) in keys.enumerated() { values.append(await read(key).flatMap { decode(position, $0) }) }
        return values
    }

    func write(_ value: Data?, for key: String, durability: Durability) async throws {
        if value == nil { try await eventually("removals going on") { !holdsRemovals.load(ordering: .relaxed) } }
        if value?.isEmpty == false { recordsWritten.add(1, ordering: .relaxed) }
        await base.write(value, for: key, durability: durability)
    }

    func update(_ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?) async {
        await base.update(key, durability: durability, change)
    }

    func entries(withPrefix prefix: String) async -> [StorageEntry] { await base.entries(withPrefix: prefix) }
}
