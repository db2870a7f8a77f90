import FoundationEssentials
import Glibc
import NetQueueCore
import TestSupport
import Testing

@Suite struct SlowLinkTests {
    /// Writes `start`, and then `piece` every 50 ms until the client leaves or `count` have gone.
    private func trickling(_ start: String, then piece: String, count: Int = .max) throws -> LoopbackServer {
        try LoopbackServer { _, connection in
            connection.write(start)
            for _ in 0..<count {
                usleep(50_000)
                guard connection.write(piece) else { return }
            }
            connection.close()
        }
    }

    @Test(arguments: [0, 300_000], ["x", ""])
    func slowBodyIsCutAfterWhatArrived(fastStart: Int, piece: String) async throws {
        let server = try trickling("HTTP/1.1 200 OK\r\n\r\nx" + String(repeating: "x", count: fastStart), then: piece)
        defer { server.stop() }
        let response = try await send(.post, server.url()) {
            $0.timeout = .seconds(2)
            $0.cutsSlowResponse = true
        }
        var received = 0
        let error = try await failure { for try await chunk in response.body { received += chunk.count } }
        #expect(error.kind == .timedOut && error.cause == .tooSlow && error.mayHaveBeenSent)
        #expect(response.status == 200 && received > fastStart)
    }

    @Test(arguments: [(1, false), (1000, true)])
    func bodyThatIsReadOrFastEnoughOutlastsTheTimeout(size: Int, cuts: Bool) async throws {
        let server = try trickling("HTTP/1.1 200 OK\r\n\r\n", then: String(repeating: "x", count: size), count: 60)
        defer { server.stop() }
        let response = try await send(.get, server.url()) {
            $0.timeout = .seconds(2)
            $0.cutsSlowResponse = cuts
        }
        #expect(try await response.text().count == 60 * size)
    }

    @Test(arguments: [
        ("HTTP/1.1 200 OK\r\n", "A: b\r\n"), ("HTTP/1.1 200 OK\r\nA: ", "b"), ("", "HTTP/1.1 102 Processing\r\n\r\n"),
    ])
    func endlessHeadIsNoAnswer(start: String, piece: String) async throws {
        let server = try trickling(start, then: piece)
        defer { server.stop() }
        let error = try await failure { try await send(.post, server.url()) { $0.timeout = .milliseconds(500) } }
        #expect(error.kind == .timedOut && error.cause == nil && error.mayHaveBeenSent)
    }

    @Test func floodOfInterimResponsesIsNoAnswer() async throws {
        let hint = "HTTP/1.1 103 Hints\r\nLink: \(String(repeating: "x", count: 1000))\r\n\r\n"
        let server = try trickling("", then: String(repeating: hint, count: 300))
        defer { server.stop() }
        let error = try await failure { try await send(.post, server.url()) }
        #expect(error.kind == .timedOut && error.cause == nil && error.mayHaveBeenSent)
    }

    @Test(arguments: [(1, 150_000), (300, 1000)]) func oversizedHeadKeepsItsStatus(lines: Int, size: Int) async throws {
        let line = "A: \(String(repeating: "x", count: size))\r\n"
        let server = try LoopbackServer {
            $1.write("HTTP/1.1 201 Made\r\n\(String(repeating: line, count: lines))\r\n")
        }
        defer { server.stop() }
        let error = try await failure { try await send(.post, server.url()) }
        #expect(error.kind == .tooLarge && error.cause == .headTooLarge && error.mayHaveBeenSent)
        #expect(error.response?.status == 201)
    }

    @Test func firstTimeoutRetiresOnlyThatServersIdleConnections() async throws {
        let held = Shared<[LoopbackConnection]>([])
        let server = try LoopbackServer { request, connection in
            if request.target == "/hold" { held.update { $0.append(connection) } }
            if request.connection > 9 { connection.respond(200) }
        }
        let other = try LoopbackServer()
        defer { server.stop() }
        _ = try await send(.post, other.url())
        let warming = (0..<8).map { _ in Task { try await send(.post, server.url("/hold")) } }
        try await eventually { held.value.count == 8 }
        let busy = Task { try await send(.post, server.url("/hold")) }
        try await eventually { held.value.count == 9 }
        for connection in held.value.prefix(8) { connection.respond(200) }
        for task in warming { _ = try await task.value }

        let error = try await failure { try await send(.post, server.url()) { $0.timeout = .milliseconds(100) } }
        #expect(error.kind == .timedOut)
        #expect(try await send(.post, server.url()).status == 200)
        held.value.last?.respond(201)
        #expect(try await busy.value.status == 201)
        _ = try await send(.post, other.url())
        #expect(other.connectionCount == 1)
    }

    @Test(arguments: ["http", "https"]) func proxysRefusalIsUnsentAndNamesIt(scheme: String) async throws {
        let proxy = try LoopbackServer { $1.respond(407) }
        defer { proxy.stop() }
        let error = try await failure {
            try await send(.post, RawURL("\(scheme)://127.0.0.1:\(proxy.port)/")) {
                $0.proxy = "me:secret@127.0.0.1:\(proxy.port)"
            }
        }
        #expect(error.kind == .offline && error.cause == .proxy && !error.mayHaveBeenSent)
        #expect(error.message.hasPrefix("the proxy 127.0.0.1:\(proxy.port) refused"))
    }
}
