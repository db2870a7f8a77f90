import FoundationEssentials
import NetQueueCore
import TestSupport
import Testing

@testable import NetQueueCurl

@Suite struct ResponseTests {
    private static let chunkedHead = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

    @Test func smallResponseArrivesInMemoryAndUndecoded() async throws {
        let server = try LoopbackServer { $1.respond(404, headers: ["Content-Encoding": "odd"], body: "gone") }
        defer { server.stop() }
        let response = try await send(.get, server.url())
        #expect(response.status == 404)
        #expect(response.headers == ["Content-Encoding": "odd", "Content-Length": "4"])
        #expect(response.body.data == Data("gone".utf8))
    }

    @Test func interimResponsesFoldsAndTrailersAreKeptApart() async throws {
        // Recent versions of libcurl refuse a transfer coding that the request did not ask for.
        let coding = CurlLibrary.version < 0x080000 ? "odd, chunked" : "chunked"
        let server = try LoopbackServer {
            $1.write(
                "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n"
                    + "HTTP/1.1 200 OK\r\nA: one\r\n\t two\r\nB:\r\nTransfer-Encoding: \(coding)\r\n\r\n"
                    + "2\r\nhi\r\n0\r\nLate: yes\r\n\r\n")
        }
        defer { server.stop() }
        let response = try await send(.get, server.url())
        #expect(response.interim.map(\.status) == [103])
        #expect(response.interim.first?.headers == ["Link": "</a>"])
        #expect(response.headers == ["A": "one two", "B": "", "Transfer-Encoding": coding])
        #expect(try await response.text() == "hi")
    }

    @Test func eventsPassAsTheyCome() async throws {
        let line = Shared<LoopbackConnection?>(nil)
        let server = try LoopbackServer { _, connection in
            line.update { $0 = connection }
            connection.write(Self.chunkedHead)
        }
        defer { server.stop() }
        var events = try await send(.get, server.url()).body.makeAsyncIterator()
        for event in ["a", "b"] {
            line.value?.write("1\r\n\(event)\r\n")
            #expect(try await events.next() == Data(event.utf8))
        }
        line.value?.write("0\r\n\r\n")
        #expect(try await events.next() == nil)
    }

    @Test(arguments: ["HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc", chunkedHead + "3\r\nabc\r\n"])
    func bodyCutShortThrows(reply: String) async throws {
        let server = try LoopbackServer {
            $1.write(reply)
            $1.close()
        }
        defer { server.stop() }
        let response = try await send(.get, server.url())
        let error = try await failure(of: response.text)
        #expect(error.kind == .connectionLost && error.mayHaveBeenSent)
    }

    @Test(arguments: ["", "HTTP/1.1 200 OK\r\nA: b\r\n", "HTTP/1.1 103 Hints\r\n\r\n", "220 mail ready\r\n"])
    func replyWithoutACompleteHeadIsALostConnection(reply: String) async throws {
        let server = try LoopbackServer {
            $1.write(reply)
            $1.close()
        }
        defer { server.stop() }
        let error = try await failure { try await send(.post, server.url()) }
        #expect(error.kind == .connectionLost && error.mayHaveBeenSent)
    }

    @Test func endlessHeadersAreCutOff() async throws {
        let server = try LoopbackServer { _, connection in
            connection.write("HTTP/1.1 200 OK\r\n")
            for _ in 0..<1000 { connection.write("A: \(String(repeating: "x", count: 1000))\r\n") }
        }
        defer { server.stop() }
        #expect(try await failure { try await send(.get, server.url()) }.message.contains("256 KiB"))
    }

    @Test func slowReaderHoldsTheServerBackAndDoesNotTimeOut() async throws {
        let written = Shared(0)
        let server = try LoopbackServer { _, connection in
            connection.write("HTTP/1.1 200 OK\r\nContent-Length: \(64 << 20)\r\n\r\n")
            for _ in 0..<64 where connection.write(Data(count: 1 << 20)) { written.update { $0 += 1 } }
        }
        defer { server.stop() }
        let response = try await send(.get, server.url()) { $0.timeout = .seconds(2) }
        try await Task.sleep(for: .milliseconds(2500))
        #expect(written.value < 48)
        var sizes: [Int] = []
        for try await chunk in response.body { sizes.append(chunk.count) }
        #expect(sizes.reduce(0, +) == response.body.length)
        #expect(sizes.allSatisfy { $0 < 512 << 10 })
    }

    @Test func droppingTheBodyHangsUp() async throws {
        let server = try LoopbackServer { $1.write(Self.chunkedHead) }
        #expect(try await send(.get, server.url()).status == 200)
        try await eventually { server.openConnectionCount == 0 }
    }

    @Test func cancellingAReadThrows() async throws {
        let server = try LoopbackServer { $1.write(Self.chunkedHead) }
        let response = try await send(.get, server.url())
        let reading = Task { try await response.text() }
        reading.cancel()
        await #expect(throws: CancellationError.self) { try await reading.value }
        try await eventually { server.openConnectionCount == 0 }
    }

    @Test func pausingHoldsTheBodyUntilResumed() async throws {
        let pauseSwitch = PauseSwitch()
        let server = try LoopbackServer {
            pauseSwitch.set(on: true)
            $1.respond(200, body: "held")
        }
        defer { server.stop() }
        let response = try await send(.get, server.url()) { $0.pauseSwitch = pauseSwitch }
        #expect(response.body.data == nil)
        pauseSwitch.set(on: false)
        #expect(try await response.text() == "held")
    }

    @Test func pausingStillWorksAfterAnEarlierHopEnds() async throws {
        let pauseSwitch = PauseSwitch()
        let server = try LoopbackServer { request, connection in
            guard request.target == "/next" else { return _ = connection.write(Self.chunkedHead) }
            pauseSwitch.set(on: true)
            connection.respond(200, body: "held")
        }
        var first: RawResponse? = try await send(.get, server.url()) { $0.pauseSwitch = pauseSwitch }
        let second = try await send(.get, server.url("/next")) { $0.pauseSwitch = pauseSwitch }
        #expect(first.take()?.status == 200)
        try await eventually { server.openConnectionCount == 1 }
        pauseSwitch.set(on: false)
        #expect(try await second.text() == "held")
    }

    @Test(arguments: [
        ("", "2\r\nok\r\nA;note=1\r\n0123456789\r\n0\r\n\r\n", "ok0123456789"),
        ("", "0\r\n\r\n", ""),
        ("", "2\r\nok\r\n", nil),
        ("", "2\r\nok\r\n0\r\n", nil),
        ("", "9\r\nok\r\n", nil),
        ("", "-2\r\nok\r\n0\r\n\r\n", nil),
        ("", "7fffffffffffffff\r\nok\r\n0\r\n\r\n", nil),
        ("9\r\nok", "2\r\nok\r\n0\r\n\r\n", nil),
    ])
    func unreadChunksCountOnlyIfTheyAreTheWholeBody(readByCurl: String, unread: String, body: String?) {
        var buffer = ResponseBodyBuffer()
        Array(readByCurl.utf8).withUnsafeBytes { buffer.recordWireBytes($0) }
        Array(unread.utf8).withUnsafeBytes { buffer.append(chunked: $0) }
        #expect(buffer.endsWithLastChunk == (body != nil))
        #expect((buffer.hasGap ? nil : String(decoding: buffer.unread, as: UTF8.self)) == body)
    }
}
