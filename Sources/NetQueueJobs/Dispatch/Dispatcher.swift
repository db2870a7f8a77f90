import NetQueueCore
import NetQueueSystem
import Synchronization

/// Delivers a store's jobs. It is the only part of dispatch that does I/O.
///
/// On the store's thread, ``claim()`` asks the ``Scheduler`` which destinations may send, and claims that many jobs.
/// Each then has a task that gets a result from the ``JobExecutor``, turns it into a ``Verdict``, and hands that to the
/// committer. A job stays claimed until its outcome is committed, so a lane's next job never starts early.
///
/// Its state is under a lock, not in an actor, so that the store's thread can go from a commit straight to the next
/// claim. A job then changes threads twice: out to be sent, and back to be recorded. The lock is never held during I/O.
final class Dispatcher: Sendable {
    private struct RunningAttempt {
        var slot: Scheduler.Slot
        var partitionQueue: PartitionQueue
        /// The task that sends it, and later any that keeps trying to record its outcome. A stop cancels it.
        var task: Task<Void, Never>
        var job: JobID
        var startedAt: QueueTime
        /// When status starts to show it as slow.
        var slowAt: QueueTime
        var loginGeneration: Int
        /// The completion batch that its outcome is in, if any.
        var batch: Int?
    }

    /// Lets an attempt's task hold the settings without copying them.
    private final class SettingsBox: Sendable {
        let value: QueueSettings

        init(_ value: QueueSettings) { self.value = value }
    }

    private struct State {
        let scheduler: Scheduler
        var settings: SettingsBox
        var attempts: [Int: RunningAttempt] = [:]
        var lastAttemptNumber = 0
        /// Whether a claim is on its way or running. There is one at a time, so slots freed meanwhile share it.
        var isClaiming = false
        var reservations: [Scheduler.Reservation] = []
        var completions = CompletionBatch()
        var isStopping = false
        var isPastGrace = false
        var link = LinkCondition.unmetered
        /// Whether some jobs may still be in the partitions that earlier `metered` settings gave them.
        var isMeteringStale = false
        /// Counts changes of credentials, so that a 401 to an old secret does not hold back the jobs of a new one.
        var loginGeneration = 0
        var idleWaiters: [CheckedContinuation<Void, Never>] = []

        func applyLink(at now: QueueTime) {
            scheduler.update(isMeteringStale && link == .metered ? .overBudget : link, at: now)
        }
    }

    /// An attempt is slow once it has run for `timeout` or this long, plus the time to upload at `slowestUpload`.
    private static let slowAfter = Duration.seconds(30)
    /// Bytes a second.
    private static let slowestUpload = 16 << 10
    /// After a claim of this many jobs, the next waits until the executor has started them. Otherwise hundreds of
    /// connections could be opened in one turn of the event loop, while new jobs wait to be read.
    private static let largeClaim = 16
    /// How long to wait before asking a failing store again.
    private static let storeRetryDelay = Duration.milliseconds(500)

    private let state: Mutex<State>
    private let clock: QueueClock
    private let committer: GroupCommitter
    private let jobExecutor: JobExecutor
    private let events: EventHub
    private let runtime: QueueRuntime
    private let timer: WakeupTimer

    init(jobExecutor: JobExecutor, settings: QueueSettings, events: EventHub, runtime: QueueRuntime) {
        state = Mutex(State(scheduler: Scheduler(settings: settings), settings: SettingsBox(settings)))
        committer = jobExecutor.committer
        clock = committer.traits.clock
        self.jobExecutor = jobExecutor
        self.events = events
        self.runtime = runtime
        timer = WakeupTimer(clock, executor: runtime.executor)
        jobExecutor.transfers.onContact { [weak self] in self?.learn($1, fromRunning: $0) }
    }

    // MARK: What wakes it

    /// Dispatches whenever a delay, a backoff or a probe interval ends, until the task is cancelled.
    func runTimer() async {
        while (try? await timer.wait()) != nil { change { _, _ in } }
    }

