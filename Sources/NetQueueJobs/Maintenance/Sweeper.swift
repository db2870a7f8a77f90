import FoundationEssentials

/// The background task that starts jobs whose `at` time has come, expires jobs, prunes ended ones and compacts the
/// store. It sleeps until the earliest of those is due, so an idle queue never wakes.
struct Sweeper: Sendable {
    /// Sweeps are at least this far apart unless one left work undone, so that they share transactions.
    private static let minimumInterval = Duration.milliseconds(20)

    let committer: GroupCommitter
    let timer: WakeupTimer
    let events: EventHub
    let settings: @Sendable () -> QueueSettings

    /// Runs until the task is cancelled.
    func run() async {
        let clock = committer.traits.clock
        var progress = SweepProgress()
        var lastFailure: String?
        repeat {
            do {
                let settings = settings()
                progress = try await committer.write { [progress] in try $0.sweep(progress, settings: settings) }
                let hasMore = try await committer.read { try $0.store.compact() }
                timer.fire(by: hasMore ? .distantPast : progress.next)
                if !hasMore, progress.next > clock.now { try await clock.source.sleep(for: Self.minimumInterval) }
                lastFailure = nil
            } catch {
                if !Task.isCancelled, lastFailure != "\(error)" {
                    events.publish([.storeFailed("housekeeping failed: \(error)")])
                }
                lastFailure = "\(error)"
                try? await clock.source.sleep(for: .seconds(1))
                timer.fire()
            }
        } while (try? await timer.wait()) != nil
    }

    /// Moves the next sweep forward if a commit calls for it.
    func schedule(after effects: CommitEffects) {
        if effects.needsSweep { timer.fire(by: committer.traits.clock.now + Self.minimumInterval) }
        guard !effects.timers.isEmpty else { return }
        let settings = settings()
        if settings.keepDeliveredSize != nil, let time = effects.timers[.finished] {
            timer.fire(by: time + QueueSettings.shortestRetention)
        }
        for (kind, time) in effects.timers {
            let wait: Duration? =
                switch kind {
                case .expires: .zero
                case .finished: settings.keepDelivered
                case .failed: settings.keepFailed
                }
            if let wait { timer.fire(by: time + wait) }
        }
    }
}

/// The cursor of pruning. It skips jobs that others still depend on, and starts over at `revisitAt` to try those again.
struct SweepProgress: Sendable {
    fileprivate var positions: [JobColumns.Timer: (time: QueueTime, sequence: Int)] = [:]
    fileprivate var revisitAt: QueueTime?
    fileprivate var eviction = EvictionProgress()
    /// When the next sweep has something to do.
    fileprivate(set) var next = QueueTime.distantFuture
}

extension JobStateMachine {
    private static let sweepLimit = 500
    /// How often the wall clock is read while a job waits for it, in case it has stepped.
    private static let wallClockCheck = Duration.seconds(2)

    /// Starts, expires and prunes a bounded number of jobs, so that one sweep never holds up new jobs for long.
    func sweep(_ earlier: SweepProgress, settings: QueueSettings) throws -> SweepProgress {
        var progress = earlier
        guard try shared?.tryLockSweep() ?? true else {
            progress.next = now + .seconds(1)
            return progress
        }
        if let revisitAt = progress.revisitAt, revisitAt <= now {
            progress = SweepProgress(eviction: progress.eviction)
        }
        let space = store.space()
        let isOverLimit = try store.traits.jobLimit.map { try store.jobCounts().done.count > $0 } ?? false
        let keepDelivered =
            space == .ample && !isOverLimit
            ? settings.keepDelivered : min(settings.keepDelivered ?? .longest, QueueSettings.shortestRetention)
        let times = [
            try resumeSettling() ? now : nil, try resumeDependents() ? now : nil, try continueDrops() ? now : nil,
            try startJobs(), try expireJobs(),
            try keepDelivered.flatMap {
                try prune(.finished, keeping: $0, downloadsFor: settings.keepDelivered, &progress)
            },
            try settings.keepFailed.flatMap { try prune(.failed, keeping: $0, &progress) },
            try settings.keepDeliveredSize.flatMap { try evictDelivered(over: $0, &progress.eviction) },
            progress.revisitAt, space == .ample ? nil : now + .seconds(1),
        ]
        progress.next = times.compactMap(\.self).min() ?? .distantFuture
        return progress
    }

    private func startJobs() throws -> QueueTime? {
        let wall = store.traits.clock.source.now
        for _ in 0..<Self.sweepLimit {
            guard let old = try store.jobs(.awaitingStart, limit: 1).first else { return nil }
            if let start = old.options.at, start > wall {
                return now + min(.seconds(start.timeIntervalSince(wall)) + .milliseconds(1), Self.wallClockCheck)
            }
            var job = old
            job.stopWaiting(for: .startTime, at: now)
            job.due = max(job.due, now)
            try save(old, as: job)
        }
        return now
    }

    private func expireJobs() throws -> QueueTime? {
        for _ in 0..<Self.sweepLimit {
            guard let first = try store.jobs(.timer(.expires), limit: 1).first else { return nil }
            if let time = first.timer?.time, time > now { return time }
            if first.meteredUntil ?? .distantFuture <= now {
                try save(first) { $0.restrict(to: .withinBudget) }
                continue
            }
            let old = try leavingBatch(first)
            if old.state.hasEnded { continue }
            var job = old
            if job.awaitsOutcome {
                job.pendingAction = .expire
            } else if job.isDamaged {
                job.failAsDamaged(at: now)
            } else {
                job.expire(at: now)
            }
            try save(old, as: job)
        }
        return now
    }

    private func prune(
        _ timer: JobColumns.Timer, keeping retention: Duration, downloadsFor downloadRetention: Duration? = nil,
        _ progress: inout SweepProgress
    ) throws -> QueueTime? {
        for _ in 0..<Self.sweepLimit {
            let position = progress.positions[timer] ?? (.distantPast, 0)
            guard let job = try store.jobs(.timer(timer, after: position), limit: 1).first, let endedAt = job.endedAt
            else { return nil }
            guard endedAt + retention <= now else { return endedAt + retention }
            // A failed strict job must go on blocking its lane, and a parent must keep its response for its dependents.
            let listsDependents = job.state == .delivered && job.hasSections && job.sections.listedDependents > 0
            if listsDependents, try dropLastListPage(of: job) { return now }
            let isNeeded = try job.occupiesLane || listsDependents || isResponseNeeded(of: job)
            // A download was fetched to be collected, so a shortage of space does not cut its time short.
            if isNeeded || (job.keepsDownload && downloadRetention.map { endedAt + $0 > now } ?? true) {
                progress.positions[timer] = (endedAt, job.id.sequence)
                progress.revisitAt = progress.revisitAt ?? now + min(max(retention, .seconds(1)), .seconds(600))
            } else {
                try save(job, as: nil)
            }
        }
        return now
    }
}
