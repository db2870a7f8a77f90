import FoundationEssentials
import NetQueue
import NetQueueTesting
import Synchronization
import TestSupport
import Testing

@Suite struct TransferTests {
    let folder: TemporaryFolder
    let file = Data((0..<100_000).lazy.map { UInt8(truncatingIfNeeded: $0 % 251) })
    let cut = RequestError(.connectionLost, "the link broke", mayHaveBeenSent: true)

    init() throws { folder = try TemporaryFolder() }

    func store(_ index: Int) -> RequestQueue.Store {
        [.sqlite(path: folder["q"]), .files(path: folder["q"]), .transient][index]
    }

    /// Answers with at most 40,000 bytes of what is asked for, and then breaks.
    func rangedResponse(to request: RawRequest) -> RawResponse {
        let start = request.headers["Range"].flatMap { Int($0.dropFirst("bytes=".count).dropLast()) } ?? 0
        let rest = file.dropFirst(start)
        let stream = ChunkStream([rest.prefix(40_000)], endingWith: rest.count > 40_000 ? cut : nil)
        var headers: Headers = ["ETag": #""v1""#]
        if start > 0 { headers["Content-Range"] = "bytes \(start)-\(file.count - 1)/\(file.count)" }
        return RawResponse(
            status: start > 0 ? 206 : 200, headers: headers, body: RawBody(stream: stream, length: rest.count))
    }

    @Test(arguments: 0..<3) func aDownloadResumesAndIsSavedOnEachStore(index: Int) async throws {
        let transport = FakeTransport { rangedResponse(to: $0) }
        let client = try transport.client()
        let queue = try await RequestQueue.embedded(store: store(index), clients: [client])
        let ticket = try await queue.enqueue(Request<Void>(.get, "image"), using: client) {
            QueueOptions(download: true)
            QueueOptions(maxAttempts: 1)
        }
        #expect(try await ticket.save(to: folder["image"]) == file.count)
        #expect(try Data(contentsOf: URL(filePath: folder["image"])) == file)
        #expect(transport.requests.map { $0.headers["Range"] } == [nil, "bytes=40000-", "bytes=80000-"])
        try await queue.close()
    }

    @Test func aDownloadWithTheWrongHashIsNotSaved() async throws {
        let client = try FakeTransport(text: "firmware").client()
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])
        let ticket = try await queue.enqueue(Request<Void>(.get, "image"), using: client) {
            QueueOptions(download: true, sha256: String(repeating: "A", count: 64))
        }
        #expect(try await failure { try await ticket.save(to: folder["image"]) }.kind == .undelivered)
        #expect(try await ticket.status.reason == .mismatch)
        #expect(!FileManager.default.fileExists(atPath: folder["image"]))
        try await queue.close()
    }

    @Test(arguments: 0..<3) func anUploadResumesWithoutGivingAnotherOriginTheClientsHeaders(index: Int) async throws {
        let received = Recorder<Data>()
        let location = "https://store.example/files/1"
        let transport = FakeTransport { request in
            if request.method == .post { return RawResponse(status: 201, headers: ["Location": location]) }
            if request.method == .patch, let body = request.body.data {
                received.add(body.prefix(40_000))
                if body.count > 40_000 { throw cut }
            }
            return RawResponse(status: 204, headers: ["Upload-Offset": String(received.items.joined().count)])
        }
        let client = try transport.client { Header("X-Api-Key", "secret") }
        let queue = try await RequestQueue.embedded(store: store(index), clients: [client])
        let request = Request<Data>(.post, "files/") { Body.data(file) }
        let ticket = try await queue.enqueue(request, using: client) {
            QueueOptions(upload: .tus)
            QueueOptions(maxAttempts: 1)
        }
        #expect(try await ticket.value == Data(location.utf8))
        #expect(Data(received.items.joined()) == file)
        #expect(transport.requests.filter { $0.headers.contains("X-Api-Key") }.map(\.method) == [.post, .options])
        try await queue.close()
    }
}