    /// Tells the scheduler what a commit has changed. The store's thread calls it, so changes arrive in order.
    func apply(_ effects: CommitEffects) {
        change { state, now in
            let scheduler = state.scheduler
            for change in effects.pauseChanges { scheduler.apply(change, at: now) }
            for partition in effects.emptied { scheduler.remove(partition.id, at: now) }
            if let live = effects.livePartitions {
                for id in scheduler.partitionQueues.keys.filter({ !live.contains($0) }) {
                    scheduler.remove(id, at: now)
                }
            }
            for (partition, due) in effects.runnable { scheduler.markDue(partition, at: due, now: now) }
        }
        if !effects.pauseChanges.isEmpty { stopPausedTransfers() }
    }

    func update(_ settings: QueueSettings) {
        change { state, now in
            state.settings = SettingsBox(settings)
            state.scheduler.update(settings, at: now)
        }
        loginChanged(nil)
    }

    /// Takes on the link's condition. It is read under the lock, so that changes cannot arrive out of order.
    func follow(_ link: NetworkLink) {
        change { state, now in
            state.link = link.condition
            state.applyLink(at: now)
        }
    }

    func set(isMeteringStale: Bool) {
        change { state, now in
            state.isMeteringStale = isMeteringStale
            state.applyLink(at: now)
        }
    }

    func probeNow() { change { $0.scheduler.probeAll(at: $1) } }

    /// Lets the jobs that wait for a login try again: those of one identity, or with nil all.
    func loginChanged(_ name: String?) {
        change { state, now in
            state.loginGeneration += 1
            state.scheduler.unblock(name, at: now)
        }
    }

    /// Other attempts are left to end, but a transfer may go on for hours, and loses nothing by stopping.
    private func stopPausedTransfers() {
        let paused = state.withLock { state in
            state.attempts.values.filter { [pauses = state.scheduler.pauseState] in
                pauses.isPaused($0.slot.queue.destination)
            }.map { (job: $0.job, task: $0.task) }
        }
        for (job, task) in paused where jobExecutor.transfers.isRunning(job) { task.cancel() }
    }

    /// Lets a long attempt show that its destination is back. Otherwise, as a probe, it would hold up every other job
    /// there until it had ended.
    private func learn(_ signal: DestinationHealth.Signal, fromRunning job: JobID) {
        change { state, now in
            guard let attempt = state.attempts.values.first(where: { $0.job == job }) else { return }
            state.scheduler.learn(
                signal, whileSendingAt: attempt.slot.queue, in: attempt.partitionQueue, startedAt: attempt.startedAt,
                job: job, now: now)
        }
    }

    /// Starts nothing more, gives running attempts `grace` to end, and returns once their outcomes are committed.
    /// An outcome that the store still refuses after that is given up, and its job is sent again after a restart.
    func stop(grace: Duration) async {
        state.withLock { $0.isStopping = true }
        let timeout = Task(executorPreference: runtime.executor) { [self] in
            try await clock.source.sleep(for: grace)
            let tasks = state.withLock { state in
                state.isPastGrace = true
                return state.attempts.values.map { $0.task }
            }
            for task in tasks { task.cancel() }
        }
        await withCheckedContinuation { waiter in change { state, _ in state.idleWaiters.append(waiter) } }
        timeout.cancel()
    }

    private func change(_ body: @Sendable (inout State, QueueTime) -> Void) {
        state.withLock { state in
            let now = clock.now
            body(&state, now)
            dispatch(&state, at: now)
        }
    }

    // MARK: Claiming and starting jobs

