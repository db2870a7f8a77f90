import FoundationEssentials
import NetQueueCore
import NetQueueJobs

extension JobStoreCheck {
    static let finding: [JobStoreCheck] = [
        .onStore("a key is found only in its keyspace, also after a move") { store in
            let job = try store.add { $0.options.key = "k" }
            try expect(store.ids(.key("k", keyspace: Partition.shop.keyspace)), [job.id])
            try expect(store.ids(.key("k", keyspace: Partition.bank.keyspace)), [])
            try store.change(job) { $0.partition = .bank }
            try expect(store.ids(.key("k", keyspace: Partition.shop.keyspace)), [])
            try expect(store.ids(.key("k", keyspace: Partition.bank.keyspace)), [job.id])
        },
        .onStore("a lane lists the job that has the turn, then the oldest, and no finished one") { store in
            let jobs = try (0..<4).map { index in
                try store.add { ($0.options.lane, $0.waits) = ("till", index == 2 ? [] : .lane) }
            }
            try store.change(jobs[0]) { ($0.state, $0.endedAt) = (.delivered, store.now) }
            try expect(store.ids(.lane("till")), [jobs[2].id, jobs[1].id, jobs[3].id])
            try expect(store.ids(.lane("till"), limit: 1), [jobs[2].id])
        },
        .onStore("tags, labels and parents find only jobs that are still kept") { store in
            let parent = try store.add()
            let jobs = try (0..<3).map { _ in
                try store.add { ($0.options.replace, $0.options.label, $0.options.after) = ("t", "l", parent.id) }
            }
            try store.change(jobs[0]) { ($0.state, $0.endedAt) = (.cancelled, store.now) }
            let kept = [jobs[1].id, jobs[2].id]
            try expect(store.ids(.tag("t", keyspace: Partition.shop.keyspace)), kept)
            try expect(store.ids(.label("l")), kept)
            try expect(store.ids(.dependents(of: parent.id.sequence, after: 0)), kept)
            try expect(store.ids(.dependents(of: parent.id.sequence, after: jobs[1].id.sequence)), [jobs[2].id])
            try expect(store.ids(.unfinished(in: Partition.shop.id)), [parent.id] + kept)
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
            let held = try store.add { ($0.options.lane, $0.state) = ("till", .held) }
            let starts = try [2, 1].map { day in
                try store.add { ($0.options.at, $0.waits) = (Date(milliseconds: day * 86_400_000), .startTime) }
            }
            try expect(store.ids(.marked(.unsettled, after: 0)), [sending.id])
            try expect(store.ids(.marked(.blockingLane, after: 0)), [held.id])
            try expect(store.ids(.awaitingStart), [starts[1].id, starts[0].id])
        },
        .onStore("pages cover every job in a state exactly once") { store in
            let jobs = try (0..<9).map { index in try store.add { $0.state = index % 3 == 0 ? .held : .waiting } }
            var (found, cursor) = ([JobID](), Optional(0))
            while let after = cursor {
                let page = try store.page(after: after, states: [.waiting], limit: 2)
                (found, cursor) = (found + page.jobs.map(\.id), page.last)
            }
            try expect(found, jobs.filter { $0.state == .waiting }.map(\.id))
        },
    ]

    static let claiming: [JobStoreCheck] = [
        .onStore("claims go by priority, then by time, across scopes") { store in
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
            _ = try store.add { ($0.due, $0.options.priority) = (later, 9) }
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
        .onStore("probes take turns, and start again at the end") { store in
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
