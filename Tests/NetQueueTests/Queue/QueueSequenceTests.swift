import FoundationEssentials
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite(.timeLimit(.minutes(5))) struct QueueSequenceTests {
    let transport = FakeTransport(text: teaJSON)
    let client: Client
    let queue: RequestQueue

    init() async throws {
        client = try transport.client { Auth.bearer("token") }
        queue = try await .embedded(store: .transient, clients: [client])
    }

    @Test func changesFollowsUnfinishedAndFailedJobsUntilTheQueueCloses() async throws {
        transport.goOffline()
        let changes = queue.changes(of: RenameTodo.self, using: client).makeAsyncIterator()
        #expect(try await changes.next()?.isEmpty == true)
        try await queue.enqueue(Request<Void>(.post, "other"), using: client)
        for id in 1...3 { try await queue.enqueue(RenameTodo(id: id, title: "Tea"), using: client) }
        #expect(try await changes.next()?.map(\.endpoint.id) == [1, 2, 3])

        transport.answer { RawResponse(status: $0.url.target.hasSuffix("2") ? 422 : 200, text: teaJSON) }
        try await queue.flush()
        let failed = try await changes.next { $0.map(\.status.state) == [.failed] }
        #expect(failed[0].endpoint.id == 2)
        try await failed[0].ticket.remove()
        #expect(try await changes.next()?.isEmpty == true)

        async let end = changes.next()
        try await queue.close()
        #expect(try await end == nil)
    }

    @Test func statusesAndJobsSayWhetherTheyWaitForTheNetworkOrALogin() async throws {
        let statuses = queue.statuses.makeAsyncIterator()
        #expect(try await statuses.next() == QueueStatus())
        transport.goOffline()
        let ticket = try await queue.enqueue(RenameTodo(id: 7, title: "Tea"), using: client)
        let offline = try await statuses.next(where: \.isOffline)
        #expect(offline.waiting == 1 && !offline.needsLogin)
        try await eventually { try await ticket.status.note?.contains("is offline") == true }
        #expect(try await ticket.status.isOffline)

        transport.answer { _ in RawResponse(status: 401) }
        try await queue.flush()
        try await statuses.next { $0.needsLogin && !$0.isOffline }
        try await eventually { try await ticket.status.note?.contains("login needed") == true }
        #expect(try await ticket.status.needsLogin)

        transport.answer { _ in RawResponse(status: 422) }
        try await queue.register(client)
        let ended = try await statuses.next { $0.failed == 1 }
        #expect(ended.waiting == 0 && !ended.needsLogin && !ended.isOffline)

        let waiting = Task { try await statuses.next() }
        waiting.cancel()
        #expect(try await waiting.value == nil)
        try await queue.close()
    }

    @Test func aLoginShowsBeforeTheNextAttemptHasEnded() async throws {
        transport.answer { _ in RawResponse(status: 401) }
        let ticket = try await queue.enqueue(RenameTodo(id: 7, title: "Tea"), using: client)
        try await eventually { try await ticket.status.note?.contains("login needed") == true }
        try await ticket.hold()
        let statuses = queue.statuses.makeAsyncIterator()
        try await statuses.next(where: \.needsLogin)
        try await queue.register(client)
        #expect(try await statuses.next { !$0.needsLogin }.held == 1)
        try await queue.close()
    }

    @Test func anEndpointThatNoLongerDecodesIsSetApart() async throws {
        struct Older: DurableEndpoint {
            static let kind = RenameTodo.kind
            let name: String
            var request: Request<Void> { Request(.post, "todos") }
        }
        transport.goOffline()
        let older = try await queue.enqueue(Older(name: "Tea"), using: client)
        try await queue.enqueue(RenameTodo(id: 7, title: "Tea"), using: client)
        #expect(try await queue.jobs(RenameTodo.self, using: client).map(\.endpoint.id) == [7])
        let unreadable = try await queue.unreadable(RenameTodo.self, using: client)
        #expect(unreadable.map(\.id) == [older.id])
        try await unreadable[0].remove()
        #expect(try await queue.pending().count == 1)
        try await queue.close()
    }

    @Test func aDownloadsStatusHasItsProgress() async throws {
        let body = ScriptedBody()
        transport.answer { _ in
            RawResponse(
                status: 200, headers: [.contentLength: "8", .eTag: #""v1""#], body: RawBody(stream: body, length: 8))
        }
        let ticket = try await queue.enqueue(Request<String>("file"), using: client) { QueueOptions(download: true) }
        body.send("ab")
        try await eventually { try await ticket.status.progress?.fraction == 0.25 }
        #expect(try await ticket.status.progress?.received == 2)
        body.send("cdefgh")
        body.finish()
        #expect(try await ticket.value == "abcdefgh")
        try await queue.close()
    }
}
