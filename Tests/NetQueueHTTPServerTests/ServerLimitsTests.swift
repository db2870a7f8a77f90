import FoundationEssentials
import NetQueueCore
import TestSupport
import Testing

@testable import NetQueueHTTPServer

@Suite struct ServerLimitsTests {
    private let accept: AsyncHandler = { request in
        RawResponse(text: "\(try await request.body.collect(upTo: .max).count)")
    }

    private func limits(_ change: (inout ServerLimits) -> Void) -> ServerLimits {
        var limits = ServerLimits()
        change(&limits)
        return limits
    }

    private static func filler(_ count: Int) -> String { String(repeating: "x", count: count) }

    @Test(arguments: [
        ("/", 8191, 200), ("/", 8192, 414), ("/v1/send/", 8192, 200), ("/v1/send/", 8193, 414), ("/", 40000, 414),
    ])
    func aRoutesPrefixDoesNotCountAgainstTheTarget(prefix: String, size: Int, status: Int) async throws {
        try await withServer(limits: ServerLimits(routePrefixes: ["/v1/send/"]), handler: accept) { client, _ throws in
            let reply = try await client.roundTrip("GET " + prefix + Self.filler(size))
            #expect(reply.status == status)
            #expect(reply.body.contains("limit of 8 KiB") == (status == 414))
        }
    }

    @Test(arguments: [("X-Big", 1), ("X-Big", 100)], [0, 1])
    func headersMayFillTheirLimitBesideTheLongestTarget(shape: (name: String, lines: Int), excess: Int) async throws {
        let room = Limits.headers - "Host: here\r\n".utf8.count + excess
        let sizes = (0..<shape.lines).map { room / shape.lines + ($0 == 0 ? room % shape.lines : 0) }
        let headers = sizes.map { "\(shape.name): a=" + Self.filler($0 - shape.name.count - 6) }
        try await withServer(handler: accept) { client, _ throws in
            let reply = try await client.roundTrip("GET /" + Self.filler(8191), headers.joined(separator: "\r\n"))
            #expect(reply.status == (excess == 0 ? 200 : 431))
            #expect(reply.body.contains("limit of 32 KiB") == (excess > 0))
        }
    }

    /// libmicrohttpd keeps a second copy of this header, so it alone cannot reach the limit.
    @Test func cookiesMayTake24KiB() async throws {
        let cookies = (0..<6).map { "c\($0)=" + Self.filler(4091) }.joined(separator: "; ")
        try await withServer(handler: accept) { client, _ throws in
            #expect(try await client.roundTrip("GET /" + Self.filler(8191), "Cookie: " + cookies).status == 200)
        }
    }

    @Test(arguments: [(2 << 20, 1, 414), (1, 2 << 20, 431)])
    func aHeadTooLargeToHoldStillGetsItsStatus(target: Int, header: Int, status: Int) async throws {
        try await withServer(handler: accept) { client, _ throws in
            let reply = try await client.roundTrip("GET /" + Self.filler(target), "A: " + Self.filler(header))
            #expect(reply.status == status)
        }
    }

    /// Sizes on both sides of the limit, since a head that is let through and does not fit gets no reply at all.
    @Test(arguments: ["A: b", "A: " + filler(30000), "Cookie: a=" + filler(15000)])
    func aReplysHeadFitsOrBecomesA502(header: String) async throws {
        try await withServer { request in
            let size = Int(request.target.dropFirst()) ?? 0
            return RawResponse(status: 200, headers: ["B": Self.filler(size)], body: RawBody(Data([1])))
        } _: { client, _ throws in
            let room = (64 << 10) - (header.count > 4 ? 30000 : 0)
            var statuses: [Int] = []
            for size in stride(from: room - 2000, through: room + 200, by: 200) {
                let reply = try await client.roundTrip("GET /\(size)", header)
                #expect(reply.status == 200 || reply.status == 502 && reply.body.contains("limit of 64 KiB"))
                statuses.append(reply.status)
            }
            #expect(statuses.first == 200 && statuses.last == 502)
        }
    }

