import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueStorage
import NetQueueSystem
import NetQueueTesting
import Synchronization
import TestSupport
import Testing

struct StorageTests {
    private static let large = Entropy.bytes(1_500_000)

    private func serveLarge(on bench: Bench, isCutShort: Bool = false) {
        bench.server.answer { _ in
            let body = RawBody(stream: Pieces(Self.large, isCutShort: isCutShort))
            return RawResponse(status: 200, headers: [.cacheControl: "max-age=60"], body: body)
        }
    }

    private func readLarge(on bench: Bench) async throws -> RawResponse.Source {
        let response = try await bench.send()
        #expect(try await response.body.collect(upTo: .max) == Self.large)
        return response.source
    }

    @Test(arguments: Backend.allCases)
    func largeBodiesStreamBothWays(backend: Backend) async throws {
        let bench = try Bench(backend)
        serveLarge(on: bench)
        #expect(try await readLarge(on: bench) == .network)
        bench.restart()
        #expect(try await bench.send().body.data == nil)
        #expect(try await readLarge(on: bench) == .cache)
        let part = try await bench.send(.get, "/a", ["Range": "bytes=262000-530000"])
        #expect(part.status == 206 && part.headers["Content-Range"] == "bytes 262000-530000/1500000")
        #expect(try await part.body.collect(upTo: .max) == Self.large[262_000...530_000])
    }

    @Test func aReaderKeepsItsBodyThroughAnInvalidation() async throws {
        let bench = try Bench()
        serveLarge(on: bench)
        _ = try await readLarge(on: bench)
        do {
            let response = try await bench.send()
            _ = try await bench.send(.delete)
            #expect(try await response.body.collect(upTo: .max) == Self.large)
        }
        try await eventually { try await bench.items().isEmpty }
    }

    @Test func anUnfinishedBodyLeavesNothing() async throws {
        let bench = try Bench()
        serveLarge(on: bench, isCutShort: true)
        await #expect(throws: RequestError.self) { try await bench.get() }
        serveLarge(on: bench)
        do {
            var chunks = try await bench.send().body.makeAsyncIterator()
            for _ in 0..<20 { _ = try await chunks.next() }
            #expect(try await !bench.items().isEmpty)
        }
        try await eventually { try await bench.items().isEmpty }
    }

    @Test(arguments: [0, 1, 6], [true, false])
    func anyDamagedOrMissingItemIsAMiss(item: Int, isMissing: Bool) async throws {
        let bench = try Bench()
        serveLarge(on: bench)
        _ = try await readLarge(on: bench)
        let name = try await bench.items()[item]
        var data = try #require(await bench.storage.read(name))
        data[data.count / 2] ^= 1
        try await bench.storage.write(isMissing ? nil : data, for: name, durability: .expendable)
        bench.restart()
        #expect(try await readLarge(on: bench) == .network)
        #expect(try await readLarge(on: bench) == .cache)
        try await eventually { try await bench.items().count == 7 }
    }

    @Test func tornFilesAreMisses() async throws {
        let bench = try Bench(.file)
        bench.serve("a", [.cacheControl: "max-age=60"])
        try await bench.get()
        for name in try Files.names(in: bench.folder["cache"]) where !name.hasPrefix(".") {
            try Files.replace(bench.folder["cache/" + name], with: Data("torn".utf8))
        }
        bench.restart()
        #expect(try await bench.send().source == .network)
        bench.restart()
        #expect(try await bench.send().source == .cache)
    }

    @Test func theLeastRecentlyUsedGoesFirst() async throws {
        let bench = try Bench(maxSize: 35_000)
        bench.serve(String(repeating: "x", count: 10_000), [.cacheControl: "max-age=60"])
        for target in ["/1", "/2", "/3", "/1", "/4"] { try await bench.get(target) }
        #expect(await bench.cache.entries().entries.map(\.url.last) == ["1", "3", "4"])
        serveLarge(on: bench)
        _ = try await readLarge(on: bench)
        #expect(try await bench.items().count == 3 && bench.cache.totals.bytes <= 35_000)
    }

    @Test func theOrderOfUseOutlivesARestart() async throws {
        let bench = try Bench(maxSize: 105_000)
        bench.serve(String(repeating: "x", count: 10_000), [.cacheControl: "max-age=60"])
        for name in "abcdefghijacegi" { try await bench.get("/\(name)") }
        await bench.cache.saveOrderOfUse()
        bench.restart()
        for name in "vwxyz" { try await bench.get("/\(name)") }
        #expect(await String(bench.cache.entries().entries.compactMap(\.url.last)) == "acegivwxyz")
    }

    @Test(arguments: [true, false])
    func aFailingStorageFailsNoRequest(fromTheStart: Bool) async throws {
        let storage = BreakableStorage()
        let bench = try Bench(storage: storage)
        if !fromTheStart { await bench.cache.open() }
        storage.isBroken.store(true, ordering: .relaxed)
        serveLarge(on: bench)
        #expect(try await readLarge(on: bench) == .network)
        bench.serve("a", [.cacheControl: "max-age=60"])
        #expect(try await bench.get("/b") == "a")
        #expect(try await bench.send(.put, "/b").status == 200)
        storage.isBroken.store(false, ordering: .relaxed)
        #expect(try await bench.send(.get, "/b").source == .network)
        #expect(try await bench.send(.get, "/b").source == .cache)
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
