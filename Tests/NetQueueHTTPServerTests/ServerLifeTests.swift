import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueueHTTPServer

@Suite struct ServerLifeTests {
    private let folder: TemporaryFolder

    init() throws { folder = try TemporaryFolder() }

    private func mode(of path: String) -> mode_t {
        var status = stat()
        stat(path, &status)
        return status.st_mode & 0o777
    }

    @Test(arguments: SocketKind.allCases)
    func closingFinishesRepliesUnderWay(on kind: SocketKind) async throws {
        let (hasBegun, mayAnswer) = (SharedValue(false), SharedValue(false))
        try await withServer(on: kind) { request in
            hasBegun.value = request.target == "/slow"
            try await eventually { !hasBegun.value || mayAnswer.value }
            return RawResponse(saying: "done")
        } _: { busy, server throws in
            let idle = try WireClient(server.address)
            #expect(try await idle.ask("GET /").status == 200)
            try await busy.send(WireClient.head("GET /slow"))
            try await eventually { hasBegun.value }
            async let closed: Void = server.close(within: .seconds(600))
            #expect(try await idle.readToEnd() == "")
            #expect(throws: SystemError.self) { try WireClient(server.address) }
            mayAnswer.value = true
            let reply = try await busy.readReply()
            #expect(reply.body == "done" && reply.head.contains("Connection: close"))
            await closed
        }
    }

    @Test func closingCutsOffWhatOutlastsTheGrace() async throws {
        let stage = SharedValue(0)
        try await withServer { _ in
            stage.value = 1
            defer { stage.value = 2 }
            try await Task.sleep(for: .seconds(600))
            return RawResponse(status: 204)
        } _: { client, server throws in
            try await client.send(WireClient.head("GET /"))
            try await eventually { stage.value == 1 }
            await server.close(within: .milliseconds(1))
            #expect(try await client.readToEnd() == "")
            try await eventually { stage.value == 2 }
        }
    }

    @Test func anAddressIsFreeOnceAcceptingHasStopped() async throws {
        try await withServer(on: .tcp, handler: { _ in RawResponse(saying: "old") }) { client, old throws in
            #expect(try await client.ask("GET /").body == "old")
            await old.stopAccepting()
            let new = try await HTTPServer.start(on: ListeningSocket(old.address)) { _, _ in
                .task { RawResponse(saying: "new") }
            }
            #expect(try await WireClient(old.address).ask("GET /").body == "new")
            await new.close()
        }
    }

    @Test(arguments: SocketKind.allCases)
    func oneClientsHangUpNeverHitsTheNextToGetItsDescriptor(on kind: SocketKind) async throws {
        try await withServer(on: kind, handler: { _ in RawResponse(status: 204) }) { _, server throws in
            try await withThrowingDiscardingTaskGroup { group in
                for _ in 0..<16 {
                    group.addTask {
                        for _ in 0..<40 {
                            let reply = try await WireClient(server.address).ask("GET /")
                            #expect(reply.status == 204)
                        }
                    }
                }
            }
        }
    }

    @Test func aClosedServerLetsGoOfItsHandler() async throws {
        weak var witness: SharedValue<Int>?
        do {
            let held = SharedValue(0)
            witness = held
            try await withServer { request in
                held.value += 1
                return RawResponse(status: 200, body: request.body)
            } _: { client, _ throws in
                #expect(try await client.ask("GET /").status == 200)
                try await client.send(WireClient.head("PUT /", "Transfer-Encoding: chunked"))
                try await eventually { held.value == 2 }
            }
        }
        try await eventually { witness == nil }
    }

    @Test func aSocketIsPrivateAndIsRemovedWithItsListener() throws {
        let listener = try ListeningSocket(.unix(path: folder["new/s"]), access: .owner)
        #expect(mode(of: folder["new/s"]) == 0o600 && mode(of: folder["new"]) == 0o700)
        listener.close()
        #expect(!Files.exists(folder["new/s"]))
    }

    @Test func aGroupsSocketCanBeReachedByTheGroup() throws {
        let listener = try ListeningSocket(.unix(path: folder["new/s"]), access: .group("no-such-group"))
        #expect(mode(of: folder["new/s"]) == 0o660 && mode(of: folder["new"]) == 0o755)
        listener.close()
    }

    @Test func onlyAStaleSocketIsReplaced() throws {
        let address = ListenAddress.unix(path: folder["s"])
        let first = try ListeningSocket(address, access: .owner)
        let clash = #expect(throws: InputError.self) { try ListeningSocket(address, access: .owner) }
        #expect(clash?.description.contains("already listening") == true)

        try Files.move(folder["s"], to: folder["stale"])
        first.close()
        let second = try ListeningSocket(.unix(path: folder["stale"]), access: .owner)
        _ = try WireClient(second.address)
        second.close()

        try Files.replace(folder["s"], with: Data("precious".utf8))
        #expect(throws: InputError.self) { try ListeningSocket(address, access: .owner) }
        #expect(try Files.read(folder["s"]) == Data("precious".utf8))
    }

    @Test func anInheritedSocketKeepsItsFile() throws {
        let original = try ListeningSocket(.unix(path: folder["s"]), access: .owner)
        let inherited = try ListeningSocket(inheriting: dup(original.descriptor))
        #expect(inherited.address == original.address)
        inherited.close()
        _ = try WireClient(original.address)
        original.close()
    }

    @Test func aLongPathIsReportedWithItsLimit() {
        let error = #expect(throws: InputError.self) {
            try ListeningSocket(.unix(path: folder[String(repeating: "x", count: 99)]))
        }
        #expect(error?.description.contains("Linux allows 107") == true)
    }

    @Test(arguments: [
        ("127.0.0.1:80", "127.0.0.1:80"), ("LocalHost:1", "127.0.0.1:1"), ("[::1]:65535", "[::1]:65535"),
        ("127.9.9.9:80", "127.9.9.9:80"), ("./a.sock", "./a.sock"), ("0.0.0.0:80", nil), ("[::]:80", nil), (":80", nil),
        ("192.0.2.1:80", nil), ("127.0.0.1.example:80", nil), ("127.0.0.1:0", nil), ("127.0.0.1:65536", nil),
        ("8080", nil), ("http://127.0.0.1:80", nil), ("http://127.0.0.1:80/", nil),
    ])
    func onlyLocalAddressesAreRead(text: String, expected: String?) {
        #expect((try? ListenAddress(parsing: text))?.description == expected)
    }
}
