import FoundationEssentials
import Glibc
import NetQueue
import TestSupport
import Testing

/// A truncated body is never decoded as if it were complete.
@Suite struct TruncatedBodyTests {
    struct Complaint: ServerError { let message: String }

    @Test func aTicketDoesNotDecodeAResponseThatWasCut() async throws {
        // What is kept of this body is valid JSON, and the whole is not.
        let body = Data(#"{"message":"no"}"#.utf8) + Data(repeating: 0x20, count: 16 << 20) + Data("x".utf8)
        let server = try LoopbackServer { $1.respond($0.target == "/refused" ? 400 : 200, data: body) }
        let client = try Client(server.url().description) { ErrorBody(Complaint.self) }
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client])

        let typed = try await queue.enqueue(Request<Data>(.post, "x"), using: client)
        let error = try await failure { try await typed.value }
        #expect(error.kind == .tooLarge && error.message.contains("delivered"))
        let checked = try await queue.enqueue(Request<Void>(.post, "x") { Validate { _ in } }, using: client)
        #expect(try await failure { try await checked.value }.kind == .tooLarge)
        #expect(try await queue.enqueue(Request<Void>(.post, "x"), using: client).response.status == 200)
        let refused = try await queue.enqueue(Request<Data>(.post, "refused"), using: client)
        let refusal = try await failure { try await refused.value }
        #expect(refusal.response?.status == 400 && refusal.serverError == nil)
        try await queue.close()
    }

    @Test func aDownloadReplacesALinkedFileOnlyWhenWholeAndKeepsItsMode() async throws {
        let server = try LoopbackServer { request, connection in
            if request.target == "/whole" { return connection.respond(200, body: "new") }
            _ = connection.write("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart")
            connection.close()
        }
        let client = try Client(server.url().description)
        let folder = try TemporaryFolder()
        let files = FileManager.default
        try Data("old".utf8).write(to: URL(filePath: folder["file"]))
        try #require(chmod(folder["file"], 0o640) == 0 && symlink("file", folder["link"]) == 0)

        let error = try await failure { try await client.download(Request<Void>("part"), to: folder["link"]) }
        #expect(error.kind == .connectionLost && files.contents(atPath: folder["file"]) == Data("old".utf8))
        try await client.download(Request<Void>("whole"), to: folder["link"])
        #expect(files.contents(atPath: folder["file"]) == Data("new".utf8))
        var status = stat()
        #expect(stat(folder["file"], &status) == 0 && status.st_mode & 0o777 == 0o640)
        #expect(try files.contentsOfDirectory(atPath: folder.path).sorted() == ["file", "link"])
    }
}
