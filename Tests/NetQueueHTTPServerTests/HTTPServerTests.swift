import NetQueueCore
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueueHTTPServer

@Suite struct HTTPServerTests {
    @Test(arguments: SocketKind.allCases)
    func closingFinishesRepliesUnderWay(on kind: SocketKind) async throws {
        let hasBegun = SharedValue(false)
        let mayAnswer = SharedValue(false)
        try await withServer(on: kind) { request in
            hasBegun.value = request.target == "/slow"
            try await eventually { !hasBegun.value || mayAnswer.value }
            return RawResponse(text: "done")
        } _: { busy, server throws in
            let idle = try RawClient(server.address)
            #expect(try await idle.roundTrip("GET /").status == 200)
            try await busy.send(RawClient.head("GET /slow"))
            try await eventually { hasBegun.value }
            async let closed: Void = server.close(within: .seconds(600))
            #expect(try await idle.readToEnd() == "")
            #expect(throws: SystemError.self) { try RawClient(server.address) }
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
            try await client.send(RawClient.head("GET /"))
            try await eventually { stage.value == 1 }
            await server.close(within: .milliseconds(1))
            #expect(try await client.readToEnd() == "")
            try await eventually { stage.value == 2 }
        }
    }

    @Test func anAddressIsFreeOnceAcceptingHasStopped() async throws {
        try await withServer(on: .tcp, handler: { _ in RawResponse(text: "old") }) { client, old throws in
            #expect(try await client.roundTrip("GET /").body == "old")
            await old.stopAccepting()
            let new = try await HTTPServer.start(on: ListeningSocket(old.address)) { _, _ in
                .task { RawResponse(text: "new") }
            }
            #expect(try await RawClient(old.address).roundTrip("GET /").body == "new")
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
                            let reply = try await RawClient(server.address).roundTrip("GET /")
                            #expect(reply.status == 204)
                        }
                    }
                }
            }
        }
    }

    @Test func aClosedServerLetsGoOfItsHandler() async throws {
        weak var weakValue: SharedValue<Int>?
        do {
            let held = SharedValue(0)
            weakValue = held
            try await withServer { request in
                held.value += 1
                return RawResponse(status: 200, body: request.body)
            } _: { client, _ throws in
                #expect(try await client.roundTrip("GET /").status == 200)
                try await client.send(RawClient.head("PUT /", "Transfer-Encoding: chunked"))
                try await eventually { held.value == 2 }
            }
        }
        try await eventually { weakValue == nil }
    }
}
