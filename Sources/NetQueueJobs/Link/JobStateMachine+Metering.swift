import FoundationEssentials
import NetQueueCore

// A job's metering is worked out when it is accepted, and decides its partition. The scheduler then holds back whole
// partitions, so a job that waits for the link is never read, and a change of the link writes nothing.
extension JobStateMachine {
    /// Puts a job in the partition that its option and the present settings call for.
    func applyMetering(to job: inout QueuedJob) {
        let metering = job.metering(under: meteringSettings, at: clock.source.now)
        guard case .waitAtMost(let left) = metering else { return job.restrict(to: metering.linkUse) }
        job.restrict(to: .unmeteredOnly, until: now + left)
    }

    /// Applies changed settings to one page of jobs. Returns the cursor of the next page, if there may be one.
    func reapplyMetering(after sequence: Int) throws -> Int? {
        // A failed job waits again, as it is, when the job that it follows is retried.
        let page = try store.page(after: sequence, states: [.waiting, .held, .failed], limit: JobQueue.bulkSize)
        for old in page.jobs where !old.isDamaged {
            var job = old
            applyMetering(to: &job)
            // A deadline that is worked out again differs by a moment, which is not worth a write.
            let shift = (job.meteredUntil ?? .distantPast) - (old.meteredUntil ?? .distantPast)
            if job.partition != old.partition || abs(shift.seconds) > 1 { try save(old, as: job) }
        }
        return page.last
    }
}

extension QueuedJob {
    /// Holds back a job that the budget has no room for, while smaller ones go on.
    mutating func waitForBudget(_ wait: Duration, from now: QueueTime) {
        guard partition.linkUse == .withinBudget else { return }
        restrict(to: .unmeteredOnly, until: wait == .longest ? nil : now + wait)
    }

    /// Whether ``waitForBudget(_:from:)`` is all that keeps it off a metered link.
    package func isTooLargeForBudget(under settings: QueueSettings, at date: Date) -> Bool {
        partition.linkUse == .unmeteredOnly && metering(under: settings, at: date).linkUse == .withinBudget
    }

    /// A duration divides like jobs between two partitions, by whether theirs has run out. This is the one that the job
    /// is not in, from which its batch takes jobs too.
    func partitionAcrossDuration(under settings: QueueSettings?) -> Partition? {
        guard case .waitAtMost = metering(under: settings) else { return nil }
        return partition.with(partition.linkUse == .withinBudget ? .unmeteredOnly : .withinBudget)
    }

    /// Whether no length of time lets it use a metered link.
    var needsUnmeteredLink: Bool { partition.linkUse == .unmeteredOnly && meteredUntil == nil }

    /// What its option or the settings call for.
    private func metering(under settings: QueueSettings?) -> Metering {
        options.metered ?? (try? settings?.resolve(target, publicOnly: options.publicOnly))?.metering ?? .allow
    }

    /// The same, where a duration is what is left of it at `date`.
    fileprivate func metering(under settings: QueueSettings?, at date: Date) -> Metering {
        let metering = metering(under: settings)
        guard case .waitAtMost(let limit) = metering else { return metering }
        let age = Duration.seconds(max(0, date.timeIntervalSince(createdAt)))
        return age < limit ? .waitAtMost(limit - age) : .allow
    }
}
