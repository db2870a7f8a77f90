import FoundationEssentials
import NetQueueCore
import Synchronization
import Testing

@testable import NetQueueCredentials

struct UnsavedGrantTests {
    @Test func aGrantThatCouldNotBeSavedOutranksAnotherDaemonsRefusal() async throws {
        let (server, storage) = (TokenServer(), FillingStorage())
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
