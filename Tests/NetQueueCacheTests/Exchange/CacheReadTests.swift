import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueTesting
import Synchronization
import TestSupport
import Testing

struct CacheReadTests {
    private func hold(_ fixture: CacheFixture, text: String, _ cacheControl: String) -> Gate {
        let gate = Gate()
        fixture.server.answer { request in
            if request.method == .get { try await gate.pass() }
            return RawResponse(status: 200, headers: [.cacheControl: cacheControl], text: text)
        }
        return gate
    }

    @Test(arguments: [("max-age=60", 1), ("no-store", 20), ("no-cache", 20)])
    func concurrentMissesShareWhatMayBeShared(cacheControl: String, fetches: Int) async throws {
        let fixture = try CacheFixture()
        let gate = hold(fixture, text: "a", cacheControl)
        let readers = (0..<20).map { _ in Task { try await fixture.get() } }
        try await eventually { fixture.fetches == 1 && fixture.clock.nextWake != nil }
        gate.open()
        for reader in readers { #expect(try await reader.value == "a") }
        #expect(fixture.fetches == fetches)
    }

    /// The server answers at once, so some readers look up just before a fetch completes and join just after.
    @Test func aFetchThatHasJustCompletedIsNotMadeAgain() async throws {
        let fixture = try CacheFixture()
        fixture.serve("a", [.cacheControl: "max-age=1, stale-while-revalidate=60"])
        let targets = (0..<300).map { "/\($0)" }
        func readUntilFresh(_ target: String) async throws {
            try await withThrowingDiscardingTaskGroup { readers in
                for _ in 0..<8 {
                    readers.addTask {
                        while try await fixture.send(.get, target).headers["Age"] == "5" { await Task.yield() }
                    }
                }
            }
        }
        for target in targets { try await readUntilFresh(target) }
        #expect(fixture.fetches == targets.count)
        fixture.clock.advance(by: .seconds(5))
        for target in targets { try await readUntilFresh(target) }
        #expect(fixture.fetches == 2 * targets.count)
    }

    @Test func aCancelledLeaderDoesNotFailItsFollowers() async throws {
        let fixture = try CacheFixture()
        let gate = hold(fixture, text: "a", "max-age=60")
        let leader = Task { try await fixture.get() }
        try await eventually { fixture.fetches == 1 }
        let follower = Task { try await fixture.get() }
        try await eventually { fixture.clock.nextWake != nil }
        leader.cancel()
        await #expect(throws: CancellationError.self) { try await leader.value }
        gate.open()
        #expect(try await follower.value == "a")
    }

    @Test func aHangingServerCostsThreeSecondsAndStillRenewsTheCopy() async throws {
        let fixture = try CacheFixture()
        fixture.serve("old", [.cacheControl: "max-age=1"])
        try await fixture.get()
        fixture.clock.advance(by: .seconds(5))
        let gate = hold(fixture, text: "new", "max-age=60")
        let reader = Task { try await fixture.get() }
        try await eventually { fixture.clock.nextWake == .seconds(3) }
        fixture.clock.advance(by: .seconds(3))
        #expect(try await reader.value == "old")
        gate.open()
        try await eventually { try await fixture.get { $0.cachePolicy = .offline } == "new" }
    }

    @Test func staleWhileRevalidateRefreshesOnceBehindTheReaders() async throws {
        let fixture = try CacheFixture()
        fixture.serve("old", [.cacheControl: "max-age=1, stale-while-revalidate=60"])
        try await fixture.get()
        fixture.clock.advance(by: .seconds(5))
        let gate = hold(fixture, text: "new", "max-age=60")
        for _ in 0..<5 { #expect(try await fixture.get() == "old") }
        gate.open()
        try await eventually { try await fixture.get() == "new" }
        #expect(fixture.fetches == 2)
    }

    @Test func staleIfErrorCoversItsWindowAndErrorsDisplaceNothing() async throws {
        let fixture = try CacheFixture()
        fixture.serve("good", [.cacheControl: "max-age=1, stale-if-error=60"])
        try await fixture.get()
        fixture.serve("broken", [.cacheControl: "max-age=5"], status: 503)
        fixture.clock.advance(by: .seconds(30))
        #expect(try await fixture.get() == "good")
        fixture.clock.advance(by: .seconds(60))
        #expect(try await fixture.get() == "broken")
        fixture.server.goOffline()
        #expect(try await fixture.get() == "good")
    }

    @Test func aResponseThatAWriteOvertookIsNotStored() async throws {
        let fixture = try CacheFixture()
        let gate = hold(fixture, text: "before", "max-age=60")
        let reader = Task { try await fixture.get() }
        try await eventually { fixture.fetches == 1 }
        _ = try await fixture.send(.delete)
        gate.open()
        #expect(try await reader.value == "before")
        #expect(try await fixture.items().isEmpty)
    }

    @Test func aBodyThatIsCutShortGivesWayToTheCopy() async throws {
        let fixture = try CacheFixture()
        fixture.serve("whole")
        try await fixture.get()
        fixture.server.answer { _ in
            RawResponse(status: 200, body: RawBody(stream: PiecewiseBody(Data("par".utf8), isCutShort: true)))
        }
        #expect(try await fixture.get() == "whole")
        await #expect(throws: RequestError.self) { try await fixture.get("/b") }
        #expect(try await fixture.items().count == 1)
    }

    @Test func aServerThatHangsIsLeftOnlyAFewFetches() async throws {
        let fixture = try CacheFixture()
        fixture.serve("old")
        try await fixture.get()
        let givenUp = Atomic(0)
        fixture.server.answer { _ in
            defer { givenUp.add(1, ordering: .relaxed) }
            try await fixture.clock.sleep(until: fixture.clock.uptime + .seconds(3600))
            return RawResponse(status: 500)
        }
        for number in 1...10 {
            let reader = Task { try await fixture.get() }
            try await eventually { fixture.fetches == 1 + number }
            fixture.clock.advance(by: .seconds(3))
            #expect(try await reader.value == "old")
        }
        try await eventually { givenUp.load(ordering: .relaxed) == 6 }
    }

    @Test func freshHitsNeedNoWaiting() async throws {
        let fixture = try CacheFixture()
        let request = RawRequest(.get, try RawURL("http://shop.test/a"))
        fixture.serve("a", [.cacheControl: "max-age=60"])
        #expect(fixture.cache.freshHit(for: request).response == nil)
        try await fixture.get()
        #expect(fixture.cache.freshHit(for: request).response?.body.data == Data("a".utf8))
        #expect(fixture.cache.freshHit(for: RawRequest(.get, request.url, headers: [.cookie: "s=1"])).response == nil)
        fixture.clock.advance(by: .seconds(60))
        #expect(fixture.cache.freshHit(for: request).response == nil)
    }
}
