import FoundationEssentials
import NetQueueCore
import NetQueueTesting
import Testing

@Suite struct RedirectTests {
    private static let headers: Headers = ["Authorization": "a", "X-API-Key": "b", "Content-Type": "c", "Accept": "d"]

    private func hop(_ policy: RedirectPolicy, _ status: Int, to location: String) throws -> RawRequest? {
        var request = RawRequest(.post, try RawURL("http://shop/a"), headers: Self.headers, body: RawBody(Data([1])))
        request.transfer.clientCertificate = "till.pem"
        return policy.hop(after: RawResponse(status: status, headers: [.location: location]), to: request)
    }

    @Test(arguments: [
        (307, "/b", true), (308, "https://shop/b", true), (302, "/b", false), (303, "/b", false),
        (307, "http://shop:81/", false), (307, "http://other/", false), (307, "ftp://shop/", false),
    ])
    func deliveryFollowsOnlyWhatKeepsTheRequest(status: Int, location: String, isFollowed: Bool) throws {
        let next = try hop(.delivering(otherOrigins: []), status, to: location)
        #expect(next?.headers == (isFollowed ? Self.headers : nil))
        #expect(next?.body.data == (isFollowed ? Data([1]) : nil))
    }

    @Test func secretsStayWithTheirOrigin() throws {
        let policy = RedirectPolicy.delivering(otherOrigins: [try RawURL("https://other").origin])
        let next = try #require(try hop(policy, 307, to: "https://other/"))
        #expect(next.headers == ["Content-Type": "c", "Accept": "d"])
        #expect(next.transfer.clientCertificate == nil)
    }

    @Test func browsingTurnsAPostIntoAGet() throws {
        let next = try #require(try hop(.browsing, 302, to: "/b"))
        #expect(next.method == .get && next.body.length == 0 && !next.headers.contains(.contentType))
    }

    @Test func loopEndsAfterTenHops() async throws {
        let transport = FakeTransport { _ in RawResponse(status: 307, headers: [.location: "/"]) }
        let error = await #expect(throws: RequestError.self) {
            try await RedirectPolicy.browsing.send(RawRequest(.get, RawURL("http://shop/")), next: transport)
        }
        #expect(error?.kind == .tooManyRedirects)
        #expect(transport.requests.count == 11)
    }

    @Test func failureAfterASeeOtherCountsAsSent() async throws {
        let transport = FakeTransport { request in
            guard request.method == .post else { throw RequestError(.offline, "refused") }
            return RawResponse(status: 303, headers: [.location: "/result"])
        }
        let error = await #expect(throws: RequestError.self) {
            try await RedirectPolicy.browsing.send(RawRequest(.post, RawURL("http://shop/")), next: transport)
        }
        #expect(error?.mayHaveBeenSent == true)
    }
}

@Suite struct RequestExecutorTests {
    private struct Stamp: Middleware {
        let text: String

        func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
            var request = request
            request.headers.append(Header("Steps", text))
            return try await next.send(request)
        }
    }

    private let transport = FakeTransport { _ in RawResponse(status: 200) }

    @Test func stepsRunInTheirFixedOrder() async throws {
        let executor = RequestExecutor(
            middleware: [Stamp(text: "1"), Stamp(text: "2")], retry: Stamp(text: "3"), cookies: Stamp(text: "4"),
            cache: Stamp(text: "5"), auth: Stamp(text: "6"), transport: transport)
        _ = try await executor.send(RawRequest(.get, RawURL("http://shop/")))
        #expect(transport.requests.first?.headers["Steps"] == "1, 2, 3, 4, 5, 6")
    }

    @Test func lastStepCannotAddALineBreak() async throws {
        let executor = RequestExecutor(auth: Stamp(text: "a\r\nb"), transport: transport)
        let error = await #expect(throws: RequestError.self) {
            try await executor.send(RawRequest(.get, RawURL("http://shop/")))
        }
        #expect(error?.kind == .invalidRequest)
        #expect(transport.requests.isEmpty)
    }
}

@Suite struct RetryPolicyTests {
    @Test func statusesAreClassifiedAndOverridesComeFirst() {
        var policy = RetryPolicy()
        let retryable = (100..<510).filter { policy.classify(status: $0) == .retryable }
        #expect(retryable == [408, 425, 429, 500, 502, 503, 504, 506, 507, 508, 509])
        policy.retryOn = [202]
        policy.successOn = [503]
        #expect([202, 503, 511].map { policy.classify(status: $0) } == [.retryable, .success, .final])
    }

    @Test(arguments: [0, 1, 2, 12, 64, Int.max]) func backoffIsSpreadWithinItsBounds(attempt: Int) {
        let policy = RetryPolicy()
        let waits = [0, 1].map { policy.backoff(afterAttempt: attempt, jitter: $0) }
        #expect(policy.backoffMin <= waits[0] && waits[0] < waits[1] && waits[1] <= policy.backoffMax)
    }

    @Test(
        arguments: [
            ("120", 120), ("1" + String(repeating: "0", count: 30), 86400), ("soon", nil), ("-5", nil),
            ("Sun, 06 Nov 1994 08:50:07 GMT", 30), ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        ] as [(String, Int?)])
    func retryAfterGoesByTheServersClock(value: String, seconds: Int?) {
        let headers: Headers = [.retryAfter: value, .date: "Sun, 06 Nov 1994 08:49:37 GMT"]
        #expect(RetryPolicy.retryAfter(in: headers, now: Date()) == seconds.map { .seconds($0) })
    }
}
