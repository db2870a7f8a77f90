import FoundationEssentials
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@MainActor @Suite(.timeLimit(.minutes(5))) struct OfflineFirstTests {
    let server = makeServer()
    let screen = Screen()

    func makeClient() throws -> Client {
        let url = "https://shop.example"
        let storage = TransientStorage()
        let client = try Client(url) {
            ResponseCache(storage: storage, offline: .always)
            Deadline(.seconds(30))
        }
        return try client.with { Use(server) }
    }

    @Test func sequences() async throws {
        let client = try makeClient()
        for try await response in client.updates(of: ListTodos()) {
            screen.show(response.value.count, response.source)
            break
        }
        let id = 7
        try await client.send(
            Request<Todo>(.patch, "todos/\(id)") {
                Body.json(["done": true])
                Invalidates("todos")
            })
        screen.updates = client.updates(of: ListTodos()).makeAsyncIterator()
        #expect(try await screen.updates?.next()?.source == .stale)
        try await client.outdateCopies(under: "todos")
        try await client.removeCopies(under: "todos")

        for try await line in try await client.stream(Request<Void>("log")).lines { screen.show(line) }
        for try await chunk in try await client.stream(Request<Void>("log")) { screen.show(chunk.count) }
        for try await event in client.events(Request<Void>("feed")) { screen.show(event.data, event.type) }
        #expect(screen.shown == ["1 network", "one", "two", "8", "hello message"])
    }

    @Test func theQueue() async throws {
        let client = try makeClient()
        let folder = try TemporaryFolder()
        let queue = try await RequestQueue.embedded(path: folder["queue"], clients: [client])
        try await queue.register(client)
        let held = try await queue.enqueue(AddTodo(title: "Tea"), using: client) {
            QueueOptions(key: screen.title, lane: "later", delay: .seconds(3600))
        }
        try await held.hold()
        for try await edits in queue.changes(of: AddTodo.self, using: client) {
            screen.show(edits.map(\.endpoint.title), edits.map(\.status.state), edits.map(\.id) == [held.id])
            break
        }
        for try await status in queue.statuses {
            screen.show(status.waiting, status.held, status.failed, status.isOffline, status.needsLogin)
            break
        }
        #expect(screen.shown == [#"["Tea"] [NetQueueJobs.JobState.held] true"#, "0 1 0 false false"])
        try await held.release()
        try await held.cancel()
        await #expect(throws: RequestError.self) { try await held.retry() }
        try await held.remove()

        let added = try await queue.enqueue(AddTodo(title: "Milk"), using: client)
        try await queue.enqueue(Request<Void>(.put, "todos/\(added.placeholder("/id"))/star"), using: client)
        try await queue.flush()
        #expect(try await queue.drain(timeout: .seconds(60), waitsForNetwork: true))
        #expect(server.requests.last?.url.target == "/todos/7/star")
        #expect(try await added.value == milk)
        #expect(try await added.response.status == 200)
        #expect(try await added.save(to: folder["saved"]) > 0)
        let status = try await queue.ticket(added.id, for: AddTodo(title: ""), using: client).status
        #expect(status.state.hasEnded && status.progress == nil && status.reason == nil && status.attempts == 1)
        #expect(try await queue.pending().isEmpty)
        #expect(try await queue.pending(AddTodo.self, using: client).isEmpty)
        #expect(try await queue.jobs(AddTodo.self, using: client, in: [.delivered]).count == 1)
        #expect(try await queue.unreadable(AddTodo.self, using: client).isEmpty)
        try await queue.resume(Origin("https://shop.example"))
        try await queue.close()
    }

    @Test func otherQueuesAndOptions() async throws {
        let client = try makeClient()
        let folder = try TemporaryFolder()
        var settings = RequestQueue.Settings()
        settings.concurrency = 2
        settings.whenFull = .dropOldest
        settings.order = .newestFirst
        settings.maxBacklog = 1 << 20
        settings.routes = [RequestQueue.Route("https://shop.example/metrics", batch: .init(.lines), compresses: true)]
        let key = EncryptedStorage.makeKey()
        let sqlite = RequestQueue.Store.sqlite(path: folder["sqlite"])
        for store in [.transient, .files(path: folder["f"]), sqlite.encrypted(key: key), sqlite.decrypted(key: key)] {
            let queue = try await RequestQueue.embedded(store: store, clients: [client], settings: settings)
            let first = try await queue.enqueue(ListTodos(), using: client) { QueueOptions(download: true) }
            let second = try await queue.enqueue(AddTodo(title: "Milk"), using: client) {
                Header("X-Title", screen.title)
                QueueOptions.parallel
                QueueOptions.literal
                QueueOptions.metered(.always)
                QueueOptions.needs([first.id])
            }
            #expect(try await second.value == milk)
            try await queue.close()
        }

        let daemon = RequestQueue.daemon(socket: folder["no-daemon"])
        let error = await #expect(throws: RequestError.self) {
            try await daemon.enqueue(AddTodo(title: "Milk"), using: Client("https://shop.example")) {
                QueueOptions(upload: screen.title.isEmpty ? .s3 : .tus)
            }
        }
        #expect(error?.kind == .queue)
        try await daemon.close()
    }

    @Test func anAppsOwnActor() async throws {
        actor Model {
            var title = "Milk"
            var pages: Pages<[Todo]>.AsyncIterator?

            func run(_ client: Client) async throws -> [Todo]? {
                let queue = try await RequestQueue.embedded(store: .transient, clients: [client], time: nil)
                try await queue.enqueue(AddTodo(title: title), using: client) { QueueOptions(key: title) }
                for try await status in queue.statuses where status.waiting == 0 { break }
                try await queue.close()
                pages = client.pages(from: ListTodos()) { _ in nil }.makeAsyncIterator()
                return try await pages?.next()
            }
        }
        #expect(try await Model().run(makeClient()) == [milk])
    }
}
