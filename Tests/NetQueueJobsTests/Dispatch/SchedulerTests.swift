import NetQueueCore
import Testing

@testable import NetQueueJobs

@Suite struct SchedulerTests {
    /// A scheduler with a stand-in for the store, in which a partition is a number of jobs that are all due.
    private final class Subject {
        typealias Attempt = (slot: Scheduler.Slot, queue: PartitionQueue, startedAt: QueueTime)

        let scheduler = Scheduler(settings: QueueSettings())
        var now = QueueTime(microseconds: 0)
        var jobs: [Partition.ID: Int] = [:]
        /// How many times the scheduler was asked for work.
        var turns = 0

        @discardableResult
        func add(_ count: Int = 1, host: String, upstream: String? = nil, group: String? = nil, identity: String? = nil)
            -> Partition
        {
            let partition = Partition(
                base: .origin(Origin(isSecure: true, host: host)), upstream: upstream, group: group,
                identity: identity.map { Identity(name: $0) })
            jobs[partition.id, default: 0] += count
            scheduler.markDue(partition, at: now, now: now)
            return partition
        }

        /// Starts all that may start now.
        func start() -> [Attempt] {
            var started: [Attempt] = []
            while scheduler.hasWork || scheduler.nextWakeup ?? .distantFuture <= now {
                turns += 1
                for reservation in scheduler.reserve(at: now) {
                    var claimed = 0
                    for queue in reservation.partitionQueues {
                        let count = min(jobs[queue.partition.id, default: 0], reservation.request.limit - claimed)
                        claimed += count
                        jobs[queue.partition.id, default: 0] -= count
                        started += [Attempt](repeating: (reservation.slot, queue, now), count: count)
                        if jobs[queue.partition.id] != 0 { scheduler.markDue(queue, at: now, now: now) }
                    }
                    scheduler.settle(reservation, claimed: claimed, at: now)
                }
            }
            return started
        }

        /// Ends an attempt. Only a 200 ends its job.
        func end(_ attempt: Attempt, with result: JobExecutor.Result) {
            let partition = attempt.queue.partition
            _ = scheduler.learn(
                from: result, of: JobID(sequence: 1, nonce: 0), at: attempt.slot.queue, in: attempt.queue,
                startedAt: attempt.startedAt, now: now, jitter: { 1 })
            scheduler.didSend(in: attempt.slot, at: now)
            if result.outcome != .answered(status: 200) {
                jobs[partition.id, default: 0] += 1
                scheduler.markDue(partition, at: now, now: now)
            } else if jobs[partition.id] == 0 {
                scheduler.remove(partition.id, at: now)
            }
            scheduler.didRecord(at: attempt.slot.queue, now: now)
        }

        /// Ends every attempt alike until no more start, and returns how many there were.
        @discardableResult
        func answerAll(with result: JobExecutor.Result) -> Int {
            var count = 0
            while case let attempts = start(), !attempts.isEmpty {
                now = now + .microseconds(1)
                for attempt in attempts { end(attempt, with: result) }
                count += attempts.count
            }
            return count
        }

        func status(of partition: Partition) throws -> QueueSnapshot.DestinationStatus {
            var activity = QueueSnapshot.Activity()
            scheduler.describe(partition, in: &activity, at: now)
            return try #require(activity.destinations.values.first)
        }
    }

    private static let delivered = JobExecutor.Result(outcome: .answered(status: 200))
    private static let refused = JobExecutor.Result(
        outcome: .unreachable(.offline, "refused"), isDestinationAtFault: true, isHostOutOfReach: true)

    @Test func aHostThatIsOfflineCostsTheSameWithManyGroupsAsWithOne() throws {
        let costs = try [1, 1000].map { groups in
            let subject = Subject()
            let partitions = (0..<groups).map { subject.add(host: "down.example", group: "\($0)") }
            subject.answerAll(with: Self.refused)
            #expect(try partitions.allSatisfy { try subject.status(of: $0).state == .offline })
            #expect(subject.scheduler.events.count == groups)

            subject.turns = 0
            var probes = 0
            while subject.now.microseconds < 300_000_000 {
                subject.now = try #require(subject.scheduler.nextWakeup)
                probes += subject.answerAll(with: Self.refused)
            }
            subject.scheduler.probeAll(at: subject.now)
            let turns = subject.turns
            #expect(subject.answerAll(with: Self.refused) == 1)

            subject.now = try #require(subject.scheduler.nextWakeup)
            #expect(subject.answerAll(with: Self.delivered) == groups)
            #expect(subject.scheduler.events.count == 2 * groups)
            return [probes, turns]
        }
        #expect(costs[0] == costs[1] && costs[0][0] > 10)
    }

