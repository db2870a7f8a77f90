import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueStorage
import NetQueueSystem
import NetQueueTesting
import Synchronization
import TestSupport
import Testing

struct CacheStoreTests {
    private static let large = SecureRandom.bytes(1_500_000)

    private func serveLarge(on fixture: CacheFixture, isCutShort: Bool = false) {
        fixture.server.answer { _ in
            let body = RawBody(stream: PiecewiseBody(Self.large, isCutShort: isCutShort))
            return RawResponse(status: 200, headers: [.cacheControl: "max-age=60"], body: body)
        }
    }

    private func readLarge(on fixture: CacheFixture) async throws -> RawResponse.Source {
        let response = try await fixture.send()
        #expect(try await response.body.collect(upTo: .max) == Self.large)
        return response.source
    }

    @Test(arguments: Backend.allCases)
    func largeBodiesStreamBothWays(backend: Backend) async throws {
        let fixture = try CacheFixture(backend)
        serveLarge(on: fixture)
        #expect(try await readLarge(on: fixture) == .network)
        fixture.restart()
        #expect(try await fixture.send().body.data == nil)
        #expect(try await readLarge(on: fixture) == .cache)
        let part = try await fixture.send(.get, "/a", ["Range": "bytes=262000-530000"])
        #expect(part.status == 206 && part.headers["Content-Range"] == "bytes 262000-530000/1500000")
        #expect(try await part.body.collect(upTo: .max) == Self.large[262_000...530_000])
    }

    @Test func aReaderKeepsItsBodyThroughAnInvalidation() async throws {
        let fixture = try CacheFixture()
        serveLarge(on: fixture)
        _ = try await readLarge(on: fixture)
        do {
            let response = try await fixture.send()
            _ = try await fixture.send(.delete)
            #expect(try await response.body.collect(upTo: .max) == Self.large)
        }
        try await eventually { try await fixture.items().isEmpty }
    }

    @Test func anUnfinishedBodyLeavesNothing() async throws {
        let fixture = try CacheFixture()
        serveLarge(on: fixture, isCutShort: true)
        await #expect(throws: RequestError.self) { try await fixture.get() }
        serveLarge(on: fixture)
        do {
            var chunks = try await fixture.send().body.makeAsyncIterator()
            for _ in 0..<20 { _ = try await chunks.next() }
            #expect(try await !fixture.items().isEmpty)
        }
        try await eventually { try await fixture.items().isEmpty }
    }

    @Test(arguments: [0, 1, 6], [true, false])
    func anyDamagedOrMissingItemIsAMiss(item: Int, isMissing: Bool) async throws {
        let fixture = try CacheFixture()
        serveLarge(on: fixture)
        _ = try await readLarge(on: fixture)
        let name = try await fixture.items()[item]
        var data = try #require(await fixture.storage.read(name))
        data[data.count / 2] ^= 1
        try await fixture.storage.write(isMissing ? nil : data, for: name, durability: .expendable)
        fixture.restart()
        #expect(try await readLarge(on: fixture) == .network)
        #expect(try await readLarge(on: fixture) == .cache)
        try await eventually { try await fixture.items().count == 7 }
    }

    @Test func tornFilesAreMisses() async throws {
        let fixture = try CacheFixture(.file)
        fixture.serve("a", [.cacheControl: "max-age=60"])
        try await fixture.get()
        for name in try Files.names(in: fixture.folder["cache"]) where !name.hasPrefix(".") {
            try Files.replace(fixture.folder["cache/" + name], with: Data("torn".utf8))
        }
        fixture.restart()
        #expect(try await fixture.send().source == .network)
        fixture.restart()
        #expect(try await fixture.send().source == .cache)
    }

    @Test func theLeastRecentlyUsedGoesFirst() async throws {
        let fixture = try CacheFixture(maxSize: 35_000)
        fixture.serve(String(repeating: "x", count: 10_000), [.cacheControl: "max-age=60"])
        for target in ["/1", "/2", "/3", "/1", "/4"] { try await fixture.get(target) }
        #expect(await fixture.cache.entries().entries.map(\.url.last) == ["1", "3", "4"])
        serveLarge(on: fixture)
        _ = try await readLarge(on: fixture)
        #expect(try await fixture.items().count == 3 && fixture.cache.totals.bytes <= 35_000)
    }

    @Test func theLRUOrderOutlivesARestart() async throws {
        let fixture = try CacheFixture(maxSize: 105_000)
        fixture.serve(String(repeating: "x", count: 10_000), [.cacheControl: "max-age=60"])
        for name in "abcdefghijacegi" { try await fixture.get("/\(name)") }
        await fixture.cache.saveLRUOrder()
        fixture.restart()
        for name in "vwxyz" { try await fixture.get("/\(name)") }
        #expect(await String(fixture.cache.entries().entries.compactMap(\.url.last)) == "acegivwxyz")
    }

    @Test(arguments: [true, false])
    func aFailingStorageFailsNoRequest(fromTheStart: Bool) async throws {
        let storage = BreakableStorage()
        let fixture = try CacheFixture(storage: storage)
        if !fromTheStart { await fixture.cache.open() }
        storage.isBroken.store(true, ordering: .relaxed)
        serveLarge(on: fixture)
        #expect(try await readLarge(on: fixture) == .network)
        fixture.serve("a", [.cacheControl: "max-age=60"])
        #expect(try await fixture.get("/b") == "a")
        #expect(try await fixture.send(.put, "/b").status == 200)
        storage.isBroken.store(false, ordering: .relaxed)
        #expect(try await fixture.send(.get, "/b").source == .network)
        #expect(try await fixture.send(.get, "/b").source == .cache)
    }
}

private final class BreakableStorage: Storage {
    let isBroken = Atomic(false)
    private let storage = TransientStorage()

    private var working: TransientStorage {
        get throws {
            if isBroken.load(ordering: .relaxed) { throw InputError("the disk is gone") }
            return storage
        }
    }

    func read(_ key: String) async throws -> Data? { try await working.read(key) }

    func write(_ value: Data?, for key: String, durability: Durability) async throws {
        try await working.write(value, for: key, durability: durability)
    }

    func update(_ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?) async throws {
        try await working.update(key, durability: durability, change)
    }

    func entries(withPrefix prefix: String) async throws -> [StorageEntry] {
        try await working.entries(withPrefix: prefix)
    }
}
