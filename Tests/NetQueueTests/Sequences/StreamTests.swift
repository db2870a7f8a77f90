import FoundationEssentials
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite(.timeLimit(.minutes(5))) struct StreamTests {
    let log = Request<Void>("log")

    func lines(of stream: ChunkStream, limit: Int = 1000) throws -> Task<LiveSequence<String>, any Error> {
        let transport = FakeTransport { _ in RawResponse(status: 200, body: RawBody(stream: stream)) }
        let client = try transport.client { ResponseLimit(bytes: limit) }
        return Task { try await client.stream(log).lines }
    }

    @Test(arguments: [1, 2, 1000]) func linesEndAtLFOrCROrBothHoweverTheyAreCut(size: Int) async throws {
        let bytes = Array("\u{FEFF}é\r\n\nb\rc\n\u{FEFF}last".utf8)
        let chunks = stride(from: 0, to: bytes.count, by: size).map { Data(bytes[$0...].prefix(size)) }
        let all = try await lines(of: ChunkStream(chunks)).value.reduce(into: [String]()) { $0.append($1) }
        #expect(all == ["é", "", "b", "c", "\u{FEFF}last"])
    }

    @Test func aLongLineOrABrokenBodyIsAnError() async throws {
        let long = try await lines(of: ChunkStream("12345\n", "1234", "56"), limit: 5).value.makeAsyncIterator()
        #expect(try await long.next() == "12345")
        #expect(try await failure { try await long.next() }.kind == .tooLarge)

        let cut = ChunkStream("whole\nhal", endingWith: RequestError(.connectionLost, "cut"))
        let broken = try await lines(of: cut).value.makeAsyncIterator()
        #expect(try await broken.next() == "whole")
        #expect(try await failure { try await broken.next() }.description == "GET https://shop.example: cut")
    }

    @Test func nothingIsReadAheadEvenWithACacheThatHasACopy() async throws {
        let transport = FakeTransport(text: "old\n")
        let client = try transport.client {
            ResponseCache(offline: .always)
            Retry(attempts: 2, backoff: .zero ... .zero)
            Use(ManualClock())
        }
        try await client.send(log)
        let body = ScriptedBody()
        transport.answer { _ in RawResponse(status: 200, body: RawBody(stream: body)) }
        let lines = try await client.stream(log).lines.makeAsyncIterator()
        for word in ["one\n", "two\n"] { body.send(word) }
        body.finish()
        #expect(body.reads.items.isEmpty)
        #expect(try await lines.next() == "one" && body.reads.items.count == 1)
        #expect(try await lines.next() == "two")
        #expect(try await lines.next() == nil)

        transport.goOffline()
        let copy = try await client.stream(log)
        #expect(try await copy.value.collect(upTo: 100) == Data("one\ntwo\n".utf8) && copy.source == .stale)
    }

    @Test func aSlowStreamThatACopyReplacesIsCancelled() async throws {
        let clock = ManualClock()
        let transport = FakeTransport(text: "old\n")
        let client = try transport.client {
            ResponseCache(offline: .always)
            Use(clock)
        }
        try await client.send(log)
        let ends = Recorder<Void>()
        transport.answer { _ in
            defer { ends.add(()) }
            try await clock.sleep(until: clock.uptime + .seconds(10))
            return RawResponse(status: 200)
        }
        let response = Task { try await client.stream(log) }
        try await eventually { transport.requests.count == 2 && clock.nextWake == .seconds(3) }
        clock.advance(by: .seconds(3))
        #expect(try await response.value.source == .stale)
        try await eventually { !ends.items.isEmpty }
    }

    @Test func aRefusalIsThrownWithItsBody() async throws {
        let client = try FakeTransport(403, text: #"{"message":"no"}"#).client { ErrorBody(TodoError.self) }
        #expect(try await failure { try await client.stream(log) }.serverError?.message == "no")
    }

    @Test func leavingTheLoopClosesTheConnection() async throws {
        let server = try LoopbackServer { $1.write("HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nfirst\n") }
        let traces = Recorder<Trace>()
        let client = try Client(server.url().description)
        client.observe { traces.add($0) }
        for try await line in try await client.stream(log).lines {
            #expect(line == "first")
            break
        }
        try await eventually { server.openConnectionCount == 0 }
        #expect(traces.items.count == 1)
    }
}

@Suite(.timeLimit(.minutes(5))) struct EventTests {
    let feed = Request<Void>("feed")
    let lost = RequestError(.connectionLost, "cut", mayHaveBeenSent: true)

    func stream(_ text: String, endingWith ending: RequestError? = nil) -> Result<RawResponse, RequestError> {
        let body = RawBody(stream: ChunkStream(text.utf8.map { Data([$0]) }, endingWith: ending))
        return .success(
            RawResponse(status: 200, headers: [.contentType: "Text/Event-Stream; charset=utf-8"], body: body))
    }

    func events(_ transport: FakeTransport, _ request: Request<Void>? = nil) async throws -> [ServerSentEvent] {
        try await transport.client().events(request ?? feed).reduce(into: []) { $0.append($1) }
    }

    @Test func fieldsAreReadAsTheStandardSays() async throws {
        let text =
            "\u{FEFF}retry: 1\n: comment\ndata: a\r\ndata:  b\rdata\n\nevent: add\nid: 1\ndata:c:d\nData: no\n\n"
            + "event: dropped\n\nid: 2\0\nretry: 1x\ndata\n\nid\ndata: é\n\ndata: unfinished\n"
        let transport = FakeTransport(script: [stream(text), .success(RawResponse(status: 204))])
        #expect(
            try await events(transport) == [
                ServerSentEvent(data: "a\n b\n"), ServerSentEvent(data: "c:d", type: "add", id: "1"),
                ServerSentEvent(data: "", id: "1"), ServerSentEvent(data: "é"),
            ])
        #expect(transport.requests.map { $0.headers["Last-Event-ID"] } == [nil, nil])
        #expect(try transport.last.headers[.accept] == "text/event-stream")
    }

    @Test func itReconnectsWithTheLastWholeEventsID() async throws {
        let transport = FakeTransport(script: [
            stream("retry: 1\nid: 1\ndata: a\n\nid: 2\ndata: b", endingWith: lost),
            .failure(RequestError(.offline, "refused")), stream("data: b\n\nid: 3\n\n"),
            .success(RawResponse(status: 204)),
        ])
        let resuming = feed.with { Header("Last-Event-ID", "0") }
        #expect(try await events(transport, resuming).map { "\($0.data)\($0.id ?? "")" } == ["a1", "b1"])
        #expect(transport.requests.map { $0.headers["Last-Event-ID"] } == ["0", "1", "1", "3"])
    }

    @Test func itWaitsAsLongAsTheServerAsksAndEndsOnCancellation() async throws {
        let clock = ManualClock()
        let client = try FakeTransport(script: [stream("retry: 7000\n\n")]).client { Use(clock) }
        let next = Task { try await client.events(feed).makeAsyncIterator().next() }
        try await eventually { clock.nextWake == .seconds(7) }
        next.cancel()
        #expect(try await next.value == nil)
    }

    @Test(arguments: [("", 3000), ("retry: 0\n", 100)])
    func aQuietStreamIsReopenedWithoutBackoffOrHaste(text: String, milliseconds: Int) async throws {
        let clock = ManualClock()
        let transport = FakeTransport { _ in try stream(text, endingWith: RequestError(.timedOut, "silent")).get() }
        let client = try transport.client { Use(clock) }
        let next = Task { try await client.events(feed).makeAsyncIterator().next() }
        for count in 1...4 {
            try await eventually { transport.requests.count == count && clock.nextWake != nil }
            #expect(clock.nextWake == .milliseconds(milliseconds))
            clock.advance(by: .seconds(30))
        }
        next.cancel()
        #expect(try await next.value == nil)
    }

    @Test func anythingButAnEventStreamIsThrown() async throws {
        for transport in [FakeTransport(500), FakeTransport(headers: [.contentType: "text/html"], text: "data: a\n\n")]
        {
            #expect(try await failure { try await events(transport) }.kind == .unexpectedResponse)
            #expect(transport.requests.count == 1)
        }
        let endless = FakeTransport(script: [stream(String(repeating: "data: 12345\n", count: 9))])
        let limited = feed.with { ResponseLimit(bytes: 20) }
        #expect(try await failure { try await events(endless, limited) }.kind == .tooLarge)
    }

    @Test func aPostIsNotMadeTwice() async throws {
        let post = Request<Void>(.post, "chat")
        let whole = FakeTransport(script: [stream("data: a\n\n")])
        #expect(try await events(whole, post).count == 1 && whole.requests.count == 1)
        let cut = FakeTransport(script: [stream("data: a\n\n", endingWith: lost)])
        #expect(try await failure { try await events(cut, post) }.kind == .connectionLost)
    }
}
