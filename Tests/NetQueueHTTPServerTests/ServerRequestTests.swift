import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueueHTTPServer

@Suite struct ServerRequestTests {
    private let measure: AsyncHandler = { request in
        let body = try await request.body.collect(upTo: 64 << 20)
        return RawResponse(text: "\(request.body.data == nil ? "stream" : "memory") \(Digest(of: body))")
    }

    @Test(arguments: SocketKind.allCases)
    func aRequestArrivesByteForByte(on kind: SocketKind) async throws {
        let seen = SharedValue<ServerRequest?>(nil)
        try await withServer(on: kind) { request in
            seen.value = request
            return RawResponse(text: "\(try EventLoop.shared().isCurrent)")
        } _: { client, _ throws in
            let headers = "b: 1\r\nA:\r\nB: caf\u{E9}\t2  \r\nCookie: a=\"1\"; b=2\r\nContent-Length: 3"
            #expect(
                try await client.roundTrip("PROPFIND /a%2Fb/../c+d?x=%00&y=+&&", headers, body: "a\0c").body == "true")
        }
        let request = try #require(seen.value)
        #expect(request.method.rawValue == "PROPFIND")
        #expect(request.target == "/a%2Fb/../c+d?x=%00&y=+&&")
        #expect(request.headers.map(\.name.rawValue) == ["Host", "b", "A", "B", "Cookie", "Content-Length"])
        #expect(request.headers[2].value == "")
        #expect(request.headers[3].valueBytes == Data("caf".utf8) + [0xE9, 9, 0x32])
        #expect(request.headers[4].value == "a=\"1\"; b=2")
        #expect(request.body.data == Data("a\0c".utf8))
    }

    @Test func aQueryMayHaveThousandsOfParameters() async throws {
        let target = "/?" + String(repeating: "a=1&", count: 2000)
        try await withServer(handler: { RawResponse(text: $0.target) }) { client, _ throws in
            #expect(try await client.roundTrip("GET \(target)").body == target)
        }
    }

    @Test func pipelinedRequestsAreAnsweredInOrder() async throws {
        try await withServer(handler: { RawResponse(text: $0.target) }) { client, _ throws in
            try await client.send((0..<50).map { RawClient.head("GET /\($0)") }.joined())
            for number in 0..<50 { #expect(try await client.readReply().body == "/\(number)") }
        }
    }

    @Test(arguments: [(0, "memory"), (65536, "memory"), (65537, "stream"), (3 << 20, "stream")])
    func onlySmallBodiesAreHeldInMemory(size: Int, place: String) async throws {
        let body = SecureRandom.bytes(size)
        try await withServer(handler: measure) { client, _ throws in
            for _ in 0..<2 {
                try await client.send(Array(RawClient.head("PUT /", "Content-Length: \(size)").utf8) + body)
                #expect(try await client.readReply().body == "\(place) \(Digest(of: body))")
            }
        }
    }

    @Test(arguments: ["", "abc", String(repeating: "x", count: 700)])
    func aChunkedBodyStreams(text: String) async throws {
        let chunks = text.map { "1\r\n\($0)\r\n" }.joined() + "0\r\n\r\n"
        try await withServer(handler: measure) { client, _ throws in
            let reply = try await client.roundTrip("POST /", "Transfer-Encoding: chunked", body: chunks)
            #expect(reply.body == "stream \(Digest(of: Data(text.utf8)))")
        }
    }

    @Test func anUploadWaitsForItsHandler() async throws {
        let mayGoOn = SharedValue(false)
        try await withServer { request in
            var total = 0
            for try await chunk in request.body {
                total += chunk.count
                try await eventually { mayGoOn.value }
            }
            return RawResponse(text: "\(total)")
        } _: { client, _ throws in
            var rest = [UInt8](repeating: 7, count: 16 << 20)[...]
            try await client.send(RawClient.head("PUT /", "Content-Length: \(rest.count)"))
            for _ in 0..<200 {
                rest = rest.dropFirst(try client.sendWithoutBlocking(rest))
                try await EventLoop.shared().result {}
            }
            #expect(rest.count > 14 << 20)
            mayGoOn.value = true
            try await client.send(Array(rest))
            #expect(try await client.readReply().body == "\(16 << 20)")
        }
    }

    @Test(arguments: SocketKind.allCases, ["Content-Length: 100000", "Transfer-Encoding: chunked"])
    func aClientThatLeavesHalfwayMakesTheBodyThrow(on kind: SocketKind, framing: String) async throws {
        let outcome = SharedValue("")
        try await withServer(on: kind) { request in
            do {
                for try await _ in request.body { outcome.value = "reading" }
                outcome.value = "whole"
            } catch {
                outcome.value = "threw"
            }
            return RawResponse(status: 204)
        } _: { client, _ throws in
            try await client.send(RawClient.head("PUT /", framing) + "3\r\nabc\r\n")
            try await eventually { outcome.value == "reading" }
            client.hangUp()
            try await eventually { outcome.value != "reading" }
            #expect(outcome.value == "threw")
        }
    }

    @Test(arguments: SocketKind.allCases)
    func hangingUpCancelsTheHandler(on kind: SocketKind) async throws {
        let answers = SharedValue<[Bool]>([])
        try await withServer(on: kind) { request in
            answers.value.append(request.hasCallerLeft)
            try? await Task.sleep(for: .seconds(600))
            answers.value.append(request.hasCallerLeft)
            return RawResponse(status: 204)
        } _: { client, _ throws in
            try await client.send(RawClient.head("GET /"))
            try await eventually { answers.value.count == 1 }
            client.hangUp()
            try await eventually { answers.value.count == 2 }
            #expect(answers.value == [false, true])
        }
    }

    @Test func aUnixClientMayStopSendingAndStillBeAnswered() async throws {
        let hasStopped = SharedValue(false)
        try await withServer { request in
            try await eventually { hasStopped.value }
            return RawResponse(text: "\(request.hasCallerLeft)")
        } _: { client, _ throws in
            try await client.send(RawClient.head("GET /"))
            client.stopSending()
            hasStopped.value = true
            #expect(try await client.readReply().body == "false")
        }
    }

    @Test func continueIsSentOnlyOnceTheBodyIsWanted() async throws {
        try await withServer { request in
            guard request.target == "/yes" else { throw HTTPProblem(status: 403, detail: "no") }
            return RawResponse(text: "\(try await request.body.collect(upTo: 1 << 20).count)")
        } _: { client, server throws in
            let headers = "Expect: 100-continue\r\nContent-Length: 100000"
            #expect(try await client.roundTrip("PUT /yes", headers).status == 100)
            try await client.send([UInt8](repeating: 1, count: 100_000))
            #expect(try await client.readReply().body == "100000")
            #expect(try await client.roundTrip("PUT /no", headers).status == 403)
            #expect(try await client.readToEnd() == "")
        }
    }

    @Test(arguments: SocketKind.allCases, [false, true])
    func aRefusalReachesAClientThatIsStillSending(on kind: SocketKind, isChunked: Bool) async throws {
        try await withServer(on: kind, handler: { _ in throw HTTPProblem(status: 403, detail: "no") }) {
            client, _ throws in
            // The first is drained, which keeps the connection. The second is too large for that.
            for size in [200_000, 4 << 20] {
                let framing = isChunked ? "Transfer-Encoding: chunked" : "Content-Length: \(size)"
                try await client.send(RawClient.head("PUT /", framing))
                if isChunked { try await client.send(String(size, radix: 16) + "\r\n") }
                try await client.send([UInt8](repeating: 1, count: size))
                if isChunked { try await client.send("\r\n0\r\n\r\n") }
                let reply = try await client.readReply()
                #expect(reply.body == #"{"detail":"no","status":403,"title":"Forbidden"}"# + "\n")
                #expect(reply.head.contains("Connection: close") == (size > 200_000))
            }
        }
    }
}
