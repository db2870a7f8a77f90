import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueueCurl

@Suite struct RequestTests {
    let server: LoopbackServer

    init() throws { server = try LoopbackServer() }

    @Test func headersGoOutInOrderAndNothingIsAdded() async throws {
        let headers: Headers = [
            "x-b": "1", "X-A": "", "x-b": "2  3", "Content-Length": "99", "Expect": "100-continue",
            "Transfer-Encoding": "chunked",
        ]
        _ = try await send(.post, server.url("/a"), headers: headers, body: RawBody(Data("hi".utf8)))
        let lines = ["POST /a HTTP/1.1", "Host: 127.0.0.1:\(server.port)", "x-b: 1", "X-A:", "x-b: 2  3"]
        #expect(server.requests.map(\.lines) == [lines + ["Content-Length: 2"]])
    }

    @Test(arguments: ["/a/../b/./c", "/a%2Fb+c?x=%2f+&&y", "/café?q=é", "/?", "//x", "/{a}[b]|\"^`%zz"])
    func targetIsUntouched(target: String) async throws {
        _ = try await send(.get, server.url(target))
        #expect(server.requests.map(\.target) == [target])
    }

    @Test func oneHandleServesEveryShapeOfRequestInTurn() async throws {
        let large = String(repeating: "x", count: 2 << 20)
        let shapes: [(HTTPMethod, body: String, length: String?)] = [
            (.post, "", "0"), (.head, "", nil), (.put, "", "0"), (.get, "", nil), (.get, "a\0b", "3"),
            (.put, large, "\(large.count)"), (.delete, "", nil), (.head, "", nil), (.delete, "why", "3"),
            (.patch, "", "0"), (HTTPMethod(rawValue: "PROPFIND"), "", nil),
        ]
        for (method, body, length) in shapes {
            _ = try await send(method, server.url(), body: RawBody(Data(body.utf8))).text()
            let seen = try #require(server.requests.last)
            #expect(seen.method == method.rawValue)
            #expect(seen.body == Data(body.utf8))
            #expect(seen.headers[.contentLength] == length)
            #expect(seen.headers.count == (length == nil ? 1 : 2))
        }
        #expect(server.connectionCount == 1)
    }

    @Test(arguments: [6, nil]) func streamedBodyIsFramedByWhatIsKnown(length: Int?) async throws {
        _ = try await send(
            .post, server.url(), body: RawBody(stream: ScriptedBody(["abc", "", "def"]), length: length))
        let seen = try #require(server.requests.first)
        #expect(seen.text == "abcdef")
        #expect(seen.lines.dropFirst(2) == [length == nil ? "Transfer-Encoding: chunked" : "Content-Length: 6"])
    }

    @Test(arguments: [(nil, true), (6, true), (7, false), (5, false), (3, false)] as [(Int?, Bool)])
    func faultySourceNeverMakesACompleteRequest(length: Int?, fails: Bool) async throws {
        let body = RawBody(stream: ScriptedBody(["abc", "def"], thenFails: fails), length: length)
        let error = try await failure { try await send(.post, server.url(), body: body) }
        #expect(error.kind == .local)
        try await eventually { server.connectionCount == 1 && server.openConnectionCount == 0 }
        #expect(server.requests.isEmpty)
    }

    @Test func waitingForTheSourceIsNotATimeout() async throws {
        let body = RawBody(stream: ScriptedBody(["late"], delay: .milliseconds(2500)))
        #expect(try await send(.post, server.url(), body: body) { $0.timeout = .seconds(2) }.status == 200)
    }

    @Test func lineBreakInAHeaderIsRefused() async throws {
        let error = try await failure { try await send(.get, server.url(), headers: ["A": "b\r\nC: d"]) }
        #expect(error.kind == .invalidRequest)
        #expect(server.connectionCount == 0)
    }

    @Test func progressReachesBothTotals() async throws {
        let server = try LoopbackServer { $1.respond(200, data: Data(count: 500_000)) }
        let last = Shared(TransferProgress())
        let response = try await send(.put, server.url(), body: RawBody(Data(count: 300_000))) {
            $0.onProgress = { progress in last.update { $0 = progress } }
        }
        #expect(try await response.body.collect(upTo: .max).count == 500_000)
        #expect([last.value.sent, last.value.totalToSend] == [300_000, 300_000])
        #expect([last.value.received, last.value.totalToReceive] == [500_000, 500_000])
        server.stop()
    }

    @Test func plainRequestThroughAProxyNamesTheWholeURL() async throws {
        let url = try RawURL("http://localhost:\(server.port)/a/../b?c=%2F")
        _ = try await send(.get, url) { $0.proxy = "http://me:secret@127.0.0.1:\(server.port)" }
        let seen = try #require(server.requests.first)
        #expect(seen.target == url.description)
        #expect(seen.headers.map(\.name) == [.host, "Proxy-Authorization"])
    }

    @Test(.disabled(if: CurlLibrary.supportsIDN)) func hostBeyondASCIIIsRefusedByALibcurlWithoutIDN() async throws {
        let server = try LoopbackServer()
        let error = try await failure { try await send(.get, RawURL("http://bücher.localhost:\(server.port)/")) }
        #expect(error.kind == .invalidRequest && error.message.contains("xn--"))
    }

    @Test(.enabled(if: CurlLibrary.supportsIDN)) func hostBeyondASCIIGoesInItsIDNAForm() async throws {
        _ = try await send(.get, RawURL("http://bücher.localhost:\(server.port)/"))
        #expect(server.requests.first?.headers[.host] == "xn--bcher-kva.localhost:\(server.port)")
    }

    @Test func taskOnTheLoopStaysThere() async throws {
        let loop = try EventLoop.shared()
        let task = Task(executorPreference: loop) { (try await send(.get, server.url()).status, loop.isCurrent) }
        #expect(try await task.value == (200, true))
    }
}
