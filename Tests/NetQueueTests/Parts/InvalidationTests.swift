import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite(.timeLimit(.minutes(5))) struct InvalidationTests {
    let server = CountingServer()
    let list = Request<Int>("todos")

    func source(of path: RequestPath, from client: Client) async throws -> RawResponse.Source {
        try await client.response(for: Request<Int>(path)).source
    }

    @Test func aWriteKeepsTheCopyForOfflineUseAndADeleteDropsIt() async throws {
        let client = try server.transport.client(caching: ResponseCache())
        try await client.send(list)
        try await client.send(Request<Void>(.post, "todos"))
        server.transport.goOffline()
        let copy = try await client.response(for: list)
        #expect(copy.value == 0 && copy.source == .stale)

        server.goOnline()
        #expect(try await client.send(list.with { CachePolicy.preferCache }) == 1)
        try await client.send(Request<Void>(.delete, "todos"))
        server.transport.goOffline()
        #expect(try await failure { try await client.send(list) }.kind == .offline)
    }

    @Test func aCopyThatMustBeRevalidatedDoesNotOutlastAWrite() async throws {
        let server = CountingServer(cacheControl: "max-age=3600, must-revalidate")
        let client = try server.transport.client(caching: ResponseCache())
        try await client.send(list)
        try await client.send(Request<Void>(.post, "todos"))
        server.transport.goOffline()
        #expect(try await failure { try await client.send(list) }.kind == .offline)
    }

    @Test func aDateCannotConfirmACopyThatAWriteHasOutdated() async throws {
        let transport = FakeTransport(headers: ["Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"], text: "0")
        let client = try transport.client(caching: ResponseCache())
        try await client.send(list)
        try await client.send(Request<Void>(.post, "todos"))
        try await client.send(list)
        #expect(try transport.requests.count == 3 && !transport.last.headers.contains("If-Modified-Since"))
    }

    @Test(arguments: ["no-store", "no-cache", "max-age=0, must-revalidate"])
    func alwaysServesWhatTheServerForbids(cacheControl: String) async throws {
        let server = CountingServer(cacheControl: cacheControl)
        let always = try server.transport.client(caching: ResponseCache(offline: .always))
        let plain = try server.transport.client(caching: ResponseCache())
        for client in [always, plain] { try await client.send(list) }
        #expect(try await source(of: "todos", from: always) == .network)
        server.transport.answer { _ in RawResponse(status: 503) }
        #expect(try await source(of: "todos", from: always) == .stale)
        server.transport.goOffline()
        #expect(try await source(of: "todos", from: always) == .stale)
        #expect(try await failure { try await plain.send(list) }.kind == .offline)
    }

    @Test func invalidatesCoversAPathByWholeSegmentsWithAnyQueryAfterARestart() async throws {
        let storage = TransientStorage()
        let covered: [RequestPath] = ["todos", "todos?done=false", "todos/8"]
        let others: [RequestPath] = ["todos-archive", "users"]
        let first = try server.transport.client(caching: ResponseCache(storage: storage))
        for path in covered + others { try await first.send(Request<Int>(path)) }

        let client = try server.transport.client(caching: ResponseCache(storage: storage))
        _ = try await failure { try await client.send(Request<Void>(.patch, "refused") { Invalidates("todos") }) }
        #expect(try await source(of: "todos", from: client) == .cache)
        for _ in 1...2 {
            try await client.send(Request<Void>(.patch, "items/7") { Invalidates("todos") })
            for path in covered { #expect(try await source(of: path, from: client) == .network) }
            for path in others { #expect(try await source(of: path, from: client) == .cache) }
        }
    }

    @Test func aQueuedJobInvalidatesWhenItIsDeliveredInALaterRun() async throws {
        let folder = try TemporaryFolder()
        let client = try server.transport.client(caching: ResponseCache())
        try await client.send(list)
        server.transport.goOffline()
        let first = try await RequestQueue.embedded(path: folder["queue"], clients: [client])
        let delete = Request<Void>(.delete, "items/gone") {
            Expect(204, 404)
            Invalidates("todos")
        }
        let id = try await first.enqueue(delete, using: client).id
        try await first.close()
        #expect(try await source(of: "todos", from: client) == .cache)

        server.goOnline()
        let second = try await RequestQueue.embedded(path: folder["queue"], clients: [client])
        try await second.ticket(id, for: delete, using: client).value
        #expect(try await client.send(list) == 1)
        #expect(!server.transport.requests.contains { $0.headers.contains("Netqueue-Invalidates") })
        try await second.close()
    }

    @Test func anAppCanOutdateOrDropTheCopiesUnderAPath() async throws {
        let client = try server.transport.client(caching: ResponseCache())
        for path: RequestPath in ["todos/1", "users/1", "tags"] { try await client.send(Request<Int>(path)) }
        try await client.outdateCopies(under: "todos")
        try await client.removeCopies(under: "users")
        server.transport.goOffline()
        #expect(try await source(of: "todos/1", from: client) == .stale)
        #expect(try await failure { try await source(of: "users/1", from: client) }.kind == .offline)
        #expect(try await source(of: "tags", from: client) == .cache)
        #expect(try await failure { try await client.removeCopies(under: "tags?a=1") }.kind == .invalidRequest)
    }

    @Test func aWriteSparesAnUnrelatedResponseThatIsOnItsWay() async throws {
        let body = ScriptedBody()
        let transport = FakeTransport { request in
            guard request.method == .get else { return RawResponse(status: 204) }
            return RawResponse(status: 200, headers: [.cacheControl: "max-age=60"], body: RawBody(stream: body))
        }
        let client = try transport.client(caching: ResponseCache())
        async let users = client.send(Request<Int>("users"))
        try await eventually { !body.reads.items.isEmpty }
        try await client.send(Request<Void>(.post, "items") { Invalidates("todos") })
        body.send("1")
        body.finish()
        #expect(try await users == 1)
        #expect(try await source(of: "users", from: client) == .cache)
    }

    @Test(arguments: [HTTPMethod.get, .post]) func offlineWithoutACacheSendsNothing(method: HTTPMethod) async throws {
        let tokens = Recorder<Void>()
        let request = Request<Void>(method, "todos") { CachePolicy.offline }
        let credential = Credential.token(name: "ada") { "\(tokens.add(()))" }
        for client in [try server.transport.client(), try server.transport.client { credential }] {
            let error = try await failure { try await client.send(request) }
            #expect(error.kind == .offline && !error.mayHaveBeenSent)
        }
        #expect(server.transport.requests.isEmpty && tokens.items.isEmpty)
    }

    @Test func theCacheAndTheJarTakeTheirClientsClock() async throws {
        let clock = ManualClock()
        let jar = CookieJar()
        let client = try server.transport.client {
            Use(clock)
            ResponseCache()
            jar
        }
        try await jar.setCookie("sid=1; Max-Age=60", from: "https://shop.example/")
        try await client.send(list)
        clock.advance(by: .seconds(100))
        #expect(try await client.response(for: list).age == .seconds(100))
        clock.advance(by: .seconds(3600))
        #expect(try await source(of: "todos", from: client) == .network)
        #expect(try !server.transport.last.headers.contains(.cookie))
    }
}
