import FoundationEssentials
import NetQueue
import NetQueueCore
import NetQueueTesting
import TestSupport
import Testing

@Suite struct BatchTests {
    let transport = FakeTransport(headers: [:], text: teaJSON)
    let edits = (1...20).map { RenameTodo(id: 7, title: "Tea number \($0)") }

    private var sent: [RawRequest] { transport.requests.filter { !$0.transfer.connectsOnly } }

    private func settings(for client: Client, _ batch: RequestQueue.Batch) async throws -> RequestQueue.Settings {
        _ = try await client.send(edits[0])
        var settings = RequestQueue.Settings()
        settings.routes = [RequestQueue.Route(try transport.last.url.description, batch: batch, compresses: true)]
        return settings
    }

    @Test(arguments: 0..<3) func jobsGoAsOneCompressedBatchOnEachStore(index: Int) async throws {
        let folder = try TemporaryFolder()
        let store: RequestQueue.Store = [.sqlite(path: folder["q"]), .files(path: folder["q"]), .transient][index]
        let client = try transport.client { Header("X-App", "todo") }
        let batch = RequestQueue.Batch(.json(wrap: "edits"), to: "/bulk", maxJobs: edits.count, wait: .seconds(3600))
        let queue = try await RequestQueue.embedded(
            store: store, clients: [client], settings: settings(for: client, batch))
        var tickets: [Ticket<Todo>] = []
        for edit in edits { tickets.append(try await queue.enqueue(edit, using: client)) }
        for ticket in tickets { #expect(try await ticket.value == tea) }
        try await queue.close()

        let request = try #require(sent.last)
        #expect(sent.count == 2 && request.url.target == "/bulk")
        #expect(request.headers["X-App"] == "todo" && request.headers["Content-Encoding"] == "gzip")
        let titles = edits.map { #"{"title":"\#($0.title)"}"# }.joined(separator: ",")
        #expect(Gzip.decompressed(request.body.data ?? Data(), upTo: .max) == Data(#"{"edits":[\#(titles)]}"#.utf8))
    }

    @Test func webhooksGoAlone() async throws {
        let credential = try Credential.webhook(secret: "whsec_" + String(repeating: "A", count: 32))
        let client = try transport.client { credential }
        let settings = try await settings(for: client, RequestQueue.Batch(.json))
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client], settings: settings)
        #expect(try await queue.enqueue(edits[1], using: client).value == tea)
        #expect(sent.last?.body.text == #"{"title":"Tea number 2"}"#)
        try await queue.close()
    }

    @Test(arguments: [
        [RequestQueue.Route("/write")], [.init("https://a.example/write?db=1")],
        [.init("https://a.example/a"), .init("https://a.example/a/")],
        [.init("https://a.example/", batch: .init(.lines, maxJobs: 0))],
        [.init("https://a.example/", batch: .init(.lines, to: "bulk"))],
        [.init("https://a.example/", batch: .init(.lines, wait: .seconds(-1)))],
    ])
    func badRoutesAreRefused(routes: [RequestQueue.Route]) async {
        var settings = RequestQueue.Settings()
        settings.routes = routes
        await #expect(throws: RequestError.self) {
            try await RequestQueue.embedded(store: .transient, settings: settings)
        }
    }
}
