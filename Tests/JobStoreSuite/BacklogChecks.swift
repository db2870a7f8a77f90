import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueTesting
import TestSupport

extension JobStoreCheck {
    /// `when_full`, `order` and `metered`.
    static let backlogs = dropping + ordering + metering

    private static let dropping: [JobStoreCheck] = [
        .onQueue("a full backlog drops its oldest jobs of the lowest priority", settings: dropOldest(holding: 4)) {
            harness in
            var ids: [JobID] = []
            for priority in [5, 0, -1, 0, 0, 5, 0] {
                ids.append(try await harness.sendUnit("/\(ids.count)") { $0.priority = priority })
            }
            try expect(try await harness.dropped(among: ids), [1, 2, 3])
            let first = try await harness.queue.job(ids[1])
            try expect(first.body.place, .dropped)
            try expect(try await harness.queue.snapshot().drops.map(\.count), [3])
            try expect(harness.queue.events.totals.dropped, 3)
            try await harness.drain(ids)
            try expect(harness.arrivals.sorted(), ["/0", "/4", "/5", "/6"])
        },
        .onQueue("a new job is itself dropped before one of a higher priority", settings: dropOldest(holding: 2)) {
            harness in
            var ids: [JobID] = []
            for priority in [2, 1, 0] { ids.append(try await harness.sendUnit("/") { $0.priority = priority }) }
            try expect(try await harness.dropped(among: ids), [2])
            ids.append(try await harness.sendUnit("/", strict))
            try expect(try await harness.dropped(among: ids), [1, 2])
        },
        .onQueue("a held, strict or followed job is not dropped until that ends", settings: dropOldest(holding: 5)) {
            harness in
            let held = try await harness.sendUnit("/held")
            try await harness.queue.perform(.hold, on: held)
            let first = try await harness.sendUnit("/first")
            let second = try await harness.sendUnit("/second")
            let child = try await harness.sendUnit("/child") { options in
                strict(&options)
                options.needs = [first, second]
            }
            var ids = [held, first, second, child, try await harness.sendUnit("/plain")]
            ids.append(try await harness.sendUnit("/strict", strict))
            try expect(try await harness.dropped(among: ids), [4])
            try expect(try await harness.isRefused(), true)

            try await harness.queue.perform(.release, on: held)
            ids.append(try await harness.sendUnit("/", strict))
            try await harness.queue.perform(.cancel, on: child)
            for _ in 0..<2 { ids.append(try await harness.sendUnit("/")) }
            try expect(try await harness.dropped(among: ids), [0, 1, 4])
        },
        .onQueue("a new job does not drop its own parent", settings: dropOldest(holding: 2)) { harness in
            let ids = [try await harness.sendUnit("/parent"), try await harness.sendUnit("/other")]
            try await harness.sendUnit("/child") { $0.after = ids[0] }
            try expect(try await harness.dropped(among: ids), [1])
        },
        .onQueue("a lane goes on in order after its head is dropped", settings: dropOldest(holding: 3)) { harness in
            var ids: [JobID] = []
            for number in 0..<6 { ids.append(try await harness.sendUnit("/\(number)") { $0.lane = "a" }) }
            try await harness.drain(ids)
            try expect(harness.arrivals, ["/3", "/4", "/5"])
        },
        .onQueue("a job that can never fit drops nothing", settings: dropOldest(holding: 2)) { harness in
            let id = try await harness.sendUnit("/")
            try expect(try await harness.isRefused(size: 3 * QueueHarness.unit), true)
            try expect(try await harness.dropped(among: [id]), [])
        },
    ]

