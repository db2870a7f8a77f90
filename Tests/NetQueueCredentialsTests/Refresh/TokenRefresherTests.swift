import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueTesting
import Synchronization
import TestSupport
import Testing

@testable import NetQueueCredentials

struct TokenRefresherTests {
    private let server = TokenServer()
    private let clock = ManualClock()
    private let storage = FillingStorage()
    private let store: CredentialStore

    init() async throws {
        store = try await CredentialStore(storage: storage, isShared: false, time: clock)
        try await store.set("shop", to: Secret(.oauth2, from: Data(TokenServer.grant.utf8)), origins: [shop])
    }

    private func send(through other: CredentialStore? = nil) async throws -> RawResponse {
        try await (other ?? store).authStep.send(get(as: Identity(name: "shop")), next: server)
    }

    @Test func fifty401sFromTwoStoresCostOneRefresh() async throws {
        let folder = try TemporaryFolder()
        let open = { try await CredentialStore(storage: SQLiteStorage(path: folder["db"])) }
        try await open().set("shop", to: Secret(.oauth2, from: Data(TokenServer.grant.utf8)), origins: [shop])
        let stores = try await [open(), open()]
        let arrivals = Atomic(0)
        server.state.withLock { state in
            state.onAPIRequest = { arrivals.add(1, ordering: .relaxed) }
            state.onTokenRequest = { try await eventually { arrivals.load(ordering: .relaxed) >= 50 } }
        }
        try await withThrowingTaskGroup { group in
            for index in 0..<50 { group.addTask { try await send(through: stores[index % 2]).status } }
            for try await status in group { #expect(status == 200) }
        }
        #expect(server.tokenRequests.count == 1)
        #expect(server.tokenRequests.first?.headers[.authorization] == "Basic dGlsbDpzJTI2Y3JldA==")
    }

    @Test func anExpiredTokenIsRenewedWithTheRotatedOneAfterARestart() async throws {
        #expect(try await send().status == 200)
        clock.advance(by: .seconds(3600))
        #expect(try await send(through: CredentialStore(storage: storage, time: clock)).status == 200)
        #expect(server.tokenRequests.count == 2)
    }

    @Test func aRotatedTokenThatCannotBeSavedIsNeitherUsedNorLost() async throws {
        storage.isFull.store(true, ordering: .relaxed)
        #expect(await #expect(throws: RequestError.self) { try await send() }?.kind == .local)
        storage.isFull.store(false, ordering: .relaxed)
        #expect(try await send().status == 200)
        #expect(server.tokenRequests.count == 1)
    }

    @Test func aCancelledCallerDoesNotLoseTheRotatedToken() async throws {
        let asked = Mutex(false)
        let released = Mutex(false)
        server.state.withLock {
            $0.onTokenRequest = {
                asked.withLock { $0 = true }
                try await eventually { released.withLock { $0 } }
            }
        }
        let caller = Task { try await send() }
        try await eventually { asked.withLock { $0 } }
        caller.cancel()
        await #expect(throws: CancellationError.self) { try await caller.value }
        released.withLock { $0 = true }
        #expect(try await send().status == 200)
        #expect(server.tokenRequests.count == 1)
    }

    @Test func aRefusedRefreshNeedsALoginAndIsNotAskedForEachJob() async throws {
        server.state.withLock { $0.refreshToken = "revoked" }
        for _ in 0..<3 { #expect(try await send().needsLogin) }
        #expect(server.tokenRequests.count == 1)
    }

    @Test func aRefusalBeforeSendingThrows() async throws {
        _ = try await send()
        server.state.withLock { $0.refreshToken = "revoked" }
        clock.advance(by: .seconds(3600))
        let error = try #require(await #expect(throws: RequestError.self) { try await send() })
        #expect(error.kind == .loginNeeded && !error.mayHaveBeenSent)
        #expect(error.message.contains("\"shop\"") && error.message.contains("invalid_grant"))
    }

    @Test func a401ToAFreshTokenIsReturnedPlainly() async throws {
        server.state.withLock { $0.acceptsTokens = false }
        let response = try await send()
        #expect(response.status == 401 && !response.needsLogin && server.tokenRequests.count == 1)
    }

    @Test func anUnreachableTokenEndpointIsOfflineAndWritesNothing() async throws {
        server.state.withLock {
            $0.onTokenRequest = { throw RequestError(.timedOut, "timed out", mayHaveBeenSent: true) }
        }
        let before = storage.writes.load(ordering: .relaxed)
        let error = try #require(await #expect(throws: RequestError.self) { try await send() })
        #expect(error.kind == .offline && !error.mayHaveBeenSent)
        #expect(storage.writes.load(ordering: .relaxed) == before)
    }

    @Test(arguments: [(200, "<html>portal"), (302, ""), (429, ""), (503, ""), (200, #"{"access_token": "a\r\nb"}"#)])
    func anAnswerWithoutAVerdictIsNotARefusal(status: Int, body: String) {
        #expect(
            RefreshResult(RawResponse(status: status), body: Data(body.utf8), from: shop, at: clock.now)
                == .unavailable(.init(cause: "its token endpoint, \(shop), answered \(status) without a token")))
    }

    @Test func anAppWaitsOutRetryAfterAndCanGiveItsTokenEndpointItsOwnOptions() async throws {
        let endpoint = FakeTransport { _ in RawResponse(status: 429, headers: [.retryAfter: "60"]) }
        var grant = try OAuth2(tokenURL: "https://auth.example/token", refreshToken: "r")
        grant.params = ["resource": "api"]
        let step = Credential.oauth2(grant, time: clock, transfer: TransferOptions()).step(defaultOrigin: nil)
        var request = try get()
        request.transfer.caFile = "/shop.pem"
        for (seconds, count) in [(0, 1), (59, 1), (1, 2)] {
            clock.advance(by: .seconds(seconds))
            let error = await #expect(throws: RequestError.self) { try await step.send(request, next: endpoint) }
            #expect(error?.kind == .offline && endpoint.requests.count == count)
        }
        #expect(endpoint.requests[0].transfer.caFile == nil)
        #expect(endpoint.requests[0].body.data == Data("grant_type=refresh_token&refresh_token=r&resource=api".utf8))
    }

    @Test func aLeaseWhoseHolderDiedIsTakenOver() async throws {
        let storage = TransientStorage()
        await storage.write(Data("dead".utf8), for: "lease")
        let lease = RefreshLease(storage: storage, key: "lease", timeout: .milliseconds(50))
        #expect(try await lease.withLease { await storage.read("lease") } != Data("dead".utf8))
        #expect(await storage.read("lease") == nil)
    }

    @Test func anAppFindsItsRotatedTokenAgain() async throws {
        let grant = try OAuth2(tokenURL: "https://auth.example/token", clientID: "app", refreshToken: "refresh-0")
        for _ in 0..<2 {
            let credential = Credential.oauth2(grant, storage: storage, time: clock)
            #expect(try await credential.step(defaultOrigin: nil).send(get(), next: server).status == 200)
            clock.advance(by: .seconds(3600))
        }
        let form = try #require(server.tokenRequests.last?.body.data)
        #expect(
            String(decoding: form, as: UTF8.self) == "grant_type=refresh_token&refresh_token=refresh-1&client_id=app")
    }

    @Test func aRefreshClosureRunsOnceAndMayUseItsOwnClient() async throws {
        let calls = Atomic(0)
        let own = Mutex<Credential?>(nil)
        let credential = Credential.token("expired") {
            calls.add(1, ordering: .relaxed)
            let response = try await own.withLock { $0 }?.step(defaultOrigin: nil).send(get(), next: server)
            #expect(response?.status == 401)
            return "access-0"
        }
        own.withLock { $0 = credential }
        try await withThrowingTaskGroup { group in
            for _ in 0..<20 {
                group.addTask { try await credential.step(defaultOrigin: nil).send(get(), next: server).status }
            }
            for try await status in group { #expect(status == 200) }
        }
        #expect(calls.load(ordering: .relaxed) == 1)
    }

    @Test(arguments: [(400, RequestError.Kind.loginNeeded), (408, .offline), (429, .offline), (503, .offline)])
    func anAppsTokenEndpointIsJudgedAsOAuthsIs(status: Int, kind: RequestError.Kind) async throws {
        let credential = Credential.token {
            var error = RequestError(.unexpectedResponse, "the server answered \(status)")
            error.response = RawResponse(status: status)
            throw error
        }
        let error = await #expect(throws: RequestError.self) {
            try await credential.step(defaultOrigin: shop).send(get(), next: server)
        }
        #expect(error?.kind == kind)
    }
}

struct UnsavedGrantTests {
    @Test func aGrantThatCouldNotBeSavedOutranksAnotherDaemonsRefusal() async throws {
        let server = TokenServer()
        let storage = FillingStorage()
        func send(through store: CredentialStore) async throws -> RawResponse {
            try await store.authStep.send(get(as: Identity(name: "shop")), next: server)
        }
        // Each keeps its leases to itself, which saves waiting for the one that the outage leaves behind.
        let first = try await CredentialStore(storage: storage, isShared: false)
        try await first.set("shop", to: Secret(.oauth2, from: Data(TokenServer.grant.utf8)), origins: [shop])
        let second = try await CredentialStore(storage: storage, isShared: false)

        storage.isFull.store(true, ordering: .relaxed)
        await #expect(throws: RequestError.self) { try await send(through: first) }
        storage.isFull.store(false, ordering: .relaxed)
        // The stored refresh token is spent.
        #expect(try await send(through: second).needsLogin)

        #expect(try await send(through: first).status == 200)
        _ = try await second.catchUp(with: nil)
        #expect(try await send(through: second).status == 200)
        #expect(server.tokenRequests.count == 2)
    }
}
