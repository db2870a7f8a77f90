import FoundationEssentials
import NetQueue
import NetQueueTesting
import Testing

@Suite struct ParserTests {
    @Test func eachParserReadsItsKind() async throws {
        #expect(try await received(teaJSON, by: Request<Todo>("x")) == tea)
        #expect(try await received("\u{FEFF}" + teaJSON, by: Request("x", returning: .json)) == tea)
        #expect(try await received("a", by: Request<Data>("x")) == Data([0x61]))
        #expect(try await received("\"a\"", by: Request<String>("x")) == "\"a\"")
        #expect(try await received(" 42\n", by: Request<Int>("x", returning: .scalar)) == 42)
        #expect(try await received("\"ok\"", by: Request<String>("x", returning: .scalar)) == "ok")
        #expect(try await received(teaJSON, by: Request("x", returning: .dictionary))["id"] == 7)
        #expect(try await received("", by: Request<Todo?>("x")) == nil)
        try await received("not JSON", by: Request("x", returning: .empty))
        let total = Request("x", returning: Parser { $0.headers["X-Total"] })
        #expect(try await received("", headers: ["X-Total": "3"], by: total) == "3")
    }

    @Test func textFollowsItsCharset() async throws {
        let transport = FakeTransport { request in
            let headers: Headers = [.contentType: "text/plain; charset=\"\(request.url.target.dropFirst(5))\""]
            return RawResponse(status: 200, headers: headers, body: RawBody(Data([0xE9])))
        }
        #expect(try await transport.client().send(Request<String>("ISO-8859-1")) == "é")
        #expect(try await failure { try await transport.client().send(Request<String>("utf-8")) }.kind == .decoding)
    }

    @Test func aSubtreeIsPickedAndRewritten() async throws {
        let body = #"{"data":{"a.b":[{"id":9007199254740993,"name":"Tea"}]}}"#
        let parser = Parser<Todo>.json(at: "/data/a.b/0") { ["id": $0.id, "title": $0.name] }
        #expect(try await received(body, by: Request("x", returning: parser)).id == 9_007_199_254_740_993)
        let absent = Request<Todo>("x", returning: .json(at: "data.items"))
        #expect(try await failure { try await received(body, by: absent) }.message.contains("data.items is missing"))
    }

    @Test(arguments: [
        (#"{"data":[{"id":1,"title":"a"},{"id":2}]}"#, "data[1].title is missing"),
        (#"{"data":[{"id":"1"}]}"#, "at data[0].id: Expected to decode Int"),
        (#"{"data":[{"id":null}]}"#, "data[0].id is null"), ("<html>Log in", "at byte 0"),
    ])
    func aDecodingErrorNamesThePathAndShowsTheBody(body: String, cause: String) async throws {
        let whole = try await failure { try await received(body, by: Request<[String: [Todo]]>("x")) }
        let part = try await failure {
            try await received(body, by: Request<[Todo]>("x", returning: .json(at: "data")))
        }
        for error in [whole, part] {
            #expect(error.kind == .decoding && error.response?.status == 200)
            #expect(error.message.contains(cause) && error.message.hasSuffix("the body starts: " + body))
        }
    }

    @Test func aLongOrHostileBodyIsShownSafely() async throws {
        let body = "\u{1b}[2J\n" + String(repeating: "x", count: 10_000)
        let message = try await failure { try await received(body, by: Request<Todo>("x")) }.message
        #expect(message.contains(#"\x1b[2J\x0axxx"#) && message.count < 400)
    }

    @Test func noDamageToABodyTraps() async throws {
        let intact = Array(#"[{"id":-12,"title":"a\u00e9\ud83d\ude00\n","x":[1.5e3,null,true]}]"#.utf8)
        let transport = FakeTransport()
        let client = try transport.client()
        var refused = 0
        for index in intact.indices {
            for byte in [0, 0xFF] + Array(#""\e9-{"#.utf8) {
                var body = Data(intact)
                body[index] = byte
                transport.answer { [body] _ in RawResponse(status: 200, body: RawBody(body)) }
                do {
                    try await client.send(Request<[Todo]>("x"))
                    try await client.send(Request<[JSON]>("x"))
                } catch let error as RequestError where error.kind == .decoding {
                    refused += 1
                }
            }
        }
        #expect(refused > intact.count * 4)
        let deep = String(repeating: "[", count: 100_000)
        #expect(try await failure { try await received(deep, by: Request<[JSON]>("x")) }.message.contains("256 deep"))
    }

    struct Visit: Codable, Equatable {
        let seenAt: Date
    }

    @Test func coderSettingsAreSetAtEachLevel() async throws {
        let visit = Visit(seenAt: Date(timeIntervalSince1970: 60))
        let echo = FakeTransport { RawResponse(status: 200, body: $0.body) }
        let request = Request<Visit>(.post, "x") { Body.json(visit) }
        let seconds = Coding(
            encoder: { $0.dateEncodingStrategy = .secondsSince1970 },
            decoder: { $0.dateDecodingStrategy = .secondsSince1970 })
        #expect(try await echo.client().send(request) == visit)
        #expect(try await echo.client { Coding.snakeCase }.send(request) == visit)
        #expect(try await echo.client { Coding.snakeCase }.send(request.with { seconds }) == visit)
        let date = #""1970-01-01T00:01:00Z""#
        #expect(
            echo.requests.map(\.body.text) == [#"{"seenAt":\#(date)}"#, #"{"seen_at":\#(date)}"#, #"{"seenAt":60}"#])
    }

    struct PropertyList: Codec {
        let mediaType: MediaType = "application/x-plist"

        func encode(_ value: some Encodable) throws -> Data { try PropertyListEncoder().encode(value) }

        func decode<Value: Decodable>(_ type: Value.Type, from data: Data) throws -> Value {
            try PropertyListDecoder().decode(type, from: data)
        }
    }

    @Test func anotherFormatIsWrittenAndRead() async throws {
        let echo = FakeTransport { RawResponse(status: 200, body: $0.body) }
        let client = try echo.client { Coding(PropertyList()) }
        #expect(try await client.send(Request<Todo>(.post, "x") { Body.encoded(tea) }) == tea)
        #expect(try echo.last.body.text?.hasPrefix("bplist") == true)
        #expect(try echo.last.headers[.accept] == "application/x-plist")
    }
}
