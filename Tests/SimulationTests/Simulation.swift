import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueJobs
import NetQueueTesting
import TestSupport

/// One run: a storm, a long outage, and then fine weather in which everything must settle by itself.
final class Simulation: @unchecked Sendable {
    enum Backend: CaseIterable {
        case sqlite, file, transient
    }

    let model = Model()
    let clock = ManualClock()
    let threads: SimulatedThreads
    let servers: Servers
    let backend: Backend
    private let folder: TemporaryFolder
    private(set) var queue: JobQueue?
    private(set) var store: WatchedStore?
    /// How often, in percent, the store fails.
    var faultRate = 0

    var dice: Dice {
        get { threads.dice }
        set { threads.dice = newValue }
    }

    init(seed: UInt64) throws {
        threads = SimulatedThreads(seed: seed)
        servers = Servers(model: model, threads: threads, clock: clock)
        backend = threads.dice.pick([.sqlite, .sqlite, .sqlite, .file, .transient])
        folder = try TemporaryFolder()
    }

    func run() {
        start()
        for _ in 0..<150 where model.violations.isEmpty {
            takeRandomStep()
            threads.run(steps: dice.pick([0, 3, 12, 1000]))
        }
        faultRate = 0
        if model.violations.isEmpty { sitOutAnOutage() }
        if model.violations.isEmpty { drain() }
        if model.violations.isEmpty { audit() }
        stop(crashing: true)
    }

    /// Starts something, and lets it race with whatever comes next.
    func launch(_ work: @escaping @Sendable (JobQueue) async throws -> Void) {
        guard let queue else { return }
        Task(executorPreference: threads) { try? await work(queue) }
    }

    func settle() { model.check(threads.run(steps: 200_000), "the queue never comes to rest") }

    func pass(_ duration: Duration) {
        var left = duration
        while left > .zero, model.violations.isEmpty {
            settle()
            let step = min(left, max(clock.nextWake ?? left, .milliseconds(1)))
            jump(step)
            left -= step
        }
    }

    /// Time passes at once, as in a suspend.
    func jump(_ duration: Duration) {
        model.now += duration
        clock.advance(by: duration)
    }

    func start() {
        var settings = QueueSettings()
        settings.keepDelivered = Model.retention
        // From 16 on, some slots are reserved.
        settings.maxInFlight = dice.pick([5, 5, 16])
        model.maxInFlight = settings.maxInFlight
        (settings.delivery.concurrency, settings.delivery.retry.maxAttempts) = (Model.concurrency, Model.maxAttempts)
        settings.delivery.retry.backoffMax = .seconds(60)
        settings.delivery.answerRules = Servers.rules
        settings.delivery.rate = dice.chance(30) ? 2 : nil
        var runtime = QueueRuntime(executor: threads)
        runtime.storeQueue = threads
        runtime.busyRate = dice.chance(50) ? 0 : runtime.busyRate
        runtime.jitter = { [threads] in Double(threads.dice.roll(0..<1000)) / 1000 }
        let (rate, transport) = (faultRate, servers.transport)
        faultRate = 0
        Task(executorPreference: threads) { [self, settings, runtime] in
            do {
                queue = try await JobQueue(store: { try self.openStore() }, settings: settings, runtime: runtime) {
                    _, _ in transport
                }
            } catch {
                model.check(false, "the store does not open: \(error)")
            }
        }
        settle()
        faultRate = rate
    }

    func stop(crashing: Bool, rebootingAfter downtime: Duration? = nil) {
        if crashing {
            store?.cutOff()
            model.restarted(rebooting: false)
        }
        launch { try await $0.stop(grace: .zero) }
        settle()
        store?.cutOff()
        (queue, store) = (nil, nil)
        model.restarted(rebooting: downtime != nil)
        guard let downtime else { return }
        model.now += downtime
        clock.reboot(after: downtime)
    }

    private func openStore() throws -> WatchedStore {
        let disk = FaultyDisk()
        disk.nextFault = { [unowned self] in
            guard dice.chance(faultRate / 3) else { return nil }
            model.count("disk faults")
            guard dice.chance(30) else { return dice.pick([.failing(EIO), .tearing(keptSectors: dice.roll(0..<256))]) }
            model.count("full disks")
            return .failing(ENOSPC)
        }
        let real: any JobStore =
            switch backend {
            case .sqlite: try SQLiteJobStore(folder: folder.path, time: clock, logFile: disk.open)
            case .file: try FileJobStore(folder: folder.path, time: clock, logFile: disk.open)
            case .transient: try SQLiteJobStore.inMemory(time: clock)
            }
        model.check(real.traits.loss == nil, "a disk that only failed and tore writes is reported as damaged")
        let watched = WatchedStore(real, model: model) { [unowned self] in
            guard dice.chance(faultRate) else { return false }
            model.count("storage errors")
            return true
        }
        store = watched
        return watched
    }

    /// Promise 2: once time has done what it can, being offline writes nothing, and a host is probed as one.
    private func sitOutAnOutage() {
        model.log("outage")
        for host in Servers.hosts { servers.weather[host] = .offline }
        for _ in 0..<5 { submit() }
        clock.setWallClock(to: Date(timeIntervalSince1970: 2_000_000_000))
        for _ in 0..<3 {
            pass(.seconds(10))
            jump(.seconds(86400))
        }
        pass(.seconds(10))
        let before = model.writes
        servers.refusals = [:]
        pass(.seconds(60))
        model.check(model.writes == before, "the queue wrote while it was offline")
        // A host's probes are 10 to 15 seconds apart by now.
        model.check(servers.refusals.values.allSatisfy { $0 <= 7 }, "each group probes its host: \(servers.refusals)")
    }

    /// Mends everything that needs an operator. The rest must go without so much as a flush.
    private func drain() {
        model.log("fine weather")
        for host in Servers.hosts { servers.weather[host] = .fine }
        for name in servers.expired { logIn(name) }
        model.paused = []
        for _ in 0..<400 where model.violations.isEmpty {
            launch { _ = try await $0.set(paused: false, nil) }
            for request in model.requests {
                if request.stored?.state == .held { command("release", on: request) }
                if request.stored?.state == .failed, request.options.isStrict { command("cancel", on: request) }
            }
            pass(.seconds(5))
            if model.requests.allSatisfy({ $0.stored?.state.hasEnded ?? true }) { return }
        }
        model.check(false, "stuck: \(model.requests.filter { $0.stored?.state.hasEnded == false }.map(\.number))")
    }

    /// Promise 1: what a restart finds is what was committed, and a failed job still has its body.
    private func audit() {
        if backend != .transient {
            stop(crashing: true)
            start()
        }
        settle()
        do {
            guard let store else { return }
            let jobs = try store.page(after: 0, states: [], limit: 10000).jobs
            let expected = model.requests.compactMap(\.stored).sorted { $0.id.sequence < $1.id.sequence }
            model.check(jobs.map(\.record) == expected.map(\.record), "the store does not hold what was committed")
            var jobCounts = JobCounts()
            for job in jobs { jobCounts.add(.init(count: 1, size: job.size), to: .init(of: job), of: job.partition) }
            model.check(try store.jobCounts().buckets == jobCounts.buckets, "the counts have drifted")
            for job in jobs where job.state == .failed {
                let body = try store.payload(.request, of: job.id)?.inlineBody
                model.check(body == model.request(at: job.path).body, "failed job \(job.path) lost its body")
            }
        } catch {
            model.check(false, "the audit failed: \(error)")
        }
    }
}