    /// Asks for a claim if the scheduler has work, and otherwise lets a due batch of outcomes be committed. In that
    /// order, there is something to send while the store syncs.
    ///
    /// With `atEndOfTurn`, the claim waits until the executor has run the work that it already has. So the answers that
    /// arrive together share one claim.
    private func dispatch(_ state: inout State, at now: QueueTime, atEndOfTurn: Bool = false) {
        let scheduler = state.scheduler
        if !scheduler.events.isEmpty { events.publish(exchange(&scheduler.events, with: [])) }
        // The claim calls this again when it ends.
        guard !state.isClaiming else { return }
        if state.isStopping {
            while state.attempts.isEmpty, let waiter = state.idleWaiters.popLast() { waiter.resume() }
        } else if scheduler.hasWork || scheduler.nextWakeup ?? .distantFuture <= now {
            state.isClaiming = true
            guard atEndOfTurn else { return scheduleClaim() }
            Task.start(on: runtime.executor) { self.scheduleClaim() }
            return
        } else if let time = scheduler.nextWakeup {
            timer.fire(by: time)
        }
        commitCompletionsIfDue(&state, at: now)
    }

    private func commitCompletionsIfDue(_ state: inout State, at now: QueueTime) {
        guard !state.completions.isCommitting else { return }
        if state.completions.closeIfDue(expectingMore: state.scheduler.isSending, at: now) {
            committer.commitWaitingChanges()
        } else if let deadline = state.completions.deadline {
            timer.fire(by: deadline)
        }
    }

    private func scheduleClaim() { committer.scheduleClaim { self.claim() } }

    /// Claims jobs for the free slots, and starts them. It runs on the store's thread.
    private func claim() {
        let wanted = state.withLock { state -> [(request: ClaimRequest, destination: Destination)] in
            if !state.isStopping { state.reservations = state.scheduler.reserve(at: clock.now) }
            return state.reservations.map { ($0.request, $0.slot.queue.destination) }
        }
        let (claims, pauseChanges) = wanted.isEmpty ? ([], []) : committer.claim(wanted)
        state.withLock { state in
            let now = clock.now
            let earlierAttempts = state.attempts.count
            for change in pauseChanges { state.scheduler.apply(change, at: now) }
            for (reservation, claim) in zip(exchange(&state.reservations, with: []), claims) {
                start(claim, for: reservation, &state, at: now)
            }
            state.isClaiming = false
            commitCompletionsIfDue(&state, at: now)
            dispatch(&state, at: now, atEndOfTurn: state.attempts.count - earlierAttempts >= Self.largeClaim)
        }
    }

    /// Starts a task for each claimed job. One that may no longer go, as after a pause, only gives its claim back.
    private func start(_ claim: Claim?, for reservation: Scheduler.Reservation, _ state: inout State, at now: QueueTime)
    {
        let scheduler = state.scheduler
        var allowance = state.isStopping ? 0 : scheduler.allowance(for: reservation, at: now)
        for (job, payload) in claim?.jobs ?? [] {
            let partitionQueue =
                reservation.partitionQueues.first { $0.partition == job.partition } ?? reservation.partitionQueues[0]
            let mayStart =
                allowance > 0 && partitionQueue.block?.needsLogin != true
                && scheduler.link.permits(job.partition.linkUse)
            allowance -= 1
            if mayStart, let rate = partitionQueue.settings.value.rate {
                reservation.slot.queue.history.limiter.spend(rate: rate, at: now)
            }
            state.lastAttemptNumber += 1
            let task = Task.start(on: runtime.executor) {
                [self, number = state.lastAttemptNumber, settings = state.settings] in
                let result =
                    mayStart
                    ? await jobExecutor.attempt(job, payload: payload, settings: settings.value)
                    : JobExecutor.Result(outcome: .skipped)
                finish(attempt: number, of: job, with: result)
            }
            let timeout = min(partitionQueue.settings.value.transfer.timeout, Self.slowAfter)
            let share = state.settings.value.link.bandwidth.map { $0 / partitionQueue.settings.value.concurrency }
            let slowestUpload = max(1, min(Self.slowestUpload, share ?? .max))
            state.attempts[state.lastAttemptNumber] = RunningAttempt(
                slot: reservation.slot, partitionQueue: partitionQueue, task: task, job: job.id, startedAt: now,
                slowAt: job.options.isTransfer
                    ? .distantFuture : now + timeout + .seconds(job.body.size / slowestUpload),
                loginGeneration: state.loginGeneration)
        }
        for partitionQueue in reservation.partitionQueues {
            let nextDue = claim == nil ? now + Self.storeRetryDelay : claim?.nextDue[partitionQueue.partition.id]
            if let nextDue { scheduler.markDue(partitionQueue, at: nextDue, now: now) }
        }
        scheduler.settle(reservation, claimed: claim?.jobs.count ?? 0, at: now)
    }

