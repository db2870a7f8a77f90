import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueStorage
import NetQueueTesting
import Synchronization
import Testing

struct CredentialStoreTests {
    private let server = FakeTransport { _ in RawResponse(status: 200) }
    private let storage = FillingStorage()
    private let store: CredentialStore

    init() async throws { store = try await CredentialStore(storage: storage) }

    @discardableResult
    private func set(_ text: String, _ kind: CredentialKind = .bearer) async throws -> Identity {
        try await store.set("ada", to: Secret(kind, header: "X-Key", from: Data(text.utf8)), origins: [shop]).identity
    }

    @discardableResult
    private func send(_ url: String = "https://shop.example/", as identity: Identity) async throws -> RawResponse {
        try await RequestExecutor(
            redirects: .browsing, cookies: store.cookieStep, auth: store.authStep, transport: server
        )
        .send(get(url, as: identity))
    }

    private func expectLoginNeeded(_ cause: String, url: String = "https://shop.example/", as identity: Identity) async
    {
        let before = server.requests.count
        let error = await #expect(throws: RequestError.self) { try await send(url, as: identity) }
        #expect(error?.kind == .loginNeeded && error?.message.contains("\"ada\" \(cause)") == true)
        #expect(server.requests.count == before)
    }

    @Test func aNameIsOnePersonUntilItIsRemoved() async throws {
        await expectLoginNeeded("is not set", as: Identity(name: "ada"))
        let first = try await set("one")
        #expect(try await set("two") == first)
        try await send(as: first)
        #expect(server.requests.last?.headers[.authorization] == "Bearer two")
        await expectLoginNeeded("is not bound", url: "http://shop.example/", as: first)

        try await store.remove("ada")
        #expect(await storage.entries(withPrefix: "").isEmpty && store["ada"] == nil)
        #expect(try await set("three") != first)
        await expectLoginNeeded("was removed", as: first)
    }

    @Test(arguments: [Data("junk".utf8), nil])
    func aDamagedOrLostCredentialIsReportedAndKeepsItsJobs(remains: Data?) async throws {
        let identity = try await set("one")
        try await storage.write(remains, for: "credential/ada", durability: .durable)
        await expectLoginNeeded(remains == nil ? "is not set" : "is damaged", as: identity)
        let reopened = try await CredentialStore(storage: storage)
        #expect(reopened["ada"]?.isDamaged == true)
        #expect(
            try await reopened.set("ada", to: Secret(.bearer, from: Data([65])), origins: [shop]).identity == identity)
    }

    @Test(arguments: [
        (CredentialKind.bearer, "t"), (.basic, "a:b"), (.header, "k"), (.webhookSecret, "whsec_YWJj"),
        (.cookies, "shop.example\tTRUE\t/\tFALSE\t0\ts\t1"),
    ])
    func aRedirectTakesNoSecretToAnotherOrigin(kind: CredentialKind, secret: String) async throws {
        server.answer {
            RawResponse(status: $0.url.origin == shop ? 307 : 401, headers: [.location: "https://cdn.shop.example/"])
        }
        #expect(try await !send(as: set(secret, kind)).needsLogin)
        #expect(server.requests.map(\.headers.isEmpty) == [false, true])
    }

    @Test(arguments: [(CredentialKind.bearer, "new"), (.cookies, "shop.example\tFALSE\t/\tFALSE\t0\ts\tnew")])
    func a401NeedsALoginUnlessTheSecretWasJustSet(kind: CredentialKind, secret: String) async throws {
        let identity = try await set(secret.replacing("new", with: "old"), kind)
        server.answer { _ in RawResponse(status: 401) }
        #expect(try await send(as: identity).needsLogin)
        server.answer { request in
            if request.headers.contains(where: { $0.value.hasSuffix("new") }) { return RawResponse(status: 200) }
            try await set(secret, kind)
            return RawResponse(status: 401, headers: [.setCookie: "s=anonymous"])
        }
        #expect(try await send(as: identity).status == 200)
        #expect(server.requests.count == 3)
    }

    @Test func cookiesThatCannotBeSavedAreReportedAndTheAnswerStands() async throws {
        let identity = try await set("", .cookies)
        let events = Mutex<[String]>([])
        store.observe { event in events.withLock { $0.append("\(event)") } }
        server.answer { _ in RawResponse(status: 200, headers: [.setCookie: "s=1"]) }
        storage.isFull.store(true, ordering: .relaxed)
        #expect(try await send(as: identity).status == 200)
        storage.isFull.store(false, ordering: .relaxed)
        #expect(try await send(as: identity).headers.isEmpty)
        #expect(try await store.cookies(of: "ada").map(\.name) == [Data("s".utf8)])
        #expect(events.withLock { $0.map { $0.prefix(7) } } == ["cookies", "changed"])
    }

    @Test func learningWritesOnlyChangesAndSparesAnOperatorsCredential() async throws {
        let first = try await store.learn([.authorization: "one"], as: "cashier", origin: shop)
        let writes = storage.writes.load(ordering: .relaxed)
        try await store.learn([.authorization: "one"], as: "cashier", origin: shop)
        #expect(storage.writes.load(ordering: .relaxed) == writes)
        try await store.learn([.authorization: "two"], as: "cashier", origin: shop)
        try await send(as: first.identity)
        #expect(server.requests.last?.headers[.authorization] == "two")
        try await set("device")
        await #expect(throws: InputError.self) { try await store.learn([.authorization: "x"], as: "ada", origin: shop) }
    }

    @Test(arguments: ["t0k", "t0k\n", "\u{FEFF}t0k\r\n\r\n", " Bearer t0k "])
    func aTokenIsTheSameHoweverItWasSaved(text: String) async throws {
        try await send(as: set(text))
        #expect(server.requests.last?.headers[.authorization] == "Bearer t0k")
    }

    @Test(arguments: [
        (CredentialKind.bearer, "\n", "empty"), (.bearer, "hunter2\nX: y", "one line"),
        (.basic, "hunter2", "USER:PASSWORD"),
        (.webhookSecret, "hunter2", "whsec_"), (.webhookSecret, "whsec_hunter2!", "base64"),
        (.oauth2, "hunter2", "JSON"),
        (.oauth2, #"{"refresh_tokn": "hunter2"}"#, "did you mean refresh_token"),
        (.oauth2, #"{"token_url": "https://a.example", "client_secret": "hunter2"}"#, "client_id"),
    ])
    func aBadSecretIsRefusedWithoutBeingQuoted(kind: CredentialKind, text: String, cause: String) async throws {
        let error = try #require(await #expect(throws: InputError.self) { try await set(text, kind) })
        #expect(error.description.contains(cause) && !error.description.contains("hunter2"))
        #expect(store.all.isEmpty)
    }
}
