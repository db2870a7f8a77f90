import FoundationEssentials
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite struct ResumedDownloadTests {
    private let folder: TemporaryFolder
    private let transport = FakeTransport()
    private let reset = RequestError(.connectionLost, "reset")

    init() throws { folder = try TemporaryFolder() }

    private var saved: String? {
        FileManager.default.contents(atPath: folder["out"]).map { String(decoding: $0, as: UTF8.self) }
    }
    private var files: [String] { get throws { try FileManager.default.contentsOfDirectory(atPath: folder.path) } }
    private var ranges: [String?] { transport.requests.map { $0.headers["Range"] } }

    /// Answers as a server with this file does, and breaks off after `cut` bytes of each body.
    private func response(
        to request: RawRequest, _ file: String, tag: String? = "\"1\"", cut: Int = .max, honoursRange: Bool = true
    ) -> RawResponse {
        var response = RawResponse(status: 200)
        response.headers[.eTag] = tag
        var rest = file[...]
        if honoursRange, [nil, tag].contains(request.headers["If-Range"]),
            let start = request.headers["Range"].flatMap({ Int($0.dropFirst(6).dropLast()) })
        {
            response.status = 206
            response.headers["Content-Range"] = "bytes \(start)-\(file.count - 1)/\(file.count)"
            rest = file.dropFirst(start)
        }
        let stream = ChunkStream(String(rest.prefix(cut)), endingWith: cut < rest.count ? reset : nil)
        response.body = RawBody(stream: stream, length: rest.count)
        return response
    }

    @discardableResult
    private func download(_ request: Request<Void> = Request("x")) async throws -> Response<Int> {
        try await transport.client().download(request, to: folder["out"])
    }

    /// Leaves "abcd" of "abcdefghij" in a partial file.
    private func giveUpAfterFourBytes() async throws {
        transport.answer { response(to: $0, "abcdefghij", cut: $0.headers.contains("Range") ? 0 : 4) }
        #expect(try await failure { try await download() }.kind == .connectionLost)
        #expect(ranges == [nil, "bytes=4-", "bytes=4-", "bytes=4-"] && saved == nil)
    }

    @Test func itResumesForAsLongAsItMakesProgress() async throws {
        transport.answer { response(to: $0, "abcdefghij", cut: 2) }
        let result = try await download()
        #expect(result.status == 200 && result.value == 10 && saved == "abcdefghij")
        #expect(ranges == [nil, "bytes=2-", "bytes=4-", "bytes=6-", "bytes=8-"])
        #expect(try files == ["out"])
    }

    @Test func aLaterCallCarriesOn() async throws {
        try await giveUpAfterFourBytes()
        transport.answer { response(to: $0, "abcdefghij") }
        let progress = Recorder<[Int?]>()
        let result = try await transport.client().download(Request<Void>("x"), to: folder["out"]) {
            progress.add([$0.received, $0.totalToReceive])
        }
        #expect(result.status == 200 && result.value == 10 && progress.items == [[10, 10]])
        #expect(saved == "abcdefghij" && ranges.last == "bytes=4-")
        #expect(try files == ["out"])
    }

    @Test func aLaterCallStartsAgainForAnotherVersion() async throws {
        try await giveUpAfterFourBytes()
        transport.answer { response(to: $0, "0123456789", tag: "\"2\"", cut: 6) }
        try await download()
        #expect(try saved == "0123456789" && files == ["out"])
    }

    @Test func aLaterCallStartsAgainForAnotherURL() async throws {
        try await giveUpAfterFourBytes()
        transport.answer { response(to: $0, "0123456789") }
        try await download(Request("y"))
        #expect(try saved == "0123456789" && files == ["out"])
    }

    @Test func aServerThatIgnoresIfRangeCannotMixVersions() async throws {
        try await giveUpAfterFourBytes()
        transport.answer { request in
            var request = request
            request.headers["If-Range"] = nil
            return response(to: request, "0123456789", tag: "\"2\"")
        }
        try await download()
        #expect(saved == "0123456789")
    }

    @Test(arguments: [(nil, true), ("W/\"1\"", true), ("\"1\"", false)] as [(String?, Bool)])
    func itGivesUpAfterThreeTriesFromTheStart(tag: String?, honoursRange: Bool) async throws {
        transport.answer { response(to: $0, "abcdefghij", tag: tag, cut: 4, honoursRange: honoursRange) }
        #expect(try await failure { try await download() }.kind == .connectionLost)
        #expect(try transport.requests.count == 3 && files == [])
    }

    @Test func aRedirectToAnotherOriginKeepsTheRange() async throws {
        transport.answer { request in
            guard request.url.origin.host == "shop.example" else { return response(to: request, "abcdefghij", cut: 3) }
            return RawResponse(status: 302, headers: [.location: "https://files.example/x"])
        }
        try await download()
        #expect(saved == "abcdefghij")
    }

    @Test func aRedirectToAnotherPathCannotMixFilesThatShareATag() async throws {
        transport.answer { request in
            switch request.url.path {
            case "/1": response(to: request, "abcdefghij", cut: 4)
            case "/2": response(to: request, "0123456789")
            default: RawResponse(status: 302, headers: [.location: transport.requests.count > 2 ? "/2" : "/1"])
            }
        }
        try await download()
        #expect(saved == "0123456789")
    }

    @Test func aFileIsNeverReplacedByAPart() async throws {
        transport.answer { response(to: $0, "abcdefghij") }
        try await download(Request("x") { Header("Range", "bytes=7-") })
        #expect(saved == "hij")
        try await download(Request("x") { Header("Range", "bytes=0-") })
        #expect(saved == "abcdefghij")
        let error = try await failure { try await download(Request("x") { Header("Range", "bytes=7-") }) }
        #expect(error.kind == .unexpectedResponse && error.response?.status == 206)

        transport.answer { _ in RawResponse(status: 206, headers: ["Content-Range": "bytes 0-1/10"], text: "ab") }
        #expect(try await failure { try await download() }.kind == .unexpectedResponse)
        transport.answer { _ in RawResponse(status: 304) }
        try await download(Request("x") { Expect(200, 304) })
        #expect(try saved == "abcdefghij" && files == ["out"])
    }
}
