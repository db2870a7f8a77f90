import FoundationEssentials
import Glibc
import NetQueue
import NetQueueURLSession
import TestSupport
import Testing

/// The client on real sockets, over each network stack.
@Suite struct NetworkTests {
    static let stacks: [any Transport] = [CurlTransport(), URLSessionTransport()]

    func client(_ server: LoopbackServer, _ stack: any Transport) throws -> Client {
        try Client(server.url().description) {
            Use(stack)
            CookieJar()
        }
    }

    @Test(arguments: 0..<2) func aLoginRedirectCarriesItsCookies(stack: Int) async throws {
        let server = try LoopbackServer { request, connection in
            guard request.target == "/login" else { return connection.respond(200, body: teaJSON) }
            let lasting = "a=1; Expires=Wed, 01 Jan 2098 00:00:00 GMT"
            connection.respond(302, headers: [.location: "/me", .setCookie: lasting, .setCookie: "b=2"])
        }
        let login = Request<Todo>(.post, "login") { Body.form(["user": "ada"]) }
        #expect(try await client(server, Self.stacks[stack]).send(login) == tea)
        #expect(server.requests.map(\.text) == ["user=ada", ""])
        #expect(server.requests.last?.headers[.cookie] == "a=1; b=2")
    }

    @Test(arguments: 0..<2) func aChallengeIsAResponse(stack: Int) async throws {
        let server = try LoopbackServer {
            $1.respond(401, headers: ["WWW-Authenticate": "Basic realm=\"x\""], body: "no")
        }
        let error = try await failure { try await client(server, Self.stacks[stack]).send(Request<Void>("x")) }
        #expect(error.response?.status == 401 && error.response?.body.text == "no")
    }

    @Test(arguments: 0..<2) func aCompressedBodyIsDecodedOnce(stack: Int) async throws {
        let server = try LoopbackServer { $1.respond(200, headers: [.contentEncoding: "gzip"], data: Compressed.gzip) }
        #expect(try await client(server, Self.stacks[stack]).send(Request<String>("x")) == Compressed.text)
    }

    @Test(arguments: 0..<2) func aRefusedConnectionIsOffline(stack: Int) async throws {
        let server = try LoopbackServer()
        server.stop()
        let error = try await failure { try await client(server, Self.stacks[stack]).send(Request<Void>(.post, "x")) }
        #expect(error.kind == .offline && !error.mayHaveBeenSent)
    }

    @Test(arguments: 0..<2) func cancellingATaskEndsItsRequest(stack: Int) async throws {
        let server = try LoopbackServer { _, _ in }
        let client = try client(server, Self.stacks[stack])
        let task = Task { try await client.send(Request<Void>("x")) }
        try await eventually { server.requests.count == 1 }
        task.cancel()
        await #expect(throws: CancellationError.self) { try await task.value }
    }

    @Test(arguments: [
        "junk\r\n\r\n", "HTTP/1.1 99999999999999999999 X\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nab",
        "HTTP/1.1 302 X\r\nLocation: http://[\r\n\r\n", "HTTP/1.1 302 X\r\nLocation: /\r\nConnection: close\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\nplain", "HTTP/1.1 200 OK\r\nSet-Cookie: ;=;;\r\n\r\n{",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nffffffffffffffffff\r\n",
    ])
    func aBrokenResponseIsAnError(bytes: String) async throws {
        let server = try LoopbackServer { _, connection in
            connection.write(bytes)
            connection.close()
        }
        let error = try await failure { try await client(server, CurlTransport()).send(Request<Todo>("x")) }
        #expect(error.mayHaveBeenSent)
    }

    @Test func resumingACallReleasesEachOfItsTransfers() async throws {
        let mayAnswer = Recorder<Void>()
        let server = try LoopbackServer { _, connection in
            while mayAnswer.items.isEmpty { usleep(1000) }
            connection.respond(200, body: "held")
        }
        let both = Flow { client in
            async let first = client.send(Request<String>("1"))
            async let second = client.send(Request<String>("2"))
            return try await [first, second]
        }
        let heads = Recorder<Void>()
        let client = try Client(server.url().description) { Use(AfterHead { heads.add(()) }) }
        let results = Recorder<[String]>()
        let call = client.call(both).onSuccess { results.add($0) }
        try await eventually { server.requests.count == 2 }
        call.suspend()
        mayAnswer.add(())
        try await eventually { heads.items.count == 2 }
        call.resume()
        try await eventually { results.items == [["held", "held"]] }
    }

    struct AfterHead: Middleware {
        let note: @Sendable () -> Void

        func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
            defer { note() }
            return try await next.send(request)
        }
    }
}
