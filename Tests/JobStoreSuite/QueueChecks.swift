import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueTesting
import TestSupport

extension JobStoreCheck {
    /// The queue's rules, end to end on the store.
    static let rules: [JobStoreCheck] = [
        .onQueue("a known key gives the same job, and other content is refused") { rig in
            let id = try await rig.send("/a", body: "1") { $0.key = "k" }
            try expect(await rig.send("/a", body: "1") { $0.key = "k" }, id)
            try expect(
                await rig.send("/a", body: "1") {
                    $0.key = "k"
                    $0.group = "other"
                } == id, false)
            try expect(
                await refusal { try await rig.send("/a", body: "2") { $0.key = "k" } }.contains("different body"), true)
        },
        .onQueue("a lane keeps its order through retries") { rig in
            rig.server.answer { [server = rig.server] _ in RawResponse(status: server.requests.count < 3 ? 503 : 200) }
            var last: [JobID] = []
            for path in ["/a", "/b", "/c"] { last = [try await rig.send(path) { $0.lane = "till" }] }
            try await rig.resume()
            try expect(await rig.outcome(of: last[0]), "delivered")
            try expect(rig.arrivals, ["/a", "/a", "/a", "/b", "/c"])
        },
        .onQueue("a retried job gets its old place in its lane") { rig in
            rig.server.answer { RawResponse(status: $0.url.target == "/a" ? 400 : 200) }
            let first = try await rig.send("/a") { $0.lane = "till" }
            let second = try await rig.send("/b") { $0.lane = "till" }
            try await rig.queue.perform(.hold, on: second)
            try await rig.resume()
            try expect(await rig.outcome(of: first), "failed rejected")
            _ = try await rig.queue.set(paused: true, nil)
            rig.server.answer { _ in RawResponse(status: 200) }
            try await rig.queue.perform(.release, on: second)
            try await rig.queue.perform(.retry(), on: first)
            try await rig.resume()
            try expect(await rig.outcome(of: second), "delivered")
            try expect(rig.arrivals, ["/a", "/a", "/b"])
        },
        .onQueue("a failed strict job blocks its lane until it is cancelled") { rig in
            rig.server.answer { RawResponse(status: $0.url.target == "/a" ? 400 : 200) }
            let first = try await rig.send("/a") {
                $0.lane = "till"
                $0.isStrict = true
            }
            let second = try await rig.send("/b") { $0.lane = "till" }
            try await rig.resume()
            try expect(await rig.outcome(of: first), "failed rejected")
            try expect(await rig.queue.snapshot().laneBlockers.map(\.id), [first])
            try expect(await rig.queue.job(second).waits, .lane)
            try await rig.queue.perform(.cancel, on: first)
            try expect(await rig.outcome(of: second), "delivered")
        },
        .onQueue("a running job that is replaced is not retried, and its successor waits for it") { rig in
            let (gate, open) = AsyncStream<Void>.makeStream()
            rig.server.answer { request in
                if request.url.target == "/old" { for await _ in gate {} }
                return RawResponse(status: request.url.target == "/old" ? 503 : 200)
            }
            let old = try await rig.send("/old") { $0.replace = "t" }
            try await rig.resume()
            try await eventually { rig.arrivals == ["/old"] }
            let skipped = try await rig.send("/skipped") { $0.replace = "t" }
            let new = try await rig.send("/new") { $0.replace = "t" }
            try expect(await rig.queue.job(new).waits, .predecessor)
            open.finish()
            try expect(
                await [rig.outcome(of: old), rig.outcome(of: skipped)], ["cancelled replaced", "cancelled replaced"])
            try expect(await rig.outcome(of: new), "delivered")
            try expect(rig.arrivals, ["/old", "/new"])
        },
        .onQueue("dependents fail with their parent, are revived with it, and get its values") { rig in
            rig.server.answer { _ in RawResponse(status: 400) }
            let parent = try await rig.send("/new")
            let child = try await rig.send("/{{after/id}}") { $0.after = parent }
            let grandchild = try await rig.send("/{{after/missing}}") { $0.after = child }
            try await rig.resume()
            try expect(await rig.outcome(of: grandchild), "failed dependency")
            rig.server.answer { _ in RawResponse(status: 200, text: #"{"id":1337}"#) }
            try await rig.queue.perform(.retry(), on: parent)
            try expect(await rig.outcome(of: child), "delivered")
            try expect(await rig.outcome(of: grandchild), "failed dependency")
            try expect(rig.arrivals, ["/new", "/new", "/1337"])
        },
        .onQueue("one refusal in a batch does not touch the others") { rig in
            let outcomes = await withTaskGroup { group in
                for index in 0..<40 { group.addTask { try? await rig.send("/\(index)") { $0.key = "k\(index / 2)" } } }
                return await group.reduce(into: [JobID?]()) { $0.append($1) }
            }
            try expect(Set(outcomes.compactMap(\.self)).count, 20)
            try expect(await rig.queue.unfinishedCount(), 20)
        },
        .onQueue("a job expires while it waits, and a delivered one is pruned with its key") {
            $0.keepDelivered = .milliseconds(1)
        } _: { rig in
            try expect(await rig.outcome(of: rig.send("/late") { $0.expire = .milliseconds(1) }), "failed expired")
            let id = try await rig.send("/a") { $0.key = "k" }
            try await rig.resume()
            try await eventually { try await rig.queue.jobs(.sequence(id.sequence), limit: 1).isEmpty }
            try expect(await rig.send("/other") { $0.key = "k" } == id, false)
        },
        .onQueue("max_size refuses a job until there is room") {
            $0.maxSize = 3000
        } _: { rig in
            let body = String(repeating: "x", count: 2000)
            let id = try await rig.send("/a", body: body)
            try expect(await refusal { try await rig.send("/b", body: body) }.contains("max_size"), true)
            try await rig.queue.perform(.remove, on: id)
            try await rig.send("/b", body: body)
        },
    ]

    private static func onQueue(
        _ description: String, settings: @escaping @Sendable (inout QueueSettings) -> Void,
        _ body: @escaping @Sendable (Rig) async throws -> Void
    ) -> Self {
        Self(description) { open in
            let rig = try await Rig(open, settings)
            try await body(rig)
            try await rig.queue.stop(grace: .zero)
        }
    }

    private static func onQueue(_ description: String, _ body: @escaping @Sendable (Rig) async throws -> Void) -> Self {
        onQueue(description, settings: { _ in }, body)
    }

    private static func refusal(of attempt: () async throws -> JobID) async -> String {
        do { return "accepted as \(try await attempt())" } catch { return "\(error)" }
    }
}
