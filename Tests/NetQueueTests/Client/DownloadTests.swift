import FoundationEssentials
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite struct DownloadTests {
    @Test func aDownloadReportsProgressAndHasNoLimit() async throws {
        let folder = try TemporaryFolder()
        let client = try FakeTransport { _ in
            RawResponse(status: 200, body: RawBody(stream: ChunkStream("ab", "cde"), length: 5))
        }.client {
            ResponseLimit(bytes: 4)
            Retry(attempts: 2)
        }
        let progress = Recorder<[Int?]>()
        let response = try await client.download(Request<Void>("x"), to: folder["out"]) {
            progress.add([$0.received, $0.totalToReceive])
        }
        #expect(response.value == 5 && progress.items == [[2, 5], [5, 5]])
        #expect(FileManager.default.contents(atPath: folder["out"]) == Data("abcde".utf8))
        #expect(try await failure { try await client.send(Request<Data>("x")) }.kind == .tooLarge)
    }

    @Test func aFailedDownloadLeavesTheOldFileAlone() async throws {
        let folder = try TemporaryFolder()
        try Data("old".utf8).write(to: URL(filePath: folder["out"]))
        let cuts = (1...3).map { _ in ChunkStream("ab", endingWith: RequestError(.connectionLost, "reset")) }
        let answers = cuts.map { RawResponse(status: 200, body: RawBody(stream: $0)) } + [RawResponse(status: 404)]
        let transport = FakeTransport(script: answers.map { .success($0) })
        let client = try transport.client()
        for (name, kind) in [("out", RequestError.Kind.connectionLost), ("out", .unexpectedResponse), ("a/b", .local)] {
            #expect(try await failure { try await client.download(Request<Void>("x"), to: folder[name]) }.kind == kind)
        }
        #expect(try FileManager.default.contentsOfDirectory(atPath: folder.path) == ["out"])
        #expect(FileManager.default.contents(atPath: folder["out"]) == Data("old".utf8))
        #expect(transport.requests.count == 4)
    }
}
