import NetQueueCore

/// Delivers a store's jobs. It is the only part of dispatch that does I/O.
///
/// ``dispatch()`` asks the ``Scheduler`` which destinations may send, and claims that many jobs from the store. Each
/// then has a task that gets a result from the ``JobExecutor``, turns it into a ``Verdict``, and commits that. A job
/// stays claimed until its outcome is committed, so a lane's next job never starts early.
actor Dispatcher {
    private struct RunningAttempt {
        var partitionQueue: PartitionQueue
        var queue: DestinationQueue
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
    private static let storeRetryDelay = Duration.milliseconds(500)

    private let scheduler: Scheduler
    private let clock: QueueClock
    private let committer: GroupCommitter
    private let jobExecutor: JobExecutor
    private let events: EventHub
    private let runtime: QueueRuntime
    private let timer: WakeupTimer

    private var attempts: [Int: RunningAttempt] = [:]
    private var lastAttemptNumber = 0
    /// The claim that the store is working on. There is one at a time, so slots freed meanwhile share the next.
    private var reservations: [Scheduler.Reservation] = []
    private var isStopping = false
    /// Counts changes of credentials, so that a 401 to an old secret does not hold back the jobs of a new one.
    private var loginGeneration = 0
    /// When any destination last answered.
    private var lastAnswerAt = QueueTime.distantPast
    private var idleWaiters: [CheckedContinuation<Void, Never>] = []

    init(jobExecutor: JobExecutor, settings: QueueSettings, events: EventHub, runtime: QueueRuntime) {
        scheduler = Scheduler(settings: settings)
        committer = jobExecutor.committer
        clock = committer.traits.clock
        self.jobExecutor = jobExecutor
        self.events = events
        self.runtime = runtime
        timer = WakeupTimer(clock, executor: runtime.executor)
    }

    // MARK: What wakes it

    /// Dispatches whenever a delay, a backoff or a probe interval ends, until the task is cancelled.
    func runTimer() async {
        while (try? await timer.wait()) != nil { dispatch() }
    }

    /// Tells the scheduler what a commit has changed.
    func apply(_ effects: CommitEffects) {
        let now = clock.now
        if let pauseState = effects.pauseState { scheduler.update(pauseState, at: now) }
        for partition in effects.emptied { scheduler.remove(partition) }
        if let live = effects.livePartitions {
            for (id, queue) in scheduler.partitionQueues where !live.contains(id) { scheduler.remove(queue.partition) }
        }
        for (partition, due) in effects.runnable { scheduler.markDue(partition, at: due, now: now) }
        dispatch()
    }

    func update(_ settings: QueueSettings) {
        scheduler.update(settings, at: clock.now)
        loginChanged(nil)
    }

    func probeNow() {
        scheduler.probeAll()
        dispatch()
    }

    /// Lets the jobs that wait for a login try again: those of one identity, or with nil all.
    func loginChanged(_ name: String?) {
        loginGeneration += 1
        scheduler.clearLogins(of: name)
        dispatch()
    }

    /// Starts nothing more, gives running attempts `grace` to end, and returns once their outcomes are committed.
    func stop(grace: Duration) async {
        isStopping = true
        let timeout = Task(executorPreference: runtime.executor) {
            try await self.clock.source.sleep(for: grace)
            await self.cancelAttempts()
        }
        if !reservations.isEmpty || !attempts.isEmpty { await withCheckedContinuation { idleWaiters.append($0) } }
        timeout.cancel()
    }

    private func cancelAttempts() {
        for attempt in attempts.values { attempt.task.cancel() }
    }

    // MARK: Claiming and starting jobs

    /// Claims jobs for the free slots, and then lets a due batch of outcomes be committed. The store's thread takes
    /// them in that order, so there is something to send while it syncs.
    private func dispatch() {
        // The claim or the commit that is under way calls this again when it ends.
        guard reservations.isEmpty, !committer.isCommittingCompletions else { return }
        let now = clock.now
        if isStopping {
            while attempts.isEmpty, let waiter = idleWaiters.popLast() { waiter.resume() }
        } else {
            claim(at: now)
        }
        if let deadline = committer.commitCompletionsIfDue(expectingMore: scheduler.sending > 0, at: now) {
            timer.fire(by: deadline)
        }
    }

    private func claim(at now: QueueTime) {
        reservations = scheduler.reserve(at: now)
        if let time = scheduler.nextWakeup { timer.fire(by: time) }
        guard !reservations.isEmpty else { return }
        committer.claim(reservations.map(\.request)) { [runtime] claims, pauseState in
            Task(executorPreference: runtime.executor) { await self.start(claims, under: pauseState) }
        }
    }

    /// Starts a task for each claimed job. One that may no longer go, as after a pause, only gives its claim back.
    private func start(_ claims: [Claim?], under pauseState: PauseState?) {
        let now = clock.now
        if let pauseState { scheduler.update(pauseState, at: now) }
        for (reservation, claim) in zip(reservations, claims) {
            let queue = reservation.queue
            var allowance = isStopping ? 0 : scheduler.allowance(for: reservation, at: now)
            for partitionQueue in reservation.partitionQueues {
                let nextDue = claim == nil ? now + Self.storeRetryDelay : claim?.nextDue[partitionQueue.partition.id]
                partitionQueue.markDue(at: nextDue)
                if let current = partitionQueue.destinationQueue { scheduler.wake(current) }
            }
            for (job, payload) in claim?.jobs ?? [] {
                let partitionQueue =
                    reservation.partitionQueues.first { $0.partition == job.partition }
                    ?? reservation.partitionQueues[0]
                let mayStart = allowance > 0 && partitionQueue.loginNeeded == nil
                allowance -= 1
                if mayStart, let rate = partitionQueue.settings.value.rate { queue.limiter.spend(rate: rate, at: now) }
                lastAttemptNumber += 1
                let task = Task(executorPreference: runtime.executor) { [lastAttemptNumber] in
                    await self.run(attempt: lastAttemptNumber, of: job, payload: payload, isSkipped: !mayStart)
                }
                let timeout = min(partitionQueue.settings.value.transfer.timeout, Self.slowAfter)
                attempts[lastAttemptNumber] = RunningAttempt(
                    partitionQueue: partitionQueue, queue: queue, task: task, job: job.id, startedAt: now,
                    slowAt: now + timeout + .seconds(job.body.size / Self.slowestUpload))
            }
            scheduler.adjust(sending: (claim?.jobs.count ?? 0) - reservation.request.limit, at: queue)
        }
        reservations = []
        dispatch()
    }

    // MARK: One attempt

    private func run(attempt number: Int, of job: QueuedJob, payload: Payload?, isSkipped: Bool) async {
        guard let partitionQueue = attempts[number]?.partitionQueue, let queue = attempts[number]?.queue else { return }
        let startedAt = clock.now
        let generation = loginGeneration
        let result =
            isSkipped
            ? JobExecutor.Result(outcome: .skipped)
            : await jobExecutor.attempt(job, payload: payload, settings: scheduler.settings)

        let now = clock.now
        let verdict = result.verdict(
            for: job, recoveredAt: committer.traits.recoveredAt, at: now, jitter: runtime.jitter())
        var report = AttemptReport(result, verdict: verdict, at: clock.source.now)
        if verdict == .delivered { queue.deliveries.record(at: now) }
        let signal = DestinationHealth.Signal(result, of: job.id, at: now)
        if let signal, result.errorCause == .tokenEndpoint {
            recordTokenFailure(signal, of: partitionQueue, startedAt: startedAt)
        } else if let signal {
            queue.errorCause = result.errorCause
            updateHealth(of: queue, by: signal, settings: partitionQueue.settings.value, startedAt: startedAt)
            if case .throttled(let until, _) = signal { report.throttle = (queue.destination, until) }
        }
        if !isSkipped {
            if result.errorCause != .tokenEndpoint { partitionQueue.tokenFailure = nil }
            // If the fault may be this job's own, the next probe is made with another.
            let mayBeAtFault = verdict == .wait && !result.isDestinationAtFault
            partitionQueue.lastProbe = mayBeAtFault ? ClaimPosition(of: job) : .start
            if verdict == .wait { jobExecutor.callers[job.id]?.release() }
        }
        if queue.health.state != .online { jobExecutor.callers.releaseAll(at: queue.destination) }
        if case .loginNeeded(let cause) = result.outcome, generation == loginGeneration,
            partitionQueue.loginNeeded == nil
        {
            partitionQueue.loginNeeded = (cause, now)
            events.publish([.loginNeeded(partitionQueue.partition, cause: cause)])
        }
        if result.outcome.rule?.means == .pause {
            report.pause = queue.destination
            queue.pendingPauses += 1
        }

        let timing = CommitTiming.forOutcome(
            of: job, at: queue, batchSize: partitionQueue.settings.value.concurrency, busyRate: runtime.busyRate,
            now: now)
        scheduler.adjust(sending: -1, recording: 1, at: queue)
        await record(report, for: job.id, timing: timing, handover: result.handover)
        if report.pause != nil { await finishPausing(queue) }
        scheduler.adjust(recording: -1, at: queue)
        attempts[number] = nil
        dispatch()
    }

    private func updateHealth(
        of queue: DestinationQueue, by signal: DestinationHealth.Signal, settings: DeliverySettings,
        startedAt: QueueTime
    ) {
        let before = queue.health.state
        let now = clock.now
        if signal == .answered { lastAnswerAt = now }
        queue.health.record(
            signal, startedAt: startedAt, at: now, settings: settings, othersAnswer: now - lastAnswerAt < .seconds(600),
            jitter: runtime.jitter())
        guard queue.health.state != before else { return }
        events.publish([.destination(queue.destination, queue.health.state, cause: queue.health.cause)])
    }

    private func recordTokenFailure(_ signal: DestinationHealth.Signal, of queue: PartitionQueue, startedAt: QueueTime)
    {
        var health = queue.tokenFailure ?? DestinationHealth(at: clock.now)
        health.record(
            signal, startedAt: startedAt, at: clock.now, settings: queue.settings.value, jitter: runtime.jitter())
        if queue.tokenFailure == nil, let cause = health.cause { events.warn(cause) }
        queue.tokenFailure = health
    }

    /// Commits an outcome, and keeps trying while the store fails. The job stays claimed meanwhile, so a failing store
    /// cannot cause a loop of resends. A waiting caller gets its answer after the first try, even if that failed.
    private func record(_ report: AttemptReport, for id: JobID, timing: CommitTiming, handover: Handover?) async {
        var report = report
        var storeErrors = 0
        for tries in 1... {
            do {
                defer { if tries == 1, let (caller, response) = handover { caller.hand(response) } }
                return try await committer.write(tries == 1 ? timing : .immediately) { [report] machine in
                    try machine.finish(id, report)
                } beforeCommit: {
                    dispatch()
                }
            } catch {
                dispatch()
                if tries == 1 { events.publish([.storeFailed("cannot record the outcome of job \(id): \(error)")]) }
                // The response's body may be the obstacle: there is no space for it, or the spool has lost it.
                if !(error is StoreUnavailable) { storeErrors += 1 }
                let isSpooled = report.response?.summary.body.spooledName != nil
                if error as? QueueError == .diskFull ? storeErrors >= 2 : isSpooled && storeErrors >= 20,
                    let body = report.dropResponseBody()
                {
                    committer.traits.spool.discard(body)
                }
                guard (try? await clock.source.sleep(for: Self.storeRetryDelay)) != nil else { return }
            }
        }
    }

    /// The commit's effects may arrive after the next claim, so the pause is read back before the queue is let go.
    private func finishPausing(_ queue: DestinationQueue) async {
        if let pauseState = try? await committer.read({ try PauseState(in: $0.store) }) {
            scheduler.update(pauseState, at: clock.now)
        }
        queue.pendingPauses -= 1
        jobExecutor.callers.releaseAll(at: queue.destination)
        if queue.pendingPauses == 0 { events.publish([.pause(queue.destination, isPaused: true)]) }
    }

    // MARK: Status

    /// The state of some partitions and their destinations, or with nil of all of them and of slow attempts.
    func activity(of partitions: Set<Partition>? = nil) -> QueueSnapshot.Activity {
        let now = clock.now
        var activity = QueueSnapshot.Activity(pauseState: scheduler.pauseState)
        if partitions == nil {
            activity.slowAttempts = attempts.values.filter { $0.slowAt <= now }.sorted { $0.startedAt < $1.startedAt }
                .map { .init(job: $0.job, destination: $0.queue.destination, startedAt: $0.startedAt) }
        }
        activity.destinations.reserveCapacity(partitions?.count ?? scheduler.destinationQueues.count)
        let chosen = partitions?.compactMap { scheduler.partitionQueues[$0.id] }
        for partitionQueue in chosen ?? Array(scheduler.partitionQueues.values) {
            activity.logins[partitionQueue.partition.id] = partitionQueue.loginNeeded
            activity.tokenFailures[partitionQueue.partition] = partitionQueue.tokenFailure.map {
                ($0.cause ?? "", $0.since)
            }
            guard let queue = partitionQueue.destinationQueue, activity.destinations[queue.destination] == nil,
                !scheduler.pauseState.isPaused(queue.destination)
            else { continue }
            activity.destinations[queue.destination] = queue.status(at: now)
        }
        return activity
    }
}