    // MARK: The end of an attempt

    /// Frees an attempt's slot, and hands its outcome to the committer.
    private func finish(attempt number: Int, of job: QueuedJob, with result: JobExecutor.Result) {
        let now = clock.now
        let verdict = result.verdict(
            for: job, recoveredAt: committer.traits.recoveredAt, at: now, jitter: runtime.jitter)
        state.withLock { state in
            guard let attempt = state.attempts[number] else { return }
            let report = report(result, verdict: verdict, of: job, attempt, &state, at: now)
            let timing = CommitTiming.forOutcome(
                of: job, at: attempt.slot.queue, batchSize: attempt.partitionQueue.settings.value.concurrency,
                busyRate: runtime.busyRate, now: now)
            if case .inCompletionBatch(let size) = timing {
                state.attempts[number]?.batch = state.completions.add(wanting: size, at: now)
            }
            state.scheduler.didSend(in: attempt.slot, at: now)
            // An immediate commit is asked for after the claim, so that the next jobs are sent while it syncs.
            if timing == .immediately { dispatch(&state, at: now) }
            record(report, ofAttempt: number, for: job.id, timing: timing, handover: result.handover)
            if timing != .immediately { dispatch(&state, at: now, atEndOfTurn: true) }
        }
    }

    /// Lets the scheduler and any waiting callers know of a result, and returns what the store must record.
    private func report(
        _ result: JobExecutor.Result, verdict: Verdict, of job: QueuedJob, _ attempt: RunningAttempt,
        _ state: inout State, at now: QueueTime
    ) -> AttemptReport {
        let scheduler = state.scheduler
        let queue = attempt.slot.queue
        var report = AttemptReport(result, verdict: verdict, at: clock.source.now)
        if verdict == .delivered { queue.history.deliveries.record(result.jobCount, at: now) }
        // These are deleted only along with a write that happens anyway.
        if verdict != .wait { report.expiredThrottles = scheduler.throttles.takeExpired(at: now) }
        report.throttle = scheduler.learn(
            from: result, of: job.id, at: queue, in: attempt.partitionQueue, startedAt: attempt.startedAt, now: now,
            jitter: runtime.jitter
        ).map { (queue.destination, $0) }
        if result.outcome != .skipped {
            // If the fault may be this job's own, the next probe is made with another.
            let mayBeAtFault = verdict == .wait && !result.isDestinationAtFault
            attempt.partitionQueue.lastProbe = mayBeAtFault ? ClaimPosition(of: job) : .start
            if verdict == .wait { jobExecutor.callers[job.id]?.release() }
        }
        if !queue.host.isReachable {
            jobExecutor.callers.releaseAll(at: queue.host.origin) { queue.host.groups[$0] != nil }
        } else if !queue.isOnline {
            jobExecutor.callers.releaseAll(at: queue.destination)
        }
        if case .loginNeeded(let cause, _) = result.outcome, attempt.loginGeneration == state.loginGeneration {
            scheduler.requireLogin(for: attempt.partitionQueue, cause: cause, at: now)
        }
        if result.outcome.rule?.means == .pause {
            report.pause = queue.destination
            queue.history.pendingPauses += 1
        }
        return report
    }

