import FoundationEssentials
import NetQueueCore
import NetQueueJobs

// Checks that call a store directly, with no queue on top.
extension JobStoreCheck {
    static let storing: [JobStoreCheck] = [
        .onStore("a job and its payloads come back as they were") { store in
            let job = try store.add(in: .bank, fillEveryField)
            let payload = Payload(
                headers: Headers([Header("X", bytes: [0xE9]), Header("x", "")]), inlineBody: Data(0...255))
            try store.transaction { try store.setPayload(payload, .response, of: job.id) }
            try expect(store.jobs(.sequence(job.id.sequence), limit: 1), [job])
            try expect(
                store.jobs(.sequence(job.id.sequence), limit: 1).first?.partition.identity, Partition.bank.identity)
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
        .onStore("every kind of change is counted, and no read is") { store in
            let job = try store.add()
            try expect(store.claimIDs(1), [job.id])
            try store.transaction {
                let steps: [(isChange: Bool, run: () throws -> Void)] = [
                    (false, { _ = try store.ids(.sequence(job.id.sequence)) }),
                    (false, { _ = try store.metadata("note") }),
                    (true, { _ = try store.release(job.id) }),
                    (true, { try store.setMetadata(Data([1]), for: "note") }),
                    (true, { try store.setPayload(nil, .request, of: job.id) }),
                    (true, { try store.replace(job, with: nil) }),
                ]
                for (isChange, run) in steps {
                    let before = store.changeCount
                    try run()
                    try expect(store.changeCount > before, isChange)
                }
            }
        },
        .onStore("metadata is listed by prefix, with the changes of the open transaction") { store in
            try store.transaction {
                for name in ["p", "p/a", "p/é", "p/gone", "p0", "p%"] { try store.setMetadata(Data([1]), for: name) }
            }
            let wanted = ["p/a": Data([2]), "p/é": Data([1])]
            try store.transaction {
                try store.setMetadata(nil, for: "p/gone")
                try store.setMetadata(Data([2]), for: "p/a")
                try expect(store.metadata(withPrefix: "p/"), wanted)
            }
            try expect(store.metadata(withPrefix: "p/"), wanted)
        },
        .onStore("job counts follow every change of state") { store in
            let jobs = try (0..<4).map { try store.add(in: $0 < 3 ? .shop : .bank) }
            try store.change(jobs[0]) {
                $0.state = .delivered
                $0.endedAt = store.now
            }
            try store.change(jobs[1]) {
                $0.state = .failed
                $0.reason = .expired
                $0.endedAt = store.now
            }
            let jobCounts = try store.jobCounts()
            try expect(jobCounts.kept, .init(count: 3, size: 300))
            try expect(jobCounts.done, .init(count: 1, size: 100))
            try expect(
                jobCounts.buckets[.init(partition: Partition.shop.id, state: .failed, cause: "expired")]?.count, 1)
            try expect(jobCounts.backlogs[Partition.shop.id]?.unfinished.count, 1)
            try expect(jobCounts.backlogs[Partition.bank.id]?.partition.group, "g")
        },
        JobStoreCheck("jobs, counts and metadata are there after a restart, and claims are not") { open in
            let first = try open()
            let job = try first.add(in: .bank)
            try first.transaction { try first.setMetadata(Data([7]), for: "note") }
            try expect(first.claimIDs(1, in: [.bank]), [job.id])
            let isTransient = first.traits.isTransient
            let closedAt = first.now
            try first.close()

            let store = try open()
            if let shared = store as? any SharedJobStore {
                // Its attempt has no outcome, so it must be ended as after a crash.
                try store.transaction { try expect(shared.releaseAbandoned(limit: 9).map(\.id), [job.id]) }
            }
            try expect(store.claimIDs(1, in: [.bank]), isTransient ? [] : [job.id])
            try expect(store.metadata("note"), isTransient ? nil : Data([7]))
            try expect(
                store.jobCounts().backlogs[Partition.bank.id]?.partition.base, isTransient ? nil : .upstream("bank"))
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
        JobStoreCheck("a body is resumed from where it was synced, and read in ranges") { open in
            let store = try open()
            let spool = store.traits.spool
            let data = Data((0..<400_000).lazy.map { UInt8(truncatingIfNeeded: $0 % 251) })
            let synced = 70_000
            let first = try await spool.create()
            try await first.append(data.prefix(synced))
            try await first.sync()
            try await first.append(Data(count: 300_000))
            let second = try await spool.resume(first.name, at: synced)
            try await second.append(data.dropFirst(synced))
            try await second.finish()
            for range in [0..<data.count, 69_000..<350_000, 399_999..<400_000] {
                try expect(await spool.read(first.name, range: range).collect(upTo: .max) == data[range], true)
            }
            try expect((try? await spool.read(first.name, range: 0..<400_001).collect(upTo: .max)) == nil, true)
            try expect((try? await spool.resume(first.name, at: 1 << 20)) == nil, true)
            try store.close()
        },
    ]

    private static func fillEveryField(_ job: inout QueuedJob) {
        job.method = HTTPMethod(rawValue: "PROPFIND")
        job.path = "/a%2Fb?c=d+é'"
        job.options.lane = "l'ane\""
        job.options.isStrict = true
        job.options.replace = "tag; --"
        job.options.after = JobID(sequence: 9, nonce: 1)
        job.options.priority = -3
        job.options.retryOn = [404, 409]
        job.options.delay = .seconds(1)
        job.options.expire = .seconds(90)
        job.options.at = Date(milliseconds: 5000)
        job.options.label = "label"
        job.options.userInfo = "info"
        job.options.atMostOnce = true
        job.state = .failed
        job.reason = .rejected
        job.note = "no"
        job.attempts = 3
        job.attemptsBeforeRetry = 1
        job.history = [QueuedJob.Attempt(at: Date(milliseconds: 1), status: 400, error: "e")]
        job.response = QueuedJob.Response(status: 400, body: StoredBody(inline: Data(0...255)), isTruncated: true)
        job.waits = [.parent]
        job.pendingAction = .hold
        job.isSending = true
        job.mayHaveBeenSeen = true
        job.isSuperseded = true
        job.expiresAt = job.due + .seconds(1)
        job.endedAt = job.due + .seconds(2)
        job.conflictSince = job.due + .seconds(3)
    }

    static let finding: [JobStoreCheck] = [
        .onStore("a key is found only in its keyspace, also after a move") { store in
            let job = try store.add { $0.options.key = "k" }
            try expect(store.ids(.key("k", keyspace: Partition.shop.keyspace)), [job.id])
            try expect(store.ids(.key("k", keyspace: Partition.bank.keyspace)), [])
            try store.change(job) { $0.partition = .bank }
            try expect(store.ids(.key("k", keyspace: Partition.shop.keyspace)), [])
            try expect(store.ids(.key("k", keyspace: Partition.bank.keyspace)), [job.id])
        },
        .onStore("a lane lists its head, then the oldest, and no finished one") { store in
            let jobs = try (0..<4).map { index in
                try store.add {
                    $0.options.lane = "till"
                    $0.waits = index == 2 ? [] : .lane
                }
            }
            try store.change(jobs[0]) {
                $0.state = .delivered
                $0.endedAt = store.now
            }
            try expect(store.ids(.lane("till")), [jobs[2].id, jobs[1].id, jobs[3].id])
            try expect(store.ids(.lane("till"), limit: 1), [jobs[2].id])
        },
        .onStore("tags, labels and parents find only jobs that are still kept") { store in
            let parent = try store.add()
            let jobs = try (0..<3).map { _ in
                try store.add {
                    $0.options.replace = "t"
                    $0.options.label = "l"
                    $0.options.after = parent.id
                }
            }
            try store.change(jobs[0]) {
                $0.state = .cancelled
                $0.endedAt = store.now
            }
            let kept = [jobs[1].id, jobs[2].id]
            try expect(store.ids(.tag("t", keyspace: Partition.shop.keyspace)), kept)
            try expect(store.ids(.label("l")), kept)
            try expect(store.ids(.dependents(of: parent.id.sequence, after: 0)), kept)
            try expect(store.ids(.dependents(of: parent.id.sequence, after: jobs[1].id.sequence)), [jobs[2].id])
            try expect(store.ids(.unfinished(in: Partition.shop.id)), [parent.id] + kept)
        },
        .onStore("the unfinished jobs with a label are counted a page at a time") { store in
            let jobs = try ["l", "l", "other", "l"].map { label in try store.add { $0.options.label = label } }
            try store.change(jobs[0]) {
                $0.state = .failed
                $0.reason = .rejected
                $0.endedAt = store.now
            }
            let first = try store.countUnfinished(label: "l", after: 0, limit: 2)
            try expect([first.count, first.last], [1, jobs[1].id.sequence])
            let rest = try store.countUnfinished(label: "l", after: jobs[1].id.sequence, limit: 2)
            try expect([rest.count, rest.last], [1, nil])
        },
        .onStore("timers come earliest first, and go on from a position") { store in
            let now = store.now
            let jobs = try [30, 10, 10].map { seconds in try store.add { $0.expiresAt = now + .seconds(seconds) } }
            try expect(store.ids(.timer(.expires)), [jobs[1].id, jobs[2].id, jobs[0].id])
            try expect(
                store.ids(.timer(.expires, after: (now + .seconds(10), jobs[1].id.sequence))), [jobs[2].id, jobs[0].id])
            try expect(store.ids(.timer(.finished)), [])
        },
        .onStore("marks and start times are found") { store in
            let sending = try store.add { $0.isSending = true }
            let held = try store.add {
                $0.options.lane = "till"
                $0.state = .held
            }
            let starts = try [2, 1].map { day in
                try store.add {
                    $0.options.at = Date(milliseconds: day * 86_400_000)
                    $0.waits = .startTime
                }
            }
            try expect(store.ids(.marked(.needsRecovery, after: 0)), [sending.id])
            try expect(store.ids(.marked(.blockingLane, after: 0)), [held.id])
            try expect(store.ids(.awaitingStart), [starts[1].id, starts[0].id])
        },
        .onStore("pages cover every job in a state exactly once") { store in
            let jobs = try (0..<9).map { index in try store.add { $0.state = index % 3 == 0 ? .held : .waiting } }
            var found: [JobID] = []
            var cursor: Int? = 0
            while let after = cursor {
                let page = try store.page(after: after, states: [.waiting], limit: 2)
                found += page.jobs.map(\.id)
                cursor = page.last
            }
            try expect(found, jobs.filter { $0.state == .waiting }.map(\.id))
        },
    ]

    static let claiming: [JobStoreCheck] = [
        .onStore("claims go by priority, then by time, across partitions") { store in
            let now = store.now
            let late = try store.add { $0.due = now - .seconds(1) }
            let early = try store.add(in: .bank) { $0.due = now - .seconds(9) }
            let urgent = try store.add { $0.options.priority = 5 }
            try expect(store.claimIDs(2, in: [.shop, .bank]), [urgent.id, early.id])
            try expect(store.claimIDs(9, in: [.shop, .bank]), [late.id])
            try expect(store.running(), [Partition.shop.id: 2, Partition.bank.id: 1])
        },
        .onStore("a job is claimed once until it is released") { store in
            let job = try store.add()
            let claim = try store.claim(ClaimRequest(partitions: [Partition.shop.id], limit: 5))
            try expect(claim.jobs.map(\.payload?.inlineBody), [Data([1])])
            try expect(store.jobs(.sequence(job.id.sequence), limit: 1).map(\.visibleState), [.running])
            try expect(store.claimIDs(5), [])
            try store.transaction { try expect([store.release(job.id), store.release(job.id)], [true, false]) }
            try expect(store.claimIDs(5), [job.id])
        },
        .onStore("a job that waits for something is not claimed, and a claim says when to come back") { store in
            let later = store.now + .seconds(3600)
            _ = try store.add {
                $0.due = later
                $0.options.priority = 9
            }
            _ = try store.add { $0.waits = .parent }
            _ = try store.add { $0.state = .held }
            let due = try (0..<2).map { _ in try store.add() }
            let request = ClaimRequest(partitions: [Partition.shop.id, Partition.bank.id], limit: 1)
            let first = try store.claim(request)
            try expect(first.jobs.map(\.job.id), [due[0].id])
            try expect(first.nextDue[Partition.shop.id].map { $0 <= store.now }, true)
            try expect(store.claimIDs(9), [due[1].id])
            try expect(store.claim(request).nextDue, [Partition.shop.id: later])
        },
        .onStore("a claim gets the last committed version of a job and of its request") { store in
            let job = try store.change(store.add()) { $0.path = "/changed" }
            let payload = Payload(headers: [:], inlineBody: Data([2]))
            try store.transaction { try store.setPayload(payload, .request, of: job.id) }
            try? store.transaction {
                var undone = job
                undone.path = "/undone"
                try store.replace(job, with: undone)
                try store.setPayload(nil, .request, of: job.id)
                throw CancellationError()
            }
            let claimed = try store.claim(ClaimRequest(partitions: [Partition.shop.id], limit: 5)).jobs
            try expect(claimed.map(\.job.path), ["/changed"])
            try expect(claimed.map(\.payload), [payload])
        },
        .onStore("claims keep their order among many priorities that are not due") { store in
            let now = store.now
            let later = now + .seconds(3600)
            var due: [JobID] = []
            try store.transaction {
                for priority in -20...20 {
                    _ = try store.insert {
                        $0.options.priority = priority
                        $0.due = later + .seconds(abs(priority - 7))
                    }
                }
                due = try [3, 0, 0, -19].map { priority in try store.insert { $0.options.priority = priority }.id }
            }
            try expect(store.claimIDs(2), Array(due.prefix(2)))
            let rest = try store.claim(ClaimRequest(partitions: [Partition.shop.id], limit: 9))
            try expect(rest.jobs.map(\.job.id), Array(due.suffix(2)))
            try expect(rest.nextDue, [Partition.shop.id: later])
        },
        .onStore("probes rotate through the jobs, and start again at the end") { store in
            let jobs = try (0..<2).map { _ in try store.add() }
            var request = ClaimRequest(partitions: [Partition.shop.id], limit: 1)
            for expected in [jobs[0], jobs[1], jobs[0]] {
                try expect(store.claim(request).jobs.map(\.job.id), [expected.id])
                try store.transaction { _ = try store.release(expected.id) }
                request.after = ClaimPosition(of: expected)
            }
        },
    ]
}
