import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueTesting
import TestSupport

/// One run on a route with `batch`: a storm, an outage, and then a server that works, where every job must end.
///
/// Each start has other settings. Pages are tiny, so that crashes and store faults fall inside the work on one batch.
final class BatchSimulation: @unchecked Sendable {
    private enum Weather {
        case fine, flaky, offline
    }

    private static let origin = Origin(isSecure: true, host: "a.example")

    let model = BatchModel()
    private let clock = ManualClock()
    private let threads: SimulatedThreads
    private let folder: TemporaryFolder
    private let usesFiles: Bool
    /// What the server takes, in jobs and in coding. It stays the same, so that a repeat gets the same refusal.
    private let jobLimit: Int
    private let takesGzip: Bool
    private var queue: JobQueue?
    private var store: WatchedStore?
    private var weather = Weather.flaky
    private var faultRate = 0

    private var dice: Dice {
        get { threads.dice }
        set { threads.dice = newValue }
    }

    init(seed: UInt64) throws {
        threads = SimulatedThreads(seed: seed)
        usesFiles = threads.dice.chance(20)
        jobLimit = threads.dice.pick([3, 100])
        takesGzip = threads.dice.chance(70)
        folder = try TemporaryFolder()
    }

    func run() {
        start()
        for _ in 0..<100 where model.violations.isEmpty {
            takeRandomStep()
            threads.run(steps: dice.pick([0, 3, 12, 40, 1000]))
        }
        faultRate = 0
        if model.violations.isEmpty { sitOutAnOutage() }
        if model.violations.isEmpty { drain() }
        stop(crashing: true)
    }

    private func takeRandomStep() {
        switch dice.roll(0..<100) {
        case 0..<25:
            let lane = dice.pick(["x", "y", nil])
            for _ in 0..<dice.roll(1..<7) { submit(in: lane) }
        case 25..<55: pass(.milliseconds(dice.pick([1, 200, 1500])))
        case 55..<65: weather = dice.pick([.fine, .flaky, .flaky, .offline])
        case 65..<85:
            let unfinished = model.jobs.filter { $0.stored?.state.hasEnded == false }
            if !unfinished.isEmpty {
                command(dice.pick(["cancel", "hold", "release", "retry"]), on: dice.pick(unfinished))
            }
        case 85..<88: launch { try await $0.flush() }
        case 88..<92: faultRate = dice.pick([0, 0, 10, 40])
        default:
            stop(crashing: dice.chance(80))
            start()
        }
    }

    private func submit(in lane: String?) {
        var options = JobOptions()
        options.key = "key-\(model.jobs.count)"
        options.lane = lane
        if dice.chance(10) { options.replace = "tag" }
        if dice.chance(10) { options.expire = .seconds(dice.roll(1..<6)) }
        let job = BatchModel.Job(
            number: model.jobs.count, options: options, isBad: dice.chance(5), isValidJSON: dice.chance(95))
        model.jobs.append(job)
        model.log("submit \(job.number) \(options.settings)")
        let new = NewJob(
            .post, JobTarget(base: .upstream("a"), path: "/events"), body: RawBody(job.body), options: options)
        launch { _ = try await $0.submit(new) }
    }

    private func command(_ name: String, on job: BatchModel.Job) {
        // A retry that comes after a failure would rightly put the job behind later ones.
        guard let id = job.stored?.id, name != "retry" || job.options.lane == nil else { return }
        model.log("\(name) \(job.number)")
        job.commands.insert(name)
        let actions: [String: JobAction] = ["cancel": .cancel, "hold": .hold, "release": .release]
        launch { try await $0.perform(actions[name] ?? .retry(), on: id) }
    }

    /// Promise 2.
    private func sitOutAnOutage() {
        weather = .offline
        for lane in ["x", "x", nil, nil] { submit(in: lane) }
        pass(.seconds(30))
        let before = model.writes
        pass(.seconds(30))
        model.check(model.writes == before, "the queue wrote while it was offline")
    }

    private func drain() {
        weather = .fine
        for _ in 0..<100 where model.violations.isEmpty {
            for job in model.jobs where job.stored?.state == .held { command("release", on: job) }
            pass(.seconds(3))
            guard model.jobs.allSatisfy({ $0.stored?.state.hasEnded ?? true }) else { continue }
            let left = try? store?.metadata(withPrefix: "batch").keys.filter { !$0.hasPrefix("batch-size") }
            return model.check(left == [], "outcomes were left in the store")
        }
        model.check(false, "stuck: \(model.jobs.filter { $0.stored?.state.hasEnded == false }.map(\.number))")
    }

