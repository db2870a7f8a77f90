import NetQueue
import NetQueueTesting
import TestSupport
import Testing

/// A jar gets the cookies of responses that the steps beneath it do not pass on.
@Suite struct CookieTests {
    let request = Request<String>("todos")
    let clock = ManualClock()
    let jar = CookieJar()
    let transport = FakeTransport()

    /// A client whose cache holds a stale "old".
    func client(caching control: String) async throws -> Client {
        let client = try transport.client {
            jar
            ResponseCache(time: clock)
        }
        transport.answer { _ in
            RawResponse(status: 200, headers: [.cacheControl: control, .eTag: "\"1\""], text: "old")
        }
        try await client.send(request)
        clock.advance(by: .seconds(100))
        return client
    }

    func cookies() async throws -> [String] {
        try await jar.cookies(for: "https://shop.example/api/todos").map { "\($0)=\($1)" }
    }

    @Test(arguments: [200, 304]) func aRefreshInTheBackground(status: Int) async throws {
        let client = try await client(caching: "max-age=60, stale-while-revalidate=600")
        transport.answer { _ in
            RawResponse(status: status, headers: [.cacheControl: "max-age=60", .setCookie: "sid=new"])
        }
        #expect(try await client.response(for: request).source == .stale)
        try await eventually("the refresh") { try await client.response(for: request).age == .zero }
        #expect(try await cookies() == ["sid=new"])
    }

    @Test func anAnswerThatComesAfterItsReaderHasLeft() async throws {
        let client = try await client(caching: "max-age=60")
        let late = ManualClock()
        transport.answer { [deadline = late.uptime + .seconds(1)] _ in
            try await late.sleep(until: deadline)
            return RawResponse(status: 200, headers: [.setCookie: "sid=new"], text: "new")
        }
        async let impatient = client.send(request)
        try await eventually("the wait") { clock.nextWake != nil && late.nextWake != nil }
        clock.advance(by: .seconds(3))
        #expect(try await impatient == "old")
        late.advance(by: .seconds(1))
        try await eventually("the answer") { try await client.send(request.with { CachePolicy.offline }) == "new" }
        #expect(try await cookies() == ["sid=new"])
    }

    @Test func anErrorThatACopyStandsInFor() async throws {
        let client = try await client(caching: "max-age=60, stale-if-error=600")
        transport.answer { _ in RawResponse(status: 503, headers: [.setCookie: "node=2"]) }
        #expect(try await client.send(request) == "old")
        #expect(try await cookies() == ["node=2"])
    }

    @Test func butNotAPortalThatACopyStandsInFor() async throws {
        let client = try await client(caching: "max-age=60")
        transport.answer { _ in RawResponse(status: 511, headers: [.setCookie: "sid=portal"]) }
        #expect(try await client.send(request) == "old")
        #expect(try await cookies() == [])
    }

    @Test func aRefusalThatANewTokenMends() async throws {
        transport.answer {
            $0.headers[.authorization] == "Bearer new"
                ? RawResponse(status: 200) : RawResponse(status: 401, headers: [.setCookie: "node=2"])
        }
        let client = try transport.client {
            jar
            Credential.token("old") { "new" }
        }
        try await client.send(request)
        #expect(try await cookies() == ["node=2"])
    }
}
