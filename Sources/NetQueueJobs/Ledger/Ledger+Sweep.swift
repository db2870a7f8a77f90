import FoundationEssentials

/// How far pruning has come. It passes over jobs that others still depend on, and comes back for them later.
struct SweepProgress: Sendable {
    fileprivate var positions: [JobColumns.Timer: (time: QueueTime, sequence: Int)] = [:]
    fileprivate var revisitAt: QueueTime?
    /// When the next sweep has something to do.
    fileprivate(set) var next = QueueTime.distantFuture
}

extension Ledger {
    private static let sweepLimit = 500
    /// How often the wall clock is read while a job waits for it, in case it has stepped.
    private static let wallClockCheck = Duration.seconds(2)

    /// Does a bounded share of what time alone brings about: starts, expiry and retention.
    func sweep(_ earlier: SweepProgress, settings: QueueSettings) throws -> SweepProgress {
        var progress = earlier
        guard try shared?.takeSweep() ?? true else {
            progress.next = now + .seconds(1)
            return progress
        }
        if let revisitAt = progress.revisitAt, revisitAt <= now { progress = SweepProgress() }
        let space = store.space()
        let isOverLimit = try store.traits.jobLimit.map { try store.tallies().done.count > $0 } ?? false
        let keepDelivered =
            space == .ample && !isOverLimit
            ? settings.keepDelivered : min(settings.keepDelivered ?? .longest, QueueSettings.shortestRetention)
        let times = [
            try resumeCascades() ? now : nil, try startJobs(), try expireJobs(),
            try keepDelivered.flatMap { try prune(.finished, keeping: $0, &progress) },
            try settings.keepFailed.flatMap { try prune(.failed, keeping: $0, &progress) },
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
            guard let old = try store.jobs(.timer(.expires), limit: 1).first else { return nil }
            if let expiresAt = old.expiresAt, expiresAt > now { return expiresAt }
            var job = old
            if job.isClaimed {
                job.intent = .expire
            } else if job.isDamaged {
                job.end(as: .failed, .damaged, note: job.note, at: now)
            } else {
                job.expire(at: now)
            }
            try save(old, as: job)
        }
        return now
    }

    private func prune(_ timer: JobColumns.Timer, keeping retention: Duration, _ progress: inout SweepProgress) throws
        -> QueueTime?
    {
        for _ in 0..<Self.sweepLimit {
            let position = progress.positions[timer] ?? (.distantPast, 0)
            guard let job = try store.jobs(.timer(timer, after: position), limit: 1).first, let endedAt = job.endedAt
            else { return nil }
            guard endedAt + retention <= now else { return endedAt + retention }
            // A failed job that blocks its lane was asked to, and only an operator may move it.
            let isNeeded =
                try job.occupiesLane
                || (job.state == .delivered
                    && !store.jobs(.dependents(of: job.id.sequence, after: 0), limit: 1).isEmpty)
            if isNeeded {
                progress.positions[timer] = (endedAt, job.id.sequence)
                progress.revisitAt = progress.revisitAt ?? now + min(max(retention, .seconds(1)), .seconds(600))
            } else {
                try save(job, as: nil)
            }
        }
        return now
    }
}