    @Test func aGroupsOwnTroubleHoldsBackNoOtherGroup() throws {
        let throttled = JobExecutor.Result(outcome: .answered(status: 429, retryAfter: .seconds(60)))
        let redirectedAway = JobExecutor.Result(outcome: .unreachable(.offline, "another host refused"))
        for (result, state) in [(throttled, DestinationState.throttled), (redirectedAway, .offline)] {
            let subject = Subject()
            let troubled = subject.add(host: "shop.example", group: "a")
            subject.answerAll(with: result)
            subject.add(20, host: "shop.example", group: "b")
            #expect(subject.start().map(\.queue.partition.group) == Array(repeating: "b", count: 8))
            #expect(try subject.status(of: troubled).state == state)
        }
    }

    @Test(arguments: [(hosts: 1000, groups: 1), (hosts: 1, groups: 300)])
    func serversThatHangDoNotHoldUpOneThatAnswers(hosts: Int, groups: Int) {
        let subject = Subject()
        subject.add(host: "good.example")
        subject.add(host: "hangs0.example")
        #expect(subject.answerAll(with: Self.delivered) == 2)
        for host in 0..<hosts {
            for group in 0..<groups { subject.add(8, host: "hangs\(host).example", group: "\(group)") }
        }
        var hanging = subject.start()
        for _ in 0..<3 {
            subject.add(10, host: "good.example")
            let started = subject.start()
            #expect(started.map(\.slot.queue.host.origin.host) == Array(repeating: "good.example", count: 4))
            #expect((224...256).contains(hanging.count + started.count))
            for attempt in started { subject.end(attempt, with: Self.delivered) }
            #expect(subject.answerAll(with: Self.delivered) == 6)

            subject.now = subject.now + .seconds(30)
            for attempt in hanging { subject.end(attempt, with: JobExecutor.Result(outcome: .unanswered("timeout"))) }
            hanging = subject.start()
        }
    }

    @Test func aNewServerStartsBesideOneThatHangsForAllItsGroups() {
        let subject = Subject()
        for group in 0..<300 { subject.add(8, host: "hangs.example", group: "\(group)") }
        #expect(subject.start().count >= 224)
        subject.add(host: "new.example")
        #expect(subject.start().map(\.slot.queue.host.origin.host) == ["new.example"])
    }

    @Test func oneClaimTakesABoundedNumberOfSlots() {
        let subject = Subject()
        for group in 0..<20 { subject.add(8, host: "shop.example", group: "\(group)") }
        #expect(subject.scheduler.reserve(at: subject.now).map(\.request.limit) == [8, 8, 8, 8])
        #expect(subject.scheduler.hasWork)
    }

    @Test func aReloadAndAResumeAreDoneInSlices() {
        let subject = Subject()
        subject.scheduler.apply(.set(paused: true, nil), at: subject.now)
        let count = 4 * Scheduler.stepsPerCall
        for group in 0..<count { subject.add(host: "shop.example", group: "\(group)") }
        #expect(!subject.scheduler.hasWork)

        subject.scheduler.update(QueueSettings(), at: subject.now)
        var reviewed: Int { subject.scheduler.partitionQueues.values.count { $0.settings.isCurrent } }
        #expect(reviewed == Scheduler.stepsPerCall)
        #expect(subject.start().isEmpty && reviewed == count)
        subject.scheduler.apply(.set(paused: false, nil), at: subject.now)
        #expect(subject.answerAll(with: Self.delivered) == count)
        #expect(subject.scheduler.partitionQueues.isEmpty)
    }