    // MARK: The server

    private struct Link: Transport {
        let simulation: BatchSimulation
        let restarts: Int

        func send(_ request: RawRequest) async throws -> RawResponse {
            try await simulation.answer(request, restarts: restarts)
        }
    }

    private func answer(_ request: RawRequest, restarts: Int) async throws -> RawResponse {
        guard model.restarts == restarts else { throw CancellationError() }
        if weather == .offline { throw RequestError(.offline, "refused", request: request) }
        if request.transfer.connectsOnly { return RawResponse(status: 204) }
        let earlierDoubts = model.jobs.map(\.doubtfulKey)
        let jobs = model.arrived(request)
        try await clock.sleep(for: .milliseconds(dice.pick([0, 0, 5, 300, 2000])))
        guard model.restarts == restarts else { throw CancellationError() }

        var status = weather == .fine ? 200 : dice.pick([200, 200, 200, 200, 0, 503, 429, 403])
        if status == 200, jobs.contains(where: \.isBad) { status = 400 }
        if status != 0, jobs.count > jobLimit { status = 413 }
        if status != 0, request.headers.contains(.contentEncoding), !takesGzip { status = 415 }
        model.log("answer \(status) to \(jobs.map(\.number))")
        model.count(status == 0 ? "lost answers" : String(status))
        for job in jobs {
            if status == 200 { job.wasAccepted = true }
            if status == 403 || (status == 400 && jobs.count == 1) { job.wasRefused = true }
            if (400..<500).contains(status) { job.doubtfulKey = status == 429 ? earlierDoubts[job.number] : nil }
        }
        guard status != 0 else { throw RequestError(.connectionLost, "reset", request: request, mayHaveBeenSent: true) }
        return RawResponse(status: status)
    }

    // MARK: The machine

    private func randomSettings() -> QueueSettings {
        var route = Route(path: PathPrefix("/events"))
        var batch = BatchSettings(format: .json)
        batch.wrap = dice.pick([nil, "events"])
        batch.maxJobs = dice.pick([4, 5000])
        batch.wait = .seconds(dice.pick([0, 0, 2]))
        route.batch = dice.chance(85) ? batch : nil
        route.compression = route.batch != nil && dice.chance(50) ? .gzip : nil
        var settings = QueueSettings()
        settings.delivery.concurrency = 3
        settings.delivery.probeMax = .seconds(5)
        settings.delivery.retry.maxAttempts = 1000
        settings.delivery.retry.backoffMax = .seconds(2)
        var upstream = Upstream(name: "a", url: RawURL(origin: Self.origin, target: "/"), delivery: settings.delivery)
        upstream.routes = [route]
        settings.upstreams = ["a": upstream]
        return settings
    }

    private func start() {
        var runtime = QueueRuntime(executor: threads)
        runtime.storeQueue = threads
        runtime.batchPageSize = dice.pick([2, 3, 500])
        runtime.jitter = { [threads] in Double(threads.dice.roll(0..<1000)) / 1000 }
        let transport = RequestExecutor(transport: Link(simulation: self, restarts: model.restarts))
        let rate = exchange(&faultRate, with: 0)
        Task(executorPreference: threads) { [self, settings = randomSettings(), runtime] in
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

    private func openStore() throws -> WatchedStore {
        let real: any JobStore =
            usesFiles
            ? try FileJobStore(folder: folder.path, time: clock) : try SQLiteJobStore(folder: folder.path, time: clock)
        let watched = WatchedStore(real, model: model) { [unowned self] in dice.chance(faultRate) }
        store = watched
        return watched
    }

    private func stop(crashing: Bool) {
        model.log(crashing ? "crash" : "stop")
        if crashing {
            model.count("crashes")
            store?.cutOff()
            model.restarts += 1
        }
        launch { try await $0.stop(grace: .zero) }
        settle()
        store?.cutOff()
        queue = nil
        store = nil
        model.restarts += 1
        clock.advance(by: .milliseconds(1))
    }

    private func launch(_ work: @escaping @Sendable (JobQueue) async throws -> Void) {
        guard let queue else { return }
        Task(executorPreference: threads) { try? await work(queue) }
    }

    private func settle() { model.check(threads.run(steps: 200_000), "the queue never comes to rest") }

    private func pass(_ duration: Duration) {
        var left = duration
        while left > .zero, model.violations.isEmpty {
            settle()
            let step = min(left, max(clock.nextWake ?? left, .milliseconds(1)))
            clock.advance(by: step)
            left -= step
        }
    }
}
