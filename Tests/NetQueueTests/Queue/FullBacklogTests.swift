import FoundationEssentials
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite struct FullBacklogTests {
    @Test func anEmbeddedQueueDropsTheOldestAndSendsTheNewestFirst() async throws {
        let (gate, opener) = AsyncStream<Never>.makeStream()
        let transport = FakeTransport { _ in
            for await _ in gate {}
            return RawResponse(status: 204)
        }
        let client = try transport.client { QueueOptions.parallel }
        var settings = RequestQueue.Settings()
        settings.concurrency = 1
        settings.maxBacklog = 45_000
        settings.whenFull = .dropOldest
        settings.order = .newestFirst
        let queue = try await RequestQueue.embedded(store: .transient, clients: [client], settings: settings)
        var tickets: [Ticket<Void>] = []
        for number in 0...5 {
            let request = Request<Void>(.post, "\(number)") {
                Body.json(String(repeating: "x", count: 10_000))
                QueueOptions.metered(.wait)
            }
            tickets.append(try await queue.enqueue(request, using: client))
            // The first job runs, and takes the only slot, until all are queued.
            try await eventually { transport.targets == ["/api/0"] }
        }
        opener.finish()
        #expect(try await queue.drain(timeout: .seconds(60)))
        #expect(transport.targets == ["/api/0", "/api/5", "/api/4", "/api/3"])
        #expect(try await tickets[1].status.reason == .dropped)
        try await queue.close()
    }
}