    @Test func blockedIdentitiesCostTheirDestinationNothing() throws {
        let subject = Subject()
        for identity in 0..<1000 {
            let partition = subject.add(host: "shop.example", identity: "\(identity)")
            let queue = try #require(subject.scheduler.partitionQueues[partition.id])
            subject.scheduler.requireLogin(for: queue, cause: "401", at: subject.now)
        }
        #expect(subject.start().isEmpty)
        let queue = try #require(subject.scheduler.partitionQueues.values.first?.destinationQueue)
        #expect(!queue.hasDuePartitions)
        subject.scheduler.unblock("7", at: subject.now)
        #expect(subject.answerAll(with: Self.delivered) == 1)
        subject.scheduler.unblock(nil, at: subject.now)
        #expect(subject.answerAll(with: Self.delivered) == 999)
    }

    @Test func anUpstreamThatCannotGetThroughHoldsBackNoOtherAtItsHost() throws {
        let subject = Subject()
        let broken = (0..<5).map { subject.add(host: "shop.example", upstream: "proxied", group: "\($0)") }
        subject.answerAll(with: Self.refused)
        subject.add(3, host: "shop.example", upstream: "direct", group: "good")
        #expect(subject.answerAll(with: Self.delivered) == 3)
        #expect(try broken.allSatisfy { try subject.status(of: $0).state == .offline })
    }

    @Test func aGroupThatUsesTwoUpstreamsDoesNotPassOnesFailureToTheOther() {
        let subject = Subject()
        subject.add(host: "shop.example", upstream: "direct", group: "both")
        #expect(subject.start().count == 1)
        subject.add(host: "shop.example", upstream: "proxied", group: "both")
        #expect(subject.answerAll(with: Self.refused) == 1)
        subject.add(3, host: "shop.example", upstream: "direct", group: "good")
        #expect(subject.answerAll(with: Self.delivered) == 3)
    }

    @Test func aProbeThatRunsLongHoldsBackNoOtherGroup() throws {
        let subject = Subject()
        subject.add(host: "shop.example", group: "uploads")
        subject.answerAll(with: Self.refused)
        subject.now = try #require(subject.scheduler.nextWakeup)
        #expect(subject.start().count == 1)

        subject.add(5, host: "shop.example", group: "sales")
        #expect(subject.start().isEmpty)
        #expect(subject.scheduler.nextWakeup == subject.now + .seconds(20))
        subject.now = subject.now + .seconds(20)
        #expect(subject.answerAll(with: Self.delivered) == 5)
    }

    @Test func aClaimDoesNotFollowAReloadToAnotherServer() throws {
        let subject = Subject()
        func lead(to url: String) throws {
            var settings = QueueSettings()
            settings.upstreams["shop"] = Upstream(name: "shop", url: try RawURL(url))
            subject.scheduler.update(settings, at: subject.now)
        }
        try lead(to: "https://old.example")
        subject.scheduler.markDue(
            Partition(base: .upstream("shop"), upstream: "shop"), at: subject.now, now: subject.now)
        let reservation = try #require(subject.scheduler.reserve(at: subject.now).first)
        try lead(to: "https://old.example/v2")
        #expect(subject.scheduler.allowance(for: reservation, at: subject.now) == 8)
        try lead(to: "https://new.example")
        #expect(subject.scheduler.allowance(for: reservation, at: subject.now) == 0)
    }

    @Test func hostsThatAreDoneAreForgottenUnderASteadyBacklog() throws {
        let subject = Subject()
        var settings = QueueSettings()
        settings.maxInFlight = 1
        subject.scheduler.update(settings, at: subject.now)
        subject.add(1000, host: "busy.example")
        weak var firstHost: HostQueue?
        for number in 0..<100 {
            let partition = subject.add(host: "once\(number).example")
            if number == 0 {
                firstHost = subject.scheduler.partitionQueues[partition.id]?.destinationQueue?.host
                #expect(firstHost != nil)
            }
            while subject.jobs[partition.id] != 0 {
                subject.end(try #require(subject.start().first), with: Self.delivered)
            }
        }
        #expect(firstHost == nil)
        #expect(subject.scheduler.partitionQueues.count == 1)
    }
}
