import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueTesting
import TestSupport

extension JobStoreCheck {
    /// The queue's rules, end to end on the store.
    static let rules: [JobStoreCheck] = [
        .onQueue("a known key gives the same job, and other content is refused") { harness in
            let id = try await harness.send("/a", body: "1") { $0.key = "k" }
            try expect(await harness.send("/a", body: "1") { $0.key = "k" }, id)
            try expect(
                await harness.send("/a", body: "1") {
                    $0.key = "k"
                    $0.group = "other"
                } == id, false)
            try expect(
                await refusal { try await harness.send("/a", body: "2") { $0.key = "k" } }.contains("different body"),
                true)
        },
        .onQueue("a lane keeps its order through retries") { harness in
            harness.server.answer { [server = harness.server] _ in
                RawResponse(status: server.requests.count < 3 ? 503 : 200)
            }
            var last: [JobID] = []
            for path in ["/a", "/b", "/c"] { last = [try await harness.send(path) { $0.lane = "till" }] }
            try await harness.resume()
            try expect(await harness.outcome(of: last[0]), "delivered")
            try expect(harness.arrivals, ["/a", "/a", "/a", "/b", "/c"])
        },
        .onQueue("a retried job gets its old place in its lane") { harness in
            harness.server.answer { RawResponse(status: $0.url.target == "/a" ? 400 : 200) }
            let first = try await harness.send("/a") { $0.lane = "till" }
            let second = try await harness.send("/b") { $0.lane = "till" }
            try await harness.queue.perform(.hold, on: second)
            try await harness.resume()
            try expect(await harness.outcome(of: first), "failed rejected")
            _ = try await harness.queue.set(paused: true, nil)
            harness.server.answer { _ in RawResponse(status: 200) }
            try await harness.queue.perform(.release, on: second)
            try await harness.queue.perform(.retry(), on: first)
            try await harness.resume()
            try expect(await harness.outcome(of: second), "delivered")
            try expect(harness.arrivals, ["/a", "/a", "/b"])
        },
        .onQueue("a failed strict job blocks its lane until it is cancelled") { harness in
            harness.server.answer { RawResponse(status: $0.url.target == "/a" ? 400 : 200) }
            let first = try await harness.send("/a") {
                $0.lane = "till"
                $0.isStrict = true
            }
            let second = try await harness.send("/b") { $0.lane = "till" }
            try await harness.resume()
            try expect(await harness.outcome(of: first), "failed rejected")
            try expect(await harness.queue.snapshot().laneBlockers.map(\.id), [first])
            try expect(await harness.queue.job(second).waits, .lane)
            try await harness.queue.perform(.cancel, on: first)
            try expect(await harness.outcome(of: second), "delivered")
        },
        .onQueue("a running job that is replaced is not retried, and its successor waits for it") { harness in
            let (gate, open) = AsyncStream<Void>.makeStream()
            harness.server.answer { request in
                if request.url.target == "/old" { for await _ in gate {} }
                return RawResponse(status: request.url.target == "/old" ? 503 : 200)
            }
            let old = try await harness.send("/old") { $0.replace = "t" }
            try await harness.resume()
            try await eventually { harness.arrivals == ["/old"] }
            let skipped = try await harness.send("/skipped") { $0.replace = "t" }
            let new = try await harness.send("/new") { $0.replace = "t" }
            try expect(await harness.queue.job(new).waits, .predecessor)
            open.finish()
            try expect(
                await [harness.outcome(of: old), harness.outcome(of: skipped)],
                ["cancelled replaced", "cancelled replaced"])
            try expect(await harness.outcome(of: new), "delivered")
            try expect(harness.arrivals, ["/old", "/new"])
        },
        .onQueue("dependents fail with their parent, are revived with it, and get its values") { harness in
            harness.server.answer { _ in RawResponse(status: 400) }
            let parent = try await harness.send("/new")
            let child = try await harness.send("/{{after/id}}") { $0.after = parent }
            let grandchild = try await harness.send("/{{after/missing}}") { $0.after = child }
            try await harness.resume()
            try expect(await harness.outcome(of: grandchild), "failed dependency")
            harness.server.answer { _ in RawResponse(status: 200, text: #"{"id":1337}"#) }
            try await harness.queue.perform(.retry(), on: parent)
            try expect(await harness.outcome(of: child), "delivered")
            try expect(await harness.outcome(of: grandchild), "failed dependency")
            try expect(harness.arrivals, ["/new", "/new", "/1337"])
        },
        .onQueue("one refusal in a batch does not touch the others") { harness in
            let outcomes = await withTaskGroup { group in
                for index in 0..<40 {
                    group.addTask { try? await harness.send("/\(index)") { $0.key = "k\(index / 2)" } }
                }
                return await group.reduce(into: [JobID?]()) { $0.append($1) }
            }
            try expect(Set(outcomes.compactMap(\.self)).count, 20)
            try expect(await harness.queue.unfinishedCount(), 20)
        },
        .onQueue("a job expires while it waits, and a delivered one is pruned with its key") {
            $0.keepDelivered = .milliseconds(1)
        } _: { harness in
            try expect(
                await harness.outcome(of: harness.send("/late") { $0.expire = .milliseconds(1) }), "failed expired")
            let id = try await harness.send("/a") { $0.key = "k" }
            try await harness.resume()
            try await eventually { try await harness.queue.jobs(.sequence(id.sequence), limit: 1).isEmpty }
            try expect(await harness.send("/other") { $0.key = "k" } == id, false)
        },
        .onQueue("max_size refuses a job until there is room") {
            $0.maxSize = 3000
        } _: { harness in
            let body = String(repeating: "x", count: 2000)
            let id = try await harness.send("/a", body: body)
            try expect(await refusal { try await harness.send("/b", body: body) }.contains("max_size"), true)
            try await harness.queue.perform(.remove, on: id)
            try await harness.send("/b", body: body)
        },
    ]

    static func onQueue(
        _ description: String, settings: @escaping @Sendable (inout QueueSettings) -> Void,
        _ body: @escaping @Sendable (QueueHarness) async throws -> Void
    ) -> Self {
        Self(description) { open in
            let harness = try await QueueHarness(open, settings)
            try await body(harness)
            try await harness.queue.stop(grace: .zero)
        }
    }

    static func onQueue(_ description: String, _ body: @escaping @Sendable (QueueHarness) async throws -> Void)
        -> Self
    {
        onQueue(description, settings: { _ in }, body)
    }

    static func refusal(of attempt: () async throws -> JobID) async -> String {
        do { return "accepted as \(try await attempt())" } catch { return "\(error)" }
    }
}
