import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueueHTTPServer

@Suite struct ServerReplyTests {
    @Test func headersGoOutAsTheHandlerWroteThem() async throws {
        try await withServer { _ in
            var response = RawResponse(text: "abc")
            response.headers = [
                .date: "Sun, 06 Nov 1994 08:49:37 GMT", "set-cookie": "a=1", "Set-Cookie": "b=2", "Empty": "",
                "Tab": "a\tb", .contentLength: "99", .transferEncoding: "chunked",
            ]
            response.headers.append(Header("Latin", bytes: [0xE9]))
            return response
        } _: { client, _ throws in
            let reply = try await client.roundTrip("GET /")
            #expect(
                reply.head.fields(separatedBy: "\n").map(\.trimmed) == [
                    "HTTP/1.1 200 OK", "Date: Sun, 06 Nov 1994 08:49:37 GMT", "set-cookie: a=1", "Set-Cookie: b=2",
                    "Empty:", "Tab: a\tb", "Latin: \u{E9}", "Content-Length: 3", "", "",
                ])
        }
    }

    @Test(arguments: [RawResponse(status: 200, headers: ["A": "1\r\nB: 2"]), RawResponse(status: 99)])
    func aReplyThatHTTPForbidsIsNotSent(response: RawResponse) async throws {
        try await withServer(handler: { _ in response }) { client, _ throws in
            let reply = try await client.roundTrip("GET /")
            #expect(reply.status == 502 && !reply.head.contains("B: 2"))
        }
    }

    @Test(arguments: [
        ("HEAD /", RawResponse(text: "abc"), "3"),
        ("HEAD /", RawResponse(status: 200, headers: [.contentLength: "1234"]), "1234"),
        ("HEAD /", RawResponse(status: 200, body: RawBody(stream: ScriptedBody { _ in Data([1]) })), nil),
        ("HEAD /", RawResponse(status: 200), nil),
        ("GET /", RawResponse(status: 204, body: RawBody(Data([1]))), nil),
        ("GET /", RawResponse(status: 304), nil),
        ("GET /", RawResponse(status: 304, headers: [.contentLength: "7"]), "7"),
    ])
    func someRepliesHaveNoBody(line: String, response: RawResponse, length: String?) async throws {
        try await withServer(handler: { $0.target == "/" ? response : RawResponse(text: "next") }) {
            client, _ throws in
            try await client.send(RawClient.head(line) + RawClient.head("GET /next"))
            let head = try await client.readHead()
            #expect(head.contains("Content-Length: \(length ?? "")") == (length != nil), "\(head)")
            if head.contains("Connection: close") {
                #expect(try await client.readToEnd() == "")
                #expect(length == nil && response.status != 204)
                return
            }
            let next = try await client.readReply()
            #expect(next.head.hasPrefix("HTTP/1.1 200") && next.body == "next", "\(head) \(next)")
        }
    }

    @Test(arguments: SocketKind.allCases)
    func eventsAreSentAsTheyCome(on kind: SocketKind) async throws {
        let allowed = SharedValue(0)
        let events = ScriptedBody { number in
            try await eventually { allowed.value > number }
            return number < 3 ? Data("data: \(number)\n\n".utf8) : nil
        }
        try await withServer(on: kind, handler: { _ in RawResponse(status: 200, body: RawBody(stream: events)) }) {
            client, _ throws in
            #expect(try await client.roundTrip("GET /").head.contains("Transfer-Encoding: chunked"))
            for number in 0..<3 {
                allowed.value += 1
                #expect(try await client.read(through: "\n\n\r\n") == "9\r\ndata: \(number)\n\n\r\n")
            }
            allowed.value += 1
            #expect(try await client.readHead() == "0\r\n\r\n")
        }
    }

    @Test func aReplyWaitsForItsReader() async throws {
        let body = ScriptedBody { $0 < 64 ? Data(repeating: UInt8($0), count: 100_000) : nil }
        try await withServer { _ in
            RawResponse(status: 200, body: RawBody(stream: body, length: 6_400_000))
        } _: { client, _ throws in
            try await client.send(RawClient.head("GET /"))
            for _ in 0..<200 { try await EventLoop.shared().result {} }
            #expect(body.calls.value < 10)
            #expect(try await client.readHead().contains("Content-Length: 6400000"))
            let expected = (0..<64).reduce(into: []) { $0 += [UInt8](repeating: $1, count: 100_000) }
            let isIntact = try await client.readBytes(6_400_000) == expected
            #expect(isIntact)
            #expect(body.calls.value == 65)
        }
    }

    @Test(arguments: [(nil, true), (9, true), (6, true), (9, false), (4, false)] as [(Int?, Bool)])
    func aBrokenBodyNeverLooksWhole(length: Int?, throwsAtEnd: Bool) async throws {
        let body = ScriptedBody { number in
            if number == 2, throwsAtEnd { throw InputError("broken") }
            return number < 2 ? Data("abc".utf8) : nil
        }
        try await withServer(handler: { _ in RawResponse(status: 200, body: RawBody(stream: body, length: length)) }) {
            client, _ throws in
            try await client.send(RawClient.head("GET /"))
            #expect(try await client.readHead().hasPrefix("HTTP/1.1 200"))
            let rest = try await client.readToEnd()
            #expect(rest.contains("abc") && rest.utf8.count < length ?? .max && !rest.hasSuffix("0\r\n\r\n"))
        }
    }

    @Test func anEmptyBodyIsStillReadToItsEnd() async throws {
        let body = RawBody(stream: ScriptedBody { _ in throw HTTPProblem(status: 502, detail: "broken") }, length: 0)
        try await withServer(handler: { _ in RawResponse(status: 200, body: body) }) { client, _ throws in
            #expect(try await client.roundTrip("GET /").status == 502)
        }
    }

    @Test func aBrokenBodyResetsAnHTTP10Client() async throws {
        let body = ScriptedBody { _ in throw InputError("broken") }
        try await withServer(on: .tcp, handler: { _ in RawResponse(status: 200, body: RawBody(stream: body)) }) {
            client, _ throws in
            try await client.send("GET / HTTP/1.0\r\n\r\n")
            _ = try await client.readToEnd()
            #expect(client.wasReset)
        }
    }

    @Test(arguments: SocketKind.allCases)
    func aReaderThatLeavesCancelsTheBody(on kind: SocketKind) async throws {
        let wasCancelled = SharedValue(false)
        let body = ScriptedBody { _ in
            try? await Task.sleep(for: .seconds(600))
            wasCancelled.value = Task.isCancelled
            return nil
        }
        try await withServer(on: kind, handler: { _ in RawResponse(status: 200, body: RawBody(stream: body)) }) {
            client, _ throws in
            #expect(try await client.roundTrip("GET /").status == 200)
            client.hangUp()
            try await eventually { wasCancelled.value }
        }
    }

    @Test func interimResponsesComeFirstButNotToHTTP10() async throws {
        try await withServer { _ in
            var response = RawResponse(text: "final")
            response.interim = [(103, ["Link": "</a.css>"]), (101, [:])]
            return response
        } _: { client, _ throws in
            #expect(try await client.roundTrip("GET /").head == "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
            #expect(try await client.readReply().body == "final")
            try await client.send("GET / HTTP/1.0\r\n\r\n")
            #expect(try await client.readReply().body == "final")
        }
    }

    @Test func aPreparedResponseIsReused() async throws {
        let prepared = try #require(PreparedResponse(RawResponse(text: "fast")))
        try await withServer { request, _ in
            request.target == "/fast" ? .ready(prepared) : .task { RawResponse(text: "slow") }
        } _: { client, _ throws in
            for _ in 0..<3 {
                #expect(try await client.roundTrip("GET /fast").body == "fast")
                try await client.send(RawClient.head("HEAD /fast"))
                #expect(try await client.readHead().contains("Content-Length: 4"))
                let reply = try await client.roundTrip("GET /other")
                #expect(reply.head.hasPrefix("HTTP/1.1 200") && reply.body == "slow")
            }
        }
    }

    @Test func aPreparedResponseToAnUnreadUploadEndsTheConnection() async throws {
        let prepared = try #require(PreparedResponse(RawResponse(text: "early")))
        try await withServer(replying: { _, _ in .ready(prepared) }) { client, _ throws in
            #expect(try await client.roundTrip("PUT /", "Content-Length: 100000").body == "early")
            #expect(try await client.readToEnd() == "")
        }
    }

    @Test func aResponderAnswersItsOwnRequestFromAnyThread() async throws {
        let responders = SharedValue<[Responder]>([])
        try await withServer { _, responder in
            responders.value.append(responder)
            return .later(cancelling: nil)
        } _: { client, _ throws in
            for number in 0..<2 {
                try await client.send(RawClient.head("GET /"))
                try await eventually { responders.value.count > number }
                if number > 0 {
                    // A repeated call for the first request must not answer the second.
                    responders.value[0].send { RawResponse(text: "stale") }
                    for _ in 0..<10 { try await EventLoop.shared().result {} }
                }
                responders.value[number].send { RawResponse(text: "\(number)") }
                let reply = try await client.readReply()
                #expect(reply.body == "\(number)")
            }
        }
    }

    @Test func hangingUpCancelsTheTaskOfALaterReply() async throws {
        let stage = SharedValue(0)
        try await withServer { _, _ in
            .later(
                cancelling: Task {
                    stage.value = 1
                    try? await Task.sleep(for: .seconds(600))
                    stage.value = 2
                })
        } _: { client, _ throws in
            try await client.send(RawClient.head("GET /"))
            try await eventually { stage.value == 1 }
            client.hangUp()
            try await eventually { stage.value == 2 }
        }
    }

    @Test func errorsBecomeProblems() async throws {
        try await withServer { request in
            if request.target == "/input" { throw InputError("a \"bad\" value") }
            throw SystemError("write", code: 28)
        } _: { client, _ throws in
            let reply = try await client.roundTrip("GET /input")
            #expect(reply.head.contains("Content-Type: application/problem+json"))
            #expect(reply.body.trimmed == #"{"detail":"a \"bad\" value","status":400,"title":"Bad Request"}"#)
            #expect(try await client.roundTrip("GET /disk").status == 500)
        }
    }
}
