import FoundationEssentials
import NetQueueCore
import TestSupport
import Testing

@Suite struct FailureTests {
    /// Answers everything, except that it hangs up on the first "/drop" after reading it.
    private func droppingServer() async throws -> LoopbackServer {
        let hasDropped = Shared(false)
        let server = try LoopbackServer { request, connection in
            guard request.target == "/drop", !hasDropped.value else { return connection.respond(200) }
            hasDropped.update { $0 = true }
            connection.close()
        }
        _ = try await send(.get, server.url("/warm"))
        return server
    }

    @Test func refusedConnectionIsOfflineAndUnsent() async throws {
        let server = try LoopbackServer()
        server.stop()
        let error = try await failure { try await send(.post, server.url("/private?token=1")) }
        #expect(error.kind == .offline && !error.mayHaveBeenSent)
        #expect(error.description == "POST \(server.url().origin): cannot connect: connection refused")
    }

    @Test(arguments: [HTTPMethod.post, .put, .delete])
    func writeIsNotSilentlySentAgain(method: HTTPMethod) async throws {
        let server = try await droppingServer()
        let error = try await failure { try await send(method, server.url("/drop"), body: RawBody(Data([1]))) }
        #expect(error.kind == .connectionLost && error.mayHaveBeenSent)
        #expect(server.requests.map(\.connection) == [1, 1])
    }

    @Test func readIsSentAgainOnANewConnection() async throws {
        let server = try await droppingServer()
        #expect(try await send(.get, server.url("/drop")).status == 200)
        #expect(server.requests.map(\.connection) == [1, 1, 2])
    }

    @Test func idleConnectionThatTheServerClosedIsNotUsed() async throws {
        let server = try LoopbackServer {
            $1.respond(200)
            $1.close()
        }
        for _ in 0..<3 {
            #expect(try await send(.post, server.url()).status == 200)
            try await eventually { server.openConnectionCount == 0 }
        }
    }

    @Test func freshConnectionIsNeverShared() async throws {
        let server = try await droppingServer()
        _ = try await send(.post, server.url()) { $0.usesFreshConnection = true }
        _ = try await send(.post, server.url())
        #expect(server.requests.map(\.connection) == [1, 2, 1])
    }

    @Test func connectingOnlySendsNothing() async throws {
        let server = try LoopbackServer()
        #expect(try await send(.post, server.url()) { $0.connectsOnly = true }.status == 204)
        try await eventually { server.connectionCount == 1 && server.openConnectionCount == 0 }
        #expect(server.requests.isEmpty)
    }

    @Test func silentServerTimesOut() async throws {
        let server = try LoopbackServer { _, _ in }
        defer { server.stop() }
        let error = try await failure { try await send(.post, server.url()) { $0.timeout = .milliseconds(50) } }
        #expect(error.kind == .timedOut && error.mayHaveBeenSent)
    }

    @Test func unansweredTunnelIsOffline() async throws {
        let proxy = try LoopbackServer { _, _ in }
        let error = try await failure {
            try await send(.post, RawURL("https://localhost:\(proxy.port)/")) {
                $0.proxy = proxy.url().description
                $0.connectTimeout = .milliseconds(50)
            }
        }
        #expect(error.kind == .offline && !error.mayHaveBeenSent)
    }

    @Test(arguments: ["http", "bogus", "ht tp"]) func proxyFailureHidesItsPassword(scheme: String) async throws {
        let proxy = try LoopbackServer { $1.respond(407) }
        let error = try await failure {
            try await send(.post, RawURL("https://localhost:\(proxy.port)/")) {
                $0.proxy = "\(scheme)://me:secret@127.0.0.1:\(proxy.port)"
            }
        }
        #expect(error.kind == .offline && !error.mayHaveBeenSent)
        #expect(!error.description.contains("secret"))
        #expect(error.message.contains("status 407") == (scheme == "http"))
    }

    @Test(arguments: [true, false]) func missingCertificateFileIsLocal(isAuthority: Bool) async throws {
        let server = try LoopbackServer { $1.close() }
        let folder = try TemporaryFolder()
        let error = try await failure {
            try await send(.get, RawURL("https://127.0.0.1:\(server.port)/")) {
                if isAuthority { $0.caFile = folder["none.pem"] } else { $0.clientCertificate = folder["none.pem"] }
            }
        }
        #expect(error.kind == .local && error.message.contains("none.pem"))
        server.stop()
    }

    @Test func cancellingHangsUp() async throws {
        let server = try LoopbackServer { _, _ in }
        let sending = Task { try await send(.get, server.url()) }
        try await eventually { server.requests.count == 1 }
        sending.cancel()
        await #expect(throws: CancellationError.self) { try await sending.value }
        try await eventually { server.openConnectionCount == 0 }
    }

    @Test func aCancellationDuringTheHandshakeIsNoSend() async throws {
        let server = try LoopbackServer { _, _ in }
        let url = try RawURL("https://127.0.0.1:\(server.port)/")
        let sending = Task { try await send(.post, url) { $0.reportsUnsentCancellation = true } }
        try await eventually { server.openConnectionCount == 1 }
        sending.cancel()
        let error = try await failure { try await sending.value }
        #expect(error.cause == .cancelled && !error.mayHaveBeenSent)
    }

    @Test func transfersToOneNameAllGetItsAddress() async throws {
        let server = try LoopbackServer()
        let url = try RawURL("http://localhost:\(server.port)/")
        try await withThrowingTaskGroup { group in
            for _ in 0..<20 { group.addTask { _ = try await send(.post, url) } }
            try await group.waitForAll()
        }
        #expect(server.requests.count == 20)
    }
}
