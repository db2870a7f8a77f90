import NetQueue
import NetQueueTesting
import Testing

@Suite struct CacheTests {
    let request = Request<Todo>("todos/7")

    @Test func aResponseTellsItsSourceAndAge() async throws {
        let clock = ManualClock()
        let transport = FakeTransport(headers: [.cacheControl: "max-age=60"], text: teaJSON)
        let client = try transport.client { ResponseCache(storage: TransientStorage(), time: clock) }
        #expect(try await client.response(for: request).source == .network)
        clock.advance(by: .seconds(10))
        let fresh = try await client.response(for: request)
        #expect(fresh.source == .cache && fresh.age == .seconds(10))
        #expect(try await client.response(for: request.with { CachePolicy.reload }).source == .network)

        clock.advance(by: .seconds(100))
        transport.goOffline()
        let stale = try await client.response(for: request)
        #expect(stale.value == tea && stale.source == .stale && stale.age == .seconds(100))
        #expect(try await failure { try await client.send(request.with { CachePolicy.bypass }) }.kind == .offline)
    }

    @Test func twoPeopleNeverShareAResponse() async throws {
        let transport = FakeTransport(headers: [.cacheControl: "max-age=60"], text: teaJSON)
        let client = try transport.client { ResponseCache(storage: TransientStorage()) }
        let people: [any RequestPart] = [
            Auth.bearer("a"), Auth.bearer("b"), Auth.header("X-Token", "a"), Auth.header("X-Token", "b"),
            Credential.bearer("a"), Credential.bearer("b"), CookieJar(), CookieJar(),
        ]
        for source in [RawResponse.Source.network, .cache] {
            for person in people { #expect(try await client.response(for: request.with { person }).source == source) }
        }
    }

    @Test func storagesComeWithTheOneImport() async throws {
        struct Account: Storable, Equatable { let label: String }
        let storage: any NetQueue.NonThrowingStorage = NetQueue.TransientStorage()
        try await storage.store(Account(label: "ada"))
        #expect(try await storage.items(Account.self) == [Account(label: "ada")])
        #expect(await storage.entries(withPrefix: "").count == 1)
    }
}
