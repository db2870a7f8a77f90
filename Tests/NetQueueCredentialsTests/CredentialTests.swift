import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueSystem
import NetQueueTesting
import TestSupport
import Testing

struct CredentialTests {
    private let server = FakeTransport { _ in RawResponse(status: 401) }

    @Test func aCredentialWithoutOriginsIsBoundToItsClient() async throws {
        let step = Credential.basic(user: "ada", password: "pass").step(defaultOrigin: shop)
        #expect(try await step.send(get(), next: server).needsLogin)
        let error = await #expect(throws: RequestError.self) {
            try await step.send(get("https://other.example"), next: server)
        }
        #expect(error?.kind == .loginNeeded)
        #expect(server.requests.map { $0.headers[.authorization] } == ["Basic YWRhOnBhc3M="])
    }

    @Test func differentSecretsAreDifferentIdentitiesUnlessNamedAlike() {
        #expect(Credential.bearer("a").identity == Credential.bearer("a").identity)
        #expect(Credential.bearer("a").identity != Credential.bearer("b").identity)
        #expect(Credential.bearer("a", name: "ada").identity == Credential.bearer("b", name: "ada").identity)
    }

    @Test func bothHalvesOfABasicCredentialAreSecretAndTellItApart() {
        #expect(
            Credential.basic(user: "api", password: "a").identity
                != Credential.basic(user: "api", password: "b").identity)
        let keyed = Credential.basic(user: "hunter2", password: "")
        #expect(!(keyed.description + keyed.identity.name).contains("hunter2"))
    }

    @Test func printingShowsNoSecret() throws {
        var text = ""
        dump(Credential.bearer("hunter2"), to: &text)
        dump(try OAuth2(tokenURL: "https://auth.example", refreshToken: "hunter2"), to: &text)
        #expect(text.contains("bearer") && !text.contains("hunter2"))
    }

    @Test func eachAttemptIsSignedAtItsOwnTimeAndAFileIsStreamed() async throws {
        let folder = try TemporaryFolder()
        let clock = ManualClock()
        try Files.replace(folder["body"], with: Data(count: 600_000))
        let request = try RawRequest(
            .post, RawURL("https://shop.example/hook"), headers: [.idempotencyKey: "k1"],
            body: RawBody(file: File(folder["body"]), range: 0..<600_000))
        let credential = try Credential.webhook(secret: "whsec_c2VjcmV0", time: clock)
        #expect(try await !credential.step(defaultOrigin: nil).send(request, next: server).needsLogin)
        clock.advance(by: .seconds(3600))
        _ = try await credential.step(defaultOrigin: nil).send(request, next: server)
        #expect(server.requests.map { $0.headers["webhook-id"] } == ["k1", "k1"])
        #expect(server.requests.map { $0.headers["webhook-timestamp"] } == ["1800000000", "1800003600"])
        // From Python's hmac module.
        #expect(server.requests.last?.headers["webhook-signature"] == "v1,cyXo8Vhb8KJmu2vPpmfKw2ZzT+ZmZSVVj0fgqgNSq5k=")
    }
}
