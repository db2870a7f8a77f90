import FoundationEssentials
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite struct BodyTests {
    func post(_ body: Body) -> Request<Void> { Request(.post, "x") { body } }

    @Test(arguments: [
        (Body.data(Data([0x61, 0])), "a\0", MediaType.binary), (.text("é"), "é", .text),
        (.json(["b": "/", "a": "1"]), #"{"a":"1","b":"/"}"#, .json),
        (.form(["z": "a+b c", "a": "&"]), "z=a%2Bb%20c&a=%26", .form),
        (.stream(ChunkStream("a", "b"), type: .csv), "ab", .csv),
    ])
    func aBodyHasItsBytesAndType(body: Body, text: String, type: MediaType) async throws {
        let request = try await sent(post(body)) { Parts.json }
        #expect(request.body.text == text)
        #expect(request.headers.values(of: .contentType) == [type.rawValue])
    }

    @Test func aHeaderBesideTheBodyNamesItsType() async throws {
        let request = Request<Void>(.patch, "x") {
            Header.contentType("application/merge-patch+json")
            Body.json([1])
        }
        #expect(try await sent(request).headers[.contentType] == "application/merge-patch+json")
    }

    @Test func aFileIsStreamedAgainForEachAttempt() async throws {
        let folder = try TemporaryFolder()
        let bytes = Data((0..<600_000).map { UInt8(truncatingIfNeeded: $0 % 251) })
        try bytes.write(to: URL(filePath: folder["big"]))
        let transport = FakeTransport(script: [.success(RawResponse(status: 503)), .success(RawResponse(status: 200))])
        let client = try transport.client { Retry(attempts: 2, backoff: .zero ... .zero) }
        let traces = Recorder<Trace>()
        client.observe { traces.add($0) }
        try await client.send(Request<Void>(.put, "x") { Body.file(folder["big"]) })
        #expect(transport.requests.map { $0.body.data == bytes } == [true, true])
        #expect(traces.items.map { $0.request.body.data == nil } == [true])

        let error = try await failure { try await client.send(post(.file(folder["none"]))) }
        #expect(error.kind == .local && error.message.contains(folder["none"]) && !error.mayHaveBeenSent)
    }

    @Test func multipartTakesBytesFilesAndStreams() async throws {
        let folder = try TemporaryFolder()
        try Data("file".utf8).write(to: URL(filePath: folder["a.png"]))
        let request = try await sent(
            post(
                .multipart([
                    FormPart("a\"\r\nb", "text"), FormPart("scan", .file(folder["a.png"], type: .png)),
                    FormPart("log", .stream(ChunkStream("1", "2")), filename: "é.log"),
                ])))
        let boundary = try #require(request.headers[.contentType]?.split(separator: "boundary=").last)
        let lines = [
            "--\(boundary)", #"Content-Disposition: form-data; name="a%22%0D%0Ab""#, "", "text",
            "--\(boundary)", #"Content-Disposition: form-data; name="scan"; filename="a.png""#,
            "Content-Type: image/png", "", "file",
            "--\(boundary)", #"Content-Disposition: form-data; name="log"; filename="é.log""#,
            "Content-Type: application/octet-stream", "", "12", "--\(boundary)--", "",
        ]
        #expect(request.body.text == lines.joined(separator: "\r\n"))
    }

    @Test func oneKeyGivesOneBoundary() async throws {
        let plain = post(.multipart([FormPart("a", "b")]))
        let keyed = plain.with { Header(.idempotencyKey, "k") }
        #expect(try await sent(keyed).body.data == sent(keyed).body.data)
        #expect(try await sent(plain).body.data != sent(plain).body.data)
    }

    @Test func theMembersOfAJSONBodyMayDifferInType() async throws {
        let title = "Tea"
        let owner = Int?.none
        let body = Body.json([
            "title": title, "isDone": true, "owner": owner, "at": Date(timeIntervalSince1970: 0), "todo": tea,
        ])
        let request = try await sent(Request<Void>(.post, "x") { body }) { Coding.snakeCase }
        #expect(
            request.body.text
                == #"{"at":"1970-01-01T00:00:00Z","isDone":true,"owner":null,"title":"Tea","todo":\#(teaJSON)}"#)
    }

    @Test func aSpentStreamDoesNotGoOutAsAnEmptyBody() async throws {
        let put = Request<Void>(.put, "x") { Body.stream(ChunkStream("a")) }
        #expect(try await sent(put).body.text == "a")
        #expect(try await failure { try await sent(put) }.kind == .invalidRequest)
    }

    @Test func aFieldCannotEndItsForm() async throws {
        func form(_ text: String) -> Request<Void> {
            Request(.post, "x") {
                Header(.idempotencyKey, "order-7")
                Body.multipart([FormPart("note", text)])
            }
        }
        let wholeForm = try #require(await sent(form("a")).body.text)
        #expect(try await failure { try await sent(form("\r\n" + wholeForm)) }.kind == .invalidRequest)
    }
}
