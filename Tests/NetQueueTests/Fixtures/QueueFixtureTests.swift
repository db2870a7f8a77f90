import NetQueue
import NetQueueTesting
import TestSupport
import Testing

/// An app finds the jobs that it queued with an earlier release, and they go out through the same client.
@Suite struct QueueFixtureTests {
    struct Star: DurableEndpoint, Equatable {
        let id: Int

        var request: Request<Void> { Request(.put, "todos/\(id)/star") { Auth.none } }
    }

    let folder: TemporaryFolder
    let clock = ManualClock()
    let transport = FakeTransport()
    let renames = (1...3).map { RenameTodo(id: $0, title: "é\n\($0)") }

    init() throws { folder = try TemporaryFolder() }

    func open(_ store: String, token: String) async throws -> (queue: RequestQueue, client: Client) {
        let client = try transport.client { Auth.bearer(token) }
        let store: RequestQueue.Store = store == "files" ? .files(path: folder[store]) : .sqlite(path: folder[store])
        return (try await .embedded(store: store, clients: [client], time: clock), client)
    }

    @Test(.enabled(if: Fixture.isRecording)) func recordFixture() async throws {
        for store in ["sqlite", "files"] {
            let (queue, client) = try await open(store, token: "then")
            transport.answer { _ in RawResponse(status: 200, text: teaJSON) }
            #expect(try await queue.enqueue(renames[0], using: client).value == tea)
            transport.answer { _ in RawResponse(status: 422, text: #"{"error": {"message": "no"}}"#) }
            _ = try await failure { try await queue.enqueue(renames[1], using: client).value }
            transport.goOffline()
            try await queue.enqueue(renames[2], using: client) { QueueOptions(key: "third") }
            try await queue.enqueue(Star(id: 3), using: client)
            try await queue.close()
        }
        try await Fixture("queues").record(folder)
    }

    @Test(arguments: try Fixture.all(named: "queues"), ["sqlite", "files"])
    func jobs(fixture: Fixture, store: String) async throws {
        try await fixture.restore(into: folder)
        clock.reboot(after: .seconds(100))
        transport.answer { _ in RawResponse(status: 200, text: teaJSON) }
        let (queue, client) = try await open(store, token: "now")
        #expect(try await queue.drain(timeout: .seconds(60)))

        #expect(transport.targets == ["/api/todos/3", "/api/todos/3/star"])
        #expect(transport.requests.map { $0.headers[.authorization] } == ["Bearer now", nil])
        #expect(transport.requests.first?.headers[.idempotencyKey] == "third")
        #expect(transport.requests.first?.body.text == #"{"title":"é\n3"}"#)
        #expect(try await queue.jobs(Star.self, using: client).map(\.endpoint) == [Star(id: 3)])
        let jobs = try await queue.jobs(RenameTodo.self, using: client)
        try #require(jobs.map(\.endpoint) == renames)
        #expect(try await jobs[0].ticket.value == tea)
        #expect(try await failure { try await jobs[1].ticket.value }.serverError?.message == "no")
        try await queue.close()
    }
}
