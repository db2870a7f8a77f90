import FoundationEssentials
import NetQueue
import NetQueueTesting
import Testing

/// The signatures themselves are checked by real servers, in Tests/EndToEnd/test_aws_signatures.py.
@Suite struct AWSCredentialTests {
    private let clock = ManualClock(now: Date(timeIntervalSince1970: 0))

    private func client(_ transport: FakeTransport) throws -> Client {
        try transport.client {
            try Credential.awsSigV4(
                accessKeyID: "AKID", secretAccessKey: "secret", region: "eu-west-1", service: "s3",
                sessionToken: "token", time: clock)
        }
    }

    @Test func eachRequestIsSignedWhenItIsSent() async throws {
        let transport = FakeTransport()
        let client = try client(transport)
        try await client.send(Request<Void>("a"))
        clock.advance(by: .seconds(7 * 86400))
        try await client.send(Request<Void>("a"))
        #expect(transport.requests.map { $0.headers["X-Amz-Date"] } == ["19700101T000000Z", "19700108T000000Z"])
        let signature = try #require(transport.last.headers[.authorization])
        #expect(signature.hasPrefix("AWS4-HMAC-SHA256 Credential=AKID/19700108/eu-west-1/s3/aws4_request, "))
        #expect(try transport.last.headers["X-Amz-Security-Token"] == "token")
    }

    @Test func aWrongClockIsCorrectedOnceForEachRequest() async throws {
        let transport = FakeTransport(
            403, headers: ["Date": "Thu, 31 Dec 2026 05:00:00 GMT"],
            text: "<Error><Code>RequestTimeTooSkewed</Code></Error>")
        #expect(try await failure { try await client(transport).send(Request<Void>("a")) }.response?.status == 403)
        #expect(transport.requests.map { $0.headers["X-Amz-Date"] } == ["19700101T000000Z", "20261231T050000Z"])
    }

    @Test(arguments: [
        ("<?xml version=\"1.0\"?><Error><Code>ExpiredToken</Code></Error>", RequestError.Kind.loginNeeded),
        (#"{"__type": "com.amazon.coral.service#ExpiredTokenException"}"#, .loginNeeded),
        ("<Error><Code>AccessDenied</Code><Key>ExpiredToken</Key></Error>", .unexpectedResponse),
    ])
    func anExpiredTokenNeedsALogin(body: String, kind: RequestError.Kind) async throws {
        #expect(
            try await failure { try await client(FakeTransport(400, text: body)).send(Request<Void>("a")) }.kind == kind
        )
    }
}