    /// Commits an outcome. A waiting caller gets its answer after the first try, even if that failed.
    private func record(
        _ report: AttemptReport, ofAttempt number: Int, for id: JobID, timing: CommitTiming, handover: Handover?
    ) {
        committer.write(timing) { machine in
            try machine.finish(id, report)
        } then: { [self, isPausing = report.pause != nil, retried = report] result in
            if let (caller, response) = handover { caller.hand(response) }
            guard case .failure(let error) = result else { return end(attempt: number, isPausing: isPausing) }
            events.publish([.storeFailed("cannot record the outcome of job \(id): \(error)")])
            let retry = Task(executorPreference: runtime.executor) {
                await self.recordAgain(retried, for: id, after: error)
                self.end(attempt: number, isPausing: isPausing)
            }
            change { state, _ in
                Self.leaveBatch(number, &state)
                state.attempts[number]?.task = retry
            }
            if state.withLock({ $0.isPastGrace }) { retry.cancel() }
        }
    }

    /// Keeps trying to commit an outcome while the store fails, or until the task is cancelled. The job stays claimed
    /// meanwhile, so a failing store cannot cause a loop of resends.
    private func recordAgain(_ report: AttemptReport, for id: JobID, after firstError: any Error) async {
        var report = report
        var lastError = firstError
        var storeErrors = 0
        while true {
            // The response's body may be the obstacle: there is no space for it, or the spool has lost it.
            if !(lastError is StoreUnavailable) { storeErrors += 1 }
            let isSpooled = report.response?.summary.body.spooledName != nil
            if lastError as? QueueError == .diskFull ? storeErrors >= 2 : isSpooled && storeErrors >= 20,
                let body = report.dropResponseBody()
            {
                committer.traits.spool.discard(body)
            }
            guard (try? await clock.source.sleep(for: Self.storeRetryDelay)) != nil else { return }
            do {
                return try await committer.write { [report] in try $0.finish(id, report) }
            } catch {
                lastError = error
            }
        }
    }

    private static func leaveBatch(_ number: Int, _ state: inout State) {
        if let batch = state.attempts[number]?.batch.take() { state.completions.remove(from: batch) }
    }

    private func end(attempt number: Int, isPausing: Bool) {
        change { state, now in
            guard let attempt = state.attempts.removeValue(forKey: number) else { return }
            if let batch = attempt.batch { state.completions.remove(from: batch) }
            let queue = attempt.slot.queue
            if isPausing {
                queue.history.pendingPauses -= 1
                jobExecutor.callers.releaseAll(at: queue.destination)
                if queue.history.pendingPauses == 0 {
                    state.scheduler.events.append(.pause(queue.destination, isPaused: true))
                }
            }
            state.scheduler.didRecord(at: queue, now: now)
        }
    }

    // MARK: Status

    /// The state of some partitions and their destinations. The lock is taken for a bounded number at a time.
    func activity(of partitions: [Partition]) -> QueueSnapshot.Activity {
        var activity = QueueSnapshot.Activity()
        for start in stride(from: 0, to: partitions.count, by: Scheduler.stepsPerCall) {
            state.withLock { state in
                let now = clock.now
                for partition in partitions[start...].prefix(Scheduler.stepsPerCall) {
                    state.scheduler.describe(partition, in: &activity, at: now)
                }
            }
        }
        activity.pauseState = state.withLock { $0.scheduler.pauseState }
        activity.link = state.withLock { $0.link }
        return activity
    }

    /// The attempts that have been under way for longer than their size explains, oldest first.
    var slowAttempts: [QueueSnapshot.SlowAttempt] {
        state.withLock { state in
            let now = clock.now
            return state.attempts.values.filter { $0.slowAt <= now }.sorted { $0.startedAt < $1.startedAt }
                .map { .init(job: $0.job, destination: $0.slot.queue.destination, startedAt: $0.startedAt) }
        }
    }
}