    private static let ordering: [JobStoreCheck] = [
        .onQueue("newest first keeps to priorities and lanes") {
            $0.delivery.order = .newestFirst
            $0.delivery.concurrency = 1
        } _: { harness in
            var ids = [try await harness.send("/urgent") { $0.priority = 1 }]
            for path in ["/a1", "/a2"] { ids.append(try await harness.send(path) { $0.lane = "a" }) }
            for path in ["/1", "/2", "/3"] { ids.append(try await harness.send(path)) }
            ids.append(try await harness.send("/idle") { $0.priority = -1 })
            try await harness.send("/later") { $0.delay = .seconds(3600) }
            try await harness.drain(ids)
            try expect(Array(harness.arrivals.prefix(5)), ["/urgent", "/3", "/2", "/1", "/a1"])
            try expect(harness.arrivals.dropFirst(5).sorted(), ["/a2", "/idle"])
        },
        .onStore("an old job that has backed off does not count as new, and probes rotate") { store in
            let retried = try store.add { $0.due = store.now }
            let newer = try [store.add(), store.add()]
            var request = ClaimRequest(partitions: [Partition.shop.id], limit: 1)
            request.order = .newestFirst
            var tried: [JobID] = []
            for _ in 0..<4 {
                guard let job = try store.claim(request).jobs.first?.job else { break }
                try store.transaction { _ = try store.release(job.id) }
                request.after = ClaimPosition(of: job)
                tried.append(job.id)
            }
            try expect(tried, [newer[1].id, newer[0].id, retried.id, newer[1].id])
        },
    ]

    private static let metering: [JobStoreCheck] = [
        .onQueue("a metered link holds back only the jobs that wait, and their lanes") { harness in
            try await harness.queue.setLinkMode(.metered)
            let waiting = try await harness.send("/wait") { options in
                options.metered = .wait
                options.lane = "a"
            }
            let behind = try await harness.send("/behind") { $0.lane = "a" }
            let brief = try await harness.send("/brief") { $0.metered = .waitAtMost(.milliseconds(30)) }
            try await harness.drain([brief, harness.send("/plain")])
            try expect(harness.arrivals.sorted(), ["/brief", "/plain"])
            try await harness.queue.setLinkMode(.unmetered)
            try await harness.drain([waiting, behind])
            try expect(Array(harness.arrivals.suffix(2)), ["/wait", "/behind"])
        },
        .onQueue("changed metering applies to the jobs that are queued") { harness in
            try await harness.queue.setLinkMode(.metered)
            let old = try await harness.send("/old")
            var settings = harness.queue.settings
            settings.delivery.metered = .wait
            await harness.queue.update(settings)
            try await harness.drain([harness.send("/allowed") { $0.metered = .allow }])
            try expect(harness.arrivals, ["/allowed"])
            settings.delivery.metered = .allow
            await harness.queue.update(settings)
            try expect(try await harness.outcome(of: old), "delivered")
        },
    ]

    private static func dropOldest(holding count: Int) -> @Sendable (inout QueueSettings) -> Void {
        { settings in
            settings.delivery.whenFull = .dropOldest
            settings.delivery.maxBacklog = count * QueueHarness.unit + QueueHarness.unit / 2
        }
    }

    private static func strict(_ options: inout JobOptions) {
        options.lane = "strict"
        options.isStrict = true
    }
}

extension QueueHarness {
    /// A body so large that a job's other parts hardly count.
    fileprivate static let unit = 8000

    @discardableResult
    fileprivate func sendUnit(_ path: String, _ edit: (inout JobOptions) -> Void = { _ in }) async throws -> JobID {
        try await send(path, body: String(repeating: "x", count: Self.unit), edit)
    }

    fileprivate func isRefused(size: Int = unit) async throws -> Bool {
        do {
            try await send("/", body: String(repeating: "x", count: size))
            return false
        } catch QueueError.full {
            return true
        }
    }

    /// The positions of the jobs that have been dropped.
    fileprivate func dropped(among ids: [JobID]) async throws -> [Int] {
        var positions: [Int] = []
        for (position, id) in ids.enumerated() where try await queue.job(id).reason == .dropped {
            positions.append(position)
        }
        return positions
    }

    fileprivate func drain(_ ids: [JobID]) async throws {
        try await resume()
        for id in ids { _ = try await outcome(of: id) }
    }
}
