import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueTesting
import TestSupport

extension JobStoreCheck {
    /// Jobs that need several earlier ones.
    static let parents: [JobStoreCheck] = [
        .onQueue("a job waits for all its parents, which are kept until it has their values") {
            $0.keepDelivered = .milliseconds(1)
        } _: { harness in
            harness.server.answer { request in
                RawResponse(
                    status: 200, headers: ["ETag": "\"v1\""], text: request.url.target == "/a" ? "[7]" : #"["b c"]"#)
            }
            let first = try await harness.send("/a")
            let second = try await harness.send("/b")
            let unneeded = try await harness.send("/unneeded")
            try await harness.queue.perform(.hold, on: first)
            try await harness.send("/c/A1/B1?v=V1&t={{after}}") {
                $0.after = first
                $0.substitutions = [
                    Substitution(token: "A1", job: first, source: .pointer("/0")),
                    Substitution(token: "B1", job: second, source: .pointer("/0")),
                    Substitution(token: "V1", job: second, source: .header("ETag")),
                ]
            }
            try await harness.resume()
            try await eventually { try await harness.queue.jobs(.sequence(unneeded.sequence), limit: 1).isEmpty }
            try expect(await harness.outcome(of: second), "delivered")
            try expect(harness.arrivals.count, 2)
            try await harness.queue.perform(.release, on: first)
            try await eventually { harness.arrivals.count == 4 }
            try expect(harness.arrivals.last, "/c/7/b%20c?v=%22v1%22&t={{after}}")
            try await eventually { try await harness.queue.jobs(.sequence(second.sequence), limit: 1).isEmpty }
            try expect(await harness.queue.metadata("dependents-\(second)-0"), nil)
        },
        .onQueue("jobs fail with any parent, and are revived once none has failed") { harness in
            harness.server.answer { _ in RawResponse(status: 400) }
            let held = try await harness.send("/held")
            let refused = [try await harness.send("/a"), try await harness.send("/b")]
            try await harness.queue.perform(.hold, on: held)
            let children = try await withThrowingTaskGroup(of: JobID.self) { group in
                for _ in 0..<130 { group.addTask { try await harness.send("/child") { $0.needs = [held] + refused } } }
                return try await group.reduce(into: []) { $0.append($1) }
            }
            try await harness.resume()
            for id in refused { try expect(await harness.outcome(of: id), "failed rejected") }
            for id in children { try expect(await harness.outcome(of: id), "failed dependency") }

            harness.server.answer { _ in RawResponse(status: 200) }
            try await harness.queue.perform(.retry(), on: refused[0])
            try expect(await harness.outcome(of: refused[0]), "delivered")
            try expect(await harness.outcome(of: children[0]), "failed dependency")
            try await harness.queue.perform(.retry(), on: refused[1])
            try await eventually { try await harness.queue.unfinishedCount() == 131 }
            try expect(harness.arrivals.contains("/child"), false)
            try await harness.queue.perform(.remove, on: refused[1])
            for id in children { try expect(await harness.outcome(of: id), "failed dependency") }
            try await eventually { try await harness.queue.metadata("dependents-\(refused[1])-2") == nil }
        },
    ]
}
