import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite(.timeLimit(.minutes(5))) struct UpdatesTests {
    let server = CountingServer()
    let clock = ManualClock()
    let list = Request<Int>("todos")
    let edit = Request<Void>(.patch, "todos/7") { Invalidates("todos") }

    func client(hasCache: Bool = true) throws -> Client {
        try server.transport.client {
            Use(clock)
            if hasCache { ResponseCache(offline: .always) }
        }
    }

    @Test func theCopyComesBeforeAnyRequestAndThenTheFreshOne() async throws {
        let client = try client()
        try await client.send(list)
        try await server.transport.client().send(edit)
        let updates = client.updates(of: list).makeAsyncIterator()
        let copy = try #require(try await updates.next())
        #expect(copy.value == 0 && copy.source == .cache && server.reads == 1)
        let fresh = try #require(try await updates.next())
        #expect(fresh.value == 1 && fresh.source == .network)
    }

    @Test(arguments: [true, false]) func writesAndDeliveredJobsBringANewValue(hasCache: Bool) async throws {
        let client = try client(hasCache: hasCache)
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        let updates = client.updates(of: list).makeAsyncIterator()
        #expect(try await updates.next()?.value == 0)
        try await client.send(Request<Void>(.post, "todos"))
        #expect(try await updates.next()?.value == 1)
        try await queue.enqueue(edit, using: client)
        #expect(try await updates.next()?.value == 2)

        // A slow reader gets only the newest, for one fetch.
        for _ in 1...20 { try await client.send(edit) }
        #expect(try await updates.next()?.value == 22)
        try await client.send(Request<Void>(.post, "users"))
        let waiting = Task { try await updates.next() }
        await Task.yield()
        waiting.cancel()
        #expect(try await waiting.value == nil && server.reads == 4)
        try await queue.close()
    }

    @Test func offlineItShowsTheCopyOnceAndKeepsTrying() async throws {
        let client = try client()
        try await client.send(list)
        try await client.send(edit)
        server.transport.goOffline()
        let updates = client.updates(of: list).makeAsyncIterator()
        #expect(try await updates.next()?.source == .stale)
        let next = Task { try await updates.next() }
        for reads in 2...4 {
            try await eventually { server.reads == reads && clock.nextWake != nil }
            if reads == 4 { server.goOnline() }
            clock.advance(by: .seconds(15))
        }
        #expect(try await next.value?.value == 1)
        #expect(clock.nextWake == nil)
    }

    @Test func afterAnErrorItGoesOnWhenAnotherRequestGetsThrough() async throws {
        let client = try client()
        server.transport.goOffline()
        let updates = client.updates(of: list).makeAsyncIterator()
        #expect(try await failure { try await updates.next() }.kind == .offline)
        server.goOnline()
        try await client.send(Request<Int>("users"))
        #expect(try await updates.next()?.value == 0)
    }

    @Test func aSlowServerIsWaitedFor() async throws {
        let client = try client()
        try await client.send(list)
        let updates = client.updates(of: list).makeAsyncIterator()
        _ = try await updates.next()
        server.transport.answer { [clock] _ in
            try await clock.sleep(until: clock.uptime + .seconds(10))
            return RawResponse(status: 200, text: "5")
        }
        let next = Task { try await updates.next() }
        try await eventually { clock.nextWake == .seconds(10) }
        clock.advance(by: .seconds(10))
        #expect(try await next.value?.value == 5)
    }

    @Test func aLoopThatHasEndedLeavesNoWatcher() async throws {
        let cache = ResponseCache()
        let client = try server.transport.client { cache }
        let seen = Recorder<Int>()
        let loop = Task { for try await response in client.updates(of: list) { seen.add(response.value) } }
        try await eventually { !seen.items.isEmpty }
        #expect(!cache.watchers.isEmpty)
        loop.cancel()
        try await loop.value
        for try await _ in client.updates(of: list) { break }
        try await eventually { cache.watchers.isEmpty }
    }

    @Test func anIteratorThatHasEndedHoldsNothingAndStaysEnded() async throws {
        let cache = ResponseCache()
        let client = try server.transport.client { cache }
        let updates = client.updates(of: list).makeAsyncIterator()
        #expect(try await updates.next()?.value == 0)
        let waiting = Task { try await updates.next() }
        waiting.cancel()
        #expect(try await waiting.value == nil)
        try await eventually { cache.watchers.isEmpty }
        try await client.send(edit)
        #expect(try await updates.next() == nil)
    }

    @Test func preferringTheCacheDoesNotKeepAnOutdatedCopy() async throws {
        let client = try client()
        try await client.send(list)
        try await client.send(edit)
        let updates = client.updates(of: list.with { CachePolicy.preferCache }).makeAsyncIterator()
        #expect(try await updates.next()?.value == 0)
        #expect(try await updates.next()?.value == 1)
    }

    @Test func aRefusalsRetryAfterIsWaitedForAndThenTheCopyIsNewsAgain() async throws {
        let client = try client()
        try await client.send(list)
        let updates = client.updates(of: list).makeAsyncIterator()
        #expect(try await updates.next()?.source == .cache)
        server.transport.answer { _ in RawResponse(status: 429, headers: [.retryAfter: "120"]) }
        #expect(try await failure { try await updates.next() }.response?.status == 429)

        server.goOnline()
        try await client.send(Request<Int>("users"))
        server.transport.goOffline()
        let next = Task { try await updates.next() }
        try await eventually { clock.nextWake == .seconds(120) }
        #expect(server.reads == 3)
        clock.advance(by: .seconds(120))
        #expect(try await next.value?.value == 0)
    }

    @Test func aWriteIsRefused() async throws {
        let updates = try client().updates(of: edit).makeAsyncIterator()
        let error = try await failure { try await updates.next() }
        #expect(try await updates.next() == nil)
        #expect(error.kind == .invalidRequest && server.transport.requests.isEmpty)
    }
}
