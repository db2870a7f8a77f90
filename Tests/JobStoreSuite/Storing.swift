import FoundationEssentials
import NetQueueCore
import NetQueueJobs

extension JobStoreCheck {
    static let storing: [JobStoreCheck] = [
        .onStore("a job and its payloads come back as they were") { store in
            let job = try store.add(in: .bank, fillEveryField)
            let payload = Payload(
                headers: Headers([Header("X", bytes: [0xE9]), Header("x", "")]), inlineBody: Data(0...255))
            try store.transaction { try store.setPayload(payload, .response, of: job.id) }
            try expect(store.jobs(.sequence(job.id.sequence), limit: 1), [job])
            try expect(store.jobs(.sequence(job.id.sequence), limit: 1).first?.partition.identity, Partition.bank.identity)
            try expect(store.payload(.response, of: job.id), payload)
            try expect(store.payload(.request, of: job.id)?.inlineBody, Data([1]))
        },
        .onStore("removing a job removes its payloads and its count") { store in
            let job = try store.add()
            try store.transaction { try store.replace(job, with: nil) }
            try expect(store.ids(.sequence(job.id.sequence)), [])
            try expect(store.payload(.request, of: job.id), nil)
            try expect(store.jobCounts().buckets, [:])
            try expect(store.jobCounts().backlogs.count, 0)
        },
        .onStore("a transaction sees its own changes") { store in
            try store.transaction {
                let job = try store.insert { $0.options.lane = "till" }
                try expect(store.ids(.lane("till")), [job.id])
                try expect(store.ids(.key(job.key, keyspace: job.partition.keyspace)), [job.id])
                try expect(store.jobCounts().kept.size, 100)
            }
        },
        .onStore("a transaction that throws leaves nothing, and keeps its claims") { store in
            let kept = try store.add()
            try expect(store.claimIDs(1), [kept.id])
            let before = try store.jobCounts().buckets
            let outcome = Result {
                try store.transaction {
                    _ = try store.insert(in: .bank)
                    _ = try store.release(kept.id)
                    try store.replace(kept, with: nil)
                    try store.setMetadata(Data([1]), for: "note")
                    throw CancellationError()
                }
            }
            try expect((try? outcome.get()) == nil, true)
            try expect(store.page(after: 0, states: [], limit: 10).jobs.map(\.id), [kept.id])
            try expect(store.jobCounts().buckets, before)
            try expect(store.metadata("note"), nil)
            try expect(store.claimIDs(1), [])
        },
        .onStore("tallies follow every change of state") { store in
            let jobs = try (0..<4).map { try store.add(in: $0 < 3 ? .shop : .bank) }
            try store.change(jobs[0]) { ($0.state, $0.endedAt) = (.delivered, store.now) }
            try store.change(jobs[1]) { ($0.state, $0.reason, $0.endedAt) = (.failed, .expired, store.now) }
            let jobCounts = try store.jobCounts()
            try expect(jobCounts.kept, .init(count: 3, size: 300))
            try expect(jobCounts.done, .init(count: 1, size: 100))
            try expect(jobCounts.buckets[.init(partition: Partition.shop.id, state: .failed, cause: "expired")]?.count, 1)
            try expect(jobCounts.backlogs[Partition.shop.id]?.unfinished.count, 1)
            try expect(jobCounts.backlogs[Partition.bank.id]?.partition.group, "g")
        },
        JobStoreCheck("jobs, counts and notes are there after a restart, and claims are not") { open in
            let first = try open()
            let job = try first.add(in: .bank)
            try first.transaction { try first.setMetadata(Data([7]), for: "note") }
            try expect(first.claimIDs(1, in: [.bank]), [job.id])
            let (isTransient, closedAt) = (first.traits.isTransient, first.now)
            try first.close()

            let store = try open()
            try expect(store.claimIDs(1, in: [.bank]), isTransient ? [] : [job.id])
            try expect(store.metadata("note"), isTransient ? nil : Data([7]))
            try expect(store.jobCounts().backlogs[Partition.bank.id]?.partition.base, isTransient ? nil : .upstream("bank"))
            try expect(isTransient || store.nextSequence() > job.id.sequence, true)
            try expect(store.now > closedAt - .seconds(1), true)
            try store.close()
        },
        JobStoreCheck("a large body is spooled, read twice, and cut at its limit") { open in
            let store = try open()
            let spool = store.traits.spool
            let data = Data((0..<700_000).lazy.map { UInt8(truncatingIfNeeded: $0 % 251) })
            let (stored, inline, isTruncated) = try await spool.store(RawBody(data), limit: 600_000)
            try expect([isTruncated, inline.isEmpty, stored.spooledName != nil], [true, true, true])
            let body = try await spool.load(stored, from: Payload(headers: [:], inlineBody: inline))
            for _ in 0..<2 { try expect(await body.collect(upTo: .max) == data.prefix(600_000), true) }
            try store.close()
        },
    ]

    private static func fillEveryField(_ job: inout QueuedJob) {
        (job.method, job.path) = (HTTPMethod(rawValue: "PROPFIND"), "/a%2Fb?c=d+é'")
        (job.options.lane, job.options.isStrict, job.options.replace) = ("l'ane\"", true, "tag; --")
        (job.options.after, job.options.priority, job.options.retryOn) = (JobID(sequence: 9, nonce: 1), -3, [404, 409])
        (job.options.delay, job.options.expire, job.options.at) = (.seconds(1), .seconds(90), Date(milliseconds: 5000))
        (job.options.label, job.options.userInfo, job.options.atMostOnce) = ("label", "info", true)
        (job.state, job.reason, job.note, job.attempts, job.forgivenAttempts) = (.failed, .rejected, "no", 3, 1)
        job.history = [QueuedJob.Attempt(at: Date(milliseconds: 1), status: 400, error: "e")]
        job.response = QueuedJob.Response(status: 400, body: StoredBody(inline: Data(0...255)), isTruncated: true)
        (job.waits, job.intent, job.isSending, job.mayHaveBeenSeen, job.isSuperseded) = (
            [.parent], .hold, true, true, true
        )
        (job.expiresAt, job.endedAt, job.conflictSince) = (
            job.due + .seconds(1), job.due + .seconds(2), job.due + .seconds(3)
        )
    }
}
