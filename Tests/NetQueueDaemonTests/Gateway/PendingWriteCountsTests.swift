import NetQueueCore
import NetQueueGateway
import NetQueueJobs
import NetQueueTesting
import Testing

@Suite struct PendingWriteCountsTests {
    @Test func theStoreCountsALabelOnceAndEventsKeepTheNumber() async throws {
        let queue = try await JobQueue(store: { try SQLiteJobStore.inMemory() }) { _, _ in
            FakeTransport { _ in RawResponse(status: 200) }
        }
        var settings = queue.settings
        settings.upstreams["shop"] = Upstream(name: "shop", url: try RawURL("http://shop.test/"))
        await queue.update(settings)
        _ = try await queue.set(paused: true, nil)
        func submit(_ label: String) async throws -> JobID {
            var options = JobOptions()
            options.label = label
            return try await queue.submit(NewJob(.post, JobTarget(parsing: "shop:/"), options: options)).id
        }
        let first = try await submit("sales")
        for _ in 0..<2 { _ = try await submit("sales") }

        let clock = ManualClock()
        let counts = PendingWriteCounts(queue, upstream: "shop", time: clock)
        let subscription = queue.events.observe { events in
            for case .job(let change) in events { counts.record(change, label: change.job.options.label ?? "") }
        }
        defer { subscription.cancel() }
        #expect(!counts.isZero("notes"))
        #expect(try await counts.count(of: "sales") == 3)
        #expect(try await counts.count(of: "notes") == 0 && counts.isZero("notes"))
        #expect(try await counts.count(of: "unused") == 0)
        try await queue.perform(.cancel, on: first)
        for label in ["sales", "sales", "notes"] { _ = try await submit(label) }

        // With the store closed, any query throws.
        try await queue.stop(grace: .zero)
        #expect(try await counts.count(of: "sales") == 4)
        #expect(try await counts.count(of: "notes") == 1)
        clock.advance(by: .seconds(11))
        #expect(try await counts.count(of: "unused") == 0)
        await #expect(throws: (any Error).self) { try await counts.count(of: "sales") }
    }
}
