import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueTesting
import Synchronization
import TestSupport
import Testing

struct ConcurrencyTests {
    private func hold(_ bench: Bench, text: String, _ cacheControl: String) -> Gate {
        let gate = Gate()
        bench.server.answer { request in
            if request.method == .get { try await gate.pass() }
            return RawResponse(status: 200, headers: [.cacheControl: cacheControl], text: text)
        }
        return gate
    }

    @Test(arguments: [("max-age=60", 1), ("no-store", 20), ("no-cache", 20)])
    func concurrentMissesShareWhatMayBeShared(cacheControl: String, fetches: Int) async throws {
        let bench = try Bench()
        let gate = hold(bench, text: "a", cacheControl)
        let readers = (0..<20).map { _ in Task { try await bench.get() } }
        try await eventually { bench.fetches == 1 && bench.clock.nextWake != nil }
        gate.open()
        for reader in readers { #expect(try await reader.value == "a") }
        #expect(bench.fetches == fetches)
    }

    /// Nothing holds the server, so some readers look at the cache just before a fetch lands, and act just after.
    @Test func aFetchThatHasJustLandedIsNotMadeAgain() async throws {
        let bench = try Bench()
        bench.serve("a", [.cacheControl: "max-age=1, stale-while-revalidate=60"])
        let targets = (0..<300).map { "/\($0)" }
        func readUntilFresh(_ target: String) async throws {
            try await withThrowingDiscardingTaskGroup { readers in
                for _ in 0..<8 {
                    readers.addTask {
                        while try await bench.send(.get, target).headers["Age"] == "5" { await Task.yield() }
                    }
                }
            }
        }
        for target in targets { try await readUntilFresh(target) }
        #expect(bench.fetches == targets.count)
        bench.clock.advance(by: .seconds(5))
        for target in targets { try await readUntilFresh(target) }
        #expect(bench.fetches == 2 * targets.count)
    }

    @Test func aCancelledLeaderDoesNotFailItsFollowers() async throws {
        let bench = try Bench()
        let gate = hold(bench, text: "a", "max-age=60")
        let leader = Task { try await bench.get() }
        try await eventually { bench.fetches == 1 }
        let follower = Task { try await bench.get() }
        try await eventually { bench.clock.nextWake != nil }
        leader.cancel()
        await #expect(throws: CancellationError.self) { try await leader.value }
        gate.open()
        #expect(try await follower.value == "a")
    }

    @Test func aHangingServerCostsThreeSecondsAndStillRenewsTheCopy() async throws {
        let bench = try Bench()
        bench.serve("old", [.cacheControl: "max-age=1"])
        try await bench.get()
        bench.clock.advance(by: .seconds(5))
        let gate = hold(bench, text: "new", "max-age=60")
        let reader = Task { try await bench.get() }
        try await eventually { bench.clock.nextWake == .seconds(3) }
        bench.clock.advance(by: .seconds(3))
        #expect(try await reader.value == "old")
        gate.open()
        try await eventually { try await bench.get { $0.cachePolicy = .offline } == "new" }
    }

    @Test func staleWhileRevalidateRefreshesOnceBehindTheReaders() async throws {
        let bench = try Bench()
        bench.serve("old", [.cacheControl: "max-age=1, stale-while-revalidate=60"])
        try await bench.get()
        bench.clock.advance(by: .seconds(5))
        let gate = hold(bench, text: "new", "max-age=60")
        for _ in 0..<5 { #expect(try await bench.get() == "old") }
        gate.open()
        try await eventually { try await bench.get() == "new" }
        #expect(bench.fetches == 2)
    }

    @Test func staleIfErrorCoversItsWindowAndErrorsDisplaceNothing() async throws {
        let bench = try Bench()
        bench.serve("good", [.cacheControl: "max-age=1, stale-if-error=60"])
        try await bench.get()
        bench.serve("broken", [.cacheControl: "max-age=5"], status: 503)
        bench.clock.advance(by: .seconds(30))
        #expect(try await bench.get() == "good")
        bench.clock.advance(by: .seconds(60))
        #expect(try await bench.get() == "broken")
        bench.server.goOffline()
        #expect(try await bench.get() == "good")
    }

    @Test func aResponseThatAWriteOvertookIsNotStored() async throws {
        let bench = try Bench()
        let gate = hold(bench, text: "before", "max-age=60")
        let reader = Task { try await bench.get() }
        try await eventually { bench.fetches == 1 }
        _ = try await bench.send(.delete)
        gate.open()
        #expect(try await reader.value == "before")
        #expect(try await bench.items().isEmpty)
    }

    @Test func aBodyThatIsCutShortGivesWayToTheCopy() async throws {
        let bench = try Bench()
        bench.serve("whole")
        try await bench.get()
        bench.server.answer { _ in
            RawResponse(status: 200, body: RawBody(stream: Pieces(Data("par".utf8), isCutShort: true)))
        }
        #expect(try await bench.get() == "whole")
        await #expect(throws: RequestError.self) { try await bench.get("/b") }
        #expect(try await bench.items().count == 1)
    }

    @Test func aServerThatHangsIsLeftOnlyAFewFetches() async throws {
        let bench = try Bench()
        bench.serve("old")
        try await bench.get()
        let givenUp = Atomic(0)
        bench.server.answer { _ in
            defer { givenUp.add(1, ordering: .relaxed) }
            try await bench.clock.sleep(until: bench.clock.uptime + .seconds(3600))
            return RawResponse(status: 500)
        }
        for number in 1...10 {
            let reader = Task { try await bench.get() }
            try await eventually { bench.fetches == 1 + number }
            bench.clock.advance(by: .seconds(3))
            #expect(try await reader.value == "old")
        }
        try await eventually { givenUp.load(ordering: .relaxed) == 6 }
    }

    @Test func freshHitsNeedNoWaiting() async throws {
        let bench = try Bench()
        let request = RawRequest(.get, try RawURL("http://shop.test/a"))
        bench.serve("a", [.cacheControl: "max-age=60"])
        #expect(bench.cache.freshHit(for: request) == nil)
        try await bench.get()
        #expect(bench.cache.freshHit(for: request)?.response.body.data == Data("a".utf8))
        #expect(bench.cache.freshHit(for: RawRequest(.get, request.url, headers: [.cookie: "s=1"])) == nil)
        bench.clock.advance(by: .seconds(60))
        #expect(bench.cache.freshHit(for: request) == nil)
    }
}