    @Test(arguments: ["4294967297", "9223372036854775808"])
    func aDeclaredBodyIsRefusedBeforeItIsSent(length: String) async throws {
        try await withServer(handler: accept) { client, _ throws in
            let reply = try await client.roundTrip("PUT /", "Content-Length: \(length)\r\nExpect: 100-continue")
            #expect(reply.status == 413 && reply.body.contains("limit of 4 GiB"))
        }
    }

    @Test(arguments: [(1024, 200), (1025, 413), (3 << 20, 413)])
    func aChunkedBodyIsRefusedOnceItPassesTheLimit(size: Int, status: Int) async throws {
        try await withServer(limits: limits { $0.body = 1024 }, handler: accept) { client, _ throws in
            try await client.send(
                RawClient.head("PUT /", "Transfer-Encoding: chunked") + "\(String(size, radix: 16))\r\n")
            try await client.send([UInt8](repeating: 1, count: size) + "\r\n0\r\n\r\n".utf8)
            let reply = try await client.readReply()
            #expect(reply.status == status)
            #expect(reply.body.contains("limit of 1 KiB") == (status == 413))
        }
    }

    @Test(arguments: [
        "Content-Length: 3\r\nContent-Length: 5", "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 5", "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", "Content-Length: 5, 5", "Content-Length: -5",
        "Content-Length : 5", "A: 1\rB: 2",
    ])
    func doubtfulFramingIsRefusedAndEndsTheConnection(headers: String) async throws {
        let wasCalled = SharedValue(false)
        try await withServer { _ in
            wasCalled.value = true
            return RawResponse(status: 204)
        } _: { client, _ throws in
            let reply = try await client.roundTrip("POST /", headers, body: "0\r\n\r\n" + RawClient.head("GET /"))
            // libmicrohttpd 1.0.10 refuses an unknown coding itself, with the 501 of RFC 9112, section 6.1.
            #expect(reply.status == 400 || reply.status == 501 && headers.contains("gzip"))
            #expect(try await !client.readToEnd().contains("HTTP/1.1 2"))
        }
        #expect(!wasCalled.value)
    }

    @Test func aTargetThatIsNotUTF8IsRefusedRatherThanAltered() async throws {
        try await withServer(handler: accept) { client, _ throws in
            #expect(try await client.roundTrip("GET /caf\u{E9}").body.contains("percent-encode"))
        }
    }

    @Test(arguments: SocketKind.allCases)
    func aClientPastTheLimitIsToldAndLaterOnesGetIn(on kind: SocketKind) async throws {
        try await withServer(on: kind, limits: limits { $0.connections = 1 }, handler: accept) {
            client, server throws in
            #expect(try await client.roundTrip("GET /").status == 200)
            let refusal = try await RawClient(server.address).roundTrip("GET /")
            #expect(refusal.status == 503 && refusal.body.contains("limit of 1 open"))
            client.hangUp()
            try await eventually { try await RawClient(server.address).roundTrip("GET /").status == 200 }
        }
    }

    @Test func idleClientsAreClosedButNotThoseThatWaitForUs() async throws {
        let mayAnswer = SharedValue(false)
        try await withServer(limits: limits { $0.idle = .seconds(1) }) { _ in
            try await eventually { mayAnswer.value }
            return RawResponse(text: "late")
        } _: { waiting, server throws in
            try await waiting.send(RawClient.head("GET /"))
            let silent = try RawClient(server.address)
            let stalled = try RawClient(server.address)
            let refusal = try await stalled.roundTrip("PUT /", "Content-Length: 5", body: "ab")
            #expect(refusal.status == 408 && refusal.body.contains("limit of 1s"))
            #expect(try await silent.readToEnd() == "")
            mayAnswer.value = true
            #expect(try await waiting.readReply().body == "late")
        }
    }
}
