import FoundationEssentials
import NetQueueCore

/// Delivers a store's jobs: claims what the ``Scheduler`` allows, has a ``Courier`` attempt each, and records how
/// it went.
actor QueueWorker {
    private struct Attempt {
        var channel: Channel
        var outlet: Outlet
        var task: Task<Void, Never>
        var job: JobID
        var startedAt: QueueTime
        /// When status starts to show it as slow.
        var slowAt: QueueTime
    }

    /// An attempt is slow once it has run for `timeout` or this long, plus the time to upload at `slowestUpload`.
    private static let slowAfter = Duration.seconds(30)
    /// Bytes a second.
    private static let slowestUpload = 16 << 10
    /// How long to wait before asking a failing store again.
    private static let storeRetry = Duration.milliseconds(500)

    let scheduler: Scheduler
    let clock: QueueClock
    private let journal: Journal
    private let courier: Courier
    private let events: EventHub
    private let runtime: QueueRuntime
    private let alarm: Alarm

    private var attempts: [Int: Attempt] = [:]
    private var lastAttempt = 0
    /// The claim that the store is working on. There is one at a time, so that freed slots gather into batches.
    private var reservations: [Scheduler.Reservation] = []
    private var gathering = Gathering()
    private var isStopping = false
    /// Counts changes of credentials, so that a 401 to an old secret does not park the jobs of a new one.
    private var loginEpoch = 0
    private var lastAnswer = QueueTime.distantPast
    private var idleWaiters: [CheckedContinuation<Void, Never>] = []

    init(
        journal: Journal, courier: Courier, settings: QueueSettings, events: EventHub, runtime: QueueRuntime
    ) {
        scheduler = Scheduler(settings: settings)
        clock = journal.traits.clock
        self.journal = journal
        self.courier = courier
        self.events = events
        self.runtime = runtime
        alarm = Alarm(clock, executor: runtime.executor)
    }

    /// Starts jobs as their times come, until the task is cancelled.
    func keepTime() async {
        while (try? await alarm.wait()) != nil { pump() }
    }

    /// Takes in what a commit has changed.
    func absorb(_ effects: Effects) {
        let now = clock.now
        if let restraints = effects.restraints { scheduler.update(restraints, at: now) }
        for scope in effects.emptied { scheduler.forget(scope) }
        if let live = effects.liveScopes {
            for (id, channel) in scheduler.channels where !live.contains(id) { scheduler.forget(channel.scope) }
        }
        for (scope, due) in effects.runnable { scheduler.offer(scope, at: due, now: now) }
        pump()
    }

    func update(_ settings: QueueSettings) {
        scheduler.update(settings, at: clock.now)
        loginChanged(nil)
    }

    func probeNow() {
        scheduler.probeAll()
        pump()
    }

    func loginChanged(_ name: String?) {
        loginEpoch += 1
        scheduler.clearLogins(of: name)
        pump()
    }

    /// Starts nothing more, gives running attempts `grace` to end, and returns once their outcomes are recorded.
    func stop(grace: Duration) async {
        isStopping = true
        let deadline = Task(executorPreference: runtime.executor) {
            try await self.clock.source.sleep(for: grace)
            await self.cancelAttempts()
        }
        if !reservations.isEmpty || !attempts.isEmpty { await withCheckedContinuation { idleWaiters.append($0) } }
        deadline.cancel()
    }

    func slowAttempts(at now: QueueTime) -> [QueueSnapshot.SlowAttempt] {
        attempts.values.filter { $0.slowAt <= now }.sorted { $0.startedAt < $1.startedAt }.map {
            QueueSnapshot.SlowAttempt(job: $0.job, destination: $0.outlet.destination, startedAt: $0.startedAt)
        }
    }

    private func cancelAttempts() {
        for attempt in attempts.values { attempt.task.cancel() }
    }

    /// Claims jobs for the free slots, and only then commits the outcomes that have gathered. The store takes them in
    /// that order, so there is something to send while it syncs.
    private func pump() {
        // The end of either calls this again.
        guard reservations.isEmpty, !gathering.isCommitting else { return }
        let now = clock.now
        if isStopping {
            while attempts.isEmpty, let waiter = idleWaiters.popLast() { waiter.resume() }
        } else {
            claim(at: now)
        }
        if gathering.close(expectingMore: scheduler.sending > 0, at: now) { journal.commit() }
        if let deadline = gathering.deadline { alarm.ring(by: deadline) }
    }

    private func claim(at now: QueueTime) {
        reservations = scheduler.reserve(at: now)
        if let time = scheduler.nextWake { alarm.ring(by: time) }
        guard !reservations.isEmpty else { return }
        journal.claim(reservations.map(\.request)) { [runtime] results, restraints in
            Task(executorPreference: runtime.executor) { await self.start(results, under: restraints) }
        }
    }

    private func start(_ results: [Claim?], under restraints: Restraints?) {
        let now = clock.now
        if let restraints { scheduler.update(restraints, at: now) }
        for (reservation, result) in zip(reservations, results) {
            let outlet = reservation.outlet
            var allowance = isStopping ? 0 : scheduler.allowance(for: reservation, at: now)
            for channel in reservation.channels {
                channel.offer(at: result == nil ? now + Self.storeRetry : result?.nextDue[channel.scope.id])
                if let current = channel.outlet { scheduler.wake(current) }
            }
            for (job, payload) in result?.jobs ?? [] {
                let channel = reservation.channels.first { $0.scope == job.scope } ?? reservation.channels[0]
                let mayStart = allowance > 0 && channel.login == nil
                allowance -= 1
                if mayStart, let rate = channel.pace.settings.rate { outlet.limiter.spend(rate: rate, at: now) }
                lastAttempt += 1
                let task = Task(executorPreference: runtime.executor) { [lastAttempt] in
                    await self.run(attempt: lastAttempt, at: job, payload: payload, isSkipped: !mayStart)
                }
                let expected =
                    min(channel.pace.settings.transfer.timeout, Self.slowAfter)
                    + .seconds(job.body.size / Self.slowestUpload)
                attempts[lastAttempt] = Attempt(
                    channel: channel, outlet: outlet, task: task, job: job.id, startedAt: now, slowAt: now + expected)
            }
            scheduler.count(sending: (result?.jobs.count ?? 0) - reservation.request.limit, at: outlet)
        }
        reservations = []
        pump()
    }

    private func run(attempt number: Int, at job: QueuedJob, payload: Payload?, isSkipped: Bool) async {
        guard let (channel, outlet) = attempts[number].map({ ($0.channel, $0.outlet) }) else { return }
        let (startedAt, epoch) = (clock.now, loginEpoch)
        let result =
            isSkipped
            ? Courier.Result(outcome: .skipped)
            : await courier.attempt(job, payload: payload, settings: scheduler.settings)
        let now = clock.now
        let circumstances = RetryPolicy.Circumstances(
            attempt: job.countedAttempts + 1, atMostOnce: job.options.atMostOnce,
            mayBeKnown: job.mayHaveBeenSeen || job.clearedAt <= journal.traits.recoveredAt ?? .distantPast,
            inConflictFor: now - (job.conflictSince ?? now),
            wasIntercepted: result.wasIntercepted, jitter: runtime.jitter())
        let verdict = result.handover == nil ? result.policy.verdict(on: result.outcome, circumstances) : .delivered
        if verdict == .delivered { outlet.deliveries.tick(at: now) }

        let signal = DestinationHealth.Signal(result, of: job.id, at: now)
        if let signal {
            outlet.errorCause = result.errorCause
            learn(signal, about: outlet, settings: channel.pace.settings, startedAt: startedAt)
        }
        if verdict == .wait, !isSkipped { courier.callers[job]?.release() }
        if outlet.health.state != .online { courier.callers.releaseAll(at: outlet.destination) }
        if !isSkipped {
            channel.lastProbe = verdict == .wait && !result.isDestinationAtFault ? ClaimPosition(of: job) : .start
        }
        if case .loginNeeded(let cause) = result.outcome, epoch == loginEpoch, channel.login == nil {
            channel.login = (cause, now)
            events.publish([.loginNeeded(channel.scope, cause: cause)])
        }

        // The next job of a lane waits for this outcome, so it does not gather.
        let isBusy =
            job.options.lane == nil && outlet.sending > 1 && outlet.deliveries.perSecond(at: now) >= runtime.busyRate
        let company = isBusy ? channel.pace.settings.concurrency : 1
        scheduler.count(sending: -1, recording: 1, at: outlet)
        var report = AttemptReport(result, verdict: verdict, at: clock.source.now)
        if case .throttled(let until, _) = signal { report.throttle = (outlet.destination, until) }
        if result.outcome.rule?.means == .pause {
            report.pause = outlet.destination
            outlet.pendingPauses += 1
        }
        await record(report, for: job.id, company: company) {
            if let (caller, response) = result.handover { caller.hand(response) }
        }
        if report.pause != nil { await finishPausing(outlet) }
        scheduler.count(recording: -1, at: outlet)
        attempts[number] = nil
        pump()
    }

    /// The commit's effects may arrive after the next claim, so the pause is read back before the outlet is let go.
    private func finishPausing(_ outlet: Outlet) async {
        if let restraints = try? await journal.read({ try Restraints(in: $0.store) }) {
            scheduler.update(restraints, at: clock.now)
        }
        outlet.pendingPauses -= 1
        courier.callers.releaseAll(at: outlet.destination)
        if outlet.pendingPauses == 0 { events.publish([.pause(outlet.destination, isPaused: true)]) }
    }

    private func learn(
        _ signal: DestinationHealth.Signal, about outlet: Outlet, settings: DeliverySettings, startedAt: QueueTime
    ) {
        let (before, now) = (outlet.health.state, clock.now)
        if signal == .answered { lastAnswer = now }
        outlet.health.record(
            signal, startedAt: startedAt, at: now, settings: settings, othersAnswer: now - lastAnswer < .seconds(600),
            jitter: runtime.jitter())
        guard outlet.health.state != before else { return }
        events.publish([.destination(outlet.destination, outlet.health.state, cause: outlet.health.cause)])
    }

    /// The job stays claimed until its outcome is stored, so a store that fails cannot cause a loop of resends.
    /// `afterFirstTry` runs once the outcome is stored, or the store has failed once.
    private func record(_ report: AttemptReport, for id: JobID, company: Int, afterFirstTry: () -> Void) async {
        var (report, refusals) = (report, 0)
        for failures in 1... {
            do {
                defer { if failures == 1 { afterFirstTry() } }
                return try await write(company: failures == 1 ? company : 1) { [report] in try $0.finish(id, report) }
            } catch {
                pump()
                if failures == 1 { events.publish([.storeFailed("cannot record the outcome of job \(id): \(error)")]) }
                // The response's body may be the obstacle: there is no room for it, or the spool has lost it.
                if !(error is StoreUnavailable) { refusals += 1 }
                let isSpooled = report.response?.summary.body.spooledName != nil
                if error as? QueueError == .diskFull ? refusals >= 2 : isSpooled && refusals >= 20,
                    let body = report.dropResponseBody()
                {
                    journal.traits.spool.discard(body)
                }
                guard (try? await clock.source.sleep(for: Self.storeRetry)) != nil else { return }
            }
        }
    }

    private func write(company: Int, _ change: @escaping @Sendable (Ledger) throws -> Void) async throws {
        let round = company > 1 ? gathering.join(company: company, at: clock.now) : nil
        defer { if let round { gathering.leave(round: round) } }
        try await withUnsafeThrowingContinuation { continuation in
            journal.add(change) { continuation.resume(with: $0) }
            pump()
            if round == nil { journal.commit() }
        }
    }
}

extension AttemptReport {
    fileprivate init(_ result: Courier.Result, verdict: Verdict, at date: Date) {
        self.init(verdict: verdict, leavesDoubt: result.outcome.leavesDoubt)
        response = result.response
        guard verdict != .wait else { return }
        attempt = result.outcome.summary.map { QueuedJob.Attempt(at: date, status: $0.status, error: $0.error) }
        guard verdict == .delivered, case .answered(let status, let retryAfter, let rule) = result.outcome else {
            return
        }
        if rule != nil { deliveryNote = RawResponse.summary(status: status, rule: rule) }
        guard result.handover != nil else { return }
        let summary = RawResponse.summary(status: status, rule: rule)
        deliveryNote = summary + ", and the caller that was waiting got that answer"
        let isSuccess = result.policy.meaning(ofStatus: status, retryAfter: retryAfter, rule: rule) == .delivered
        if !isSuccess, status >= 400 { attempt?.error = summary }
    }
}
