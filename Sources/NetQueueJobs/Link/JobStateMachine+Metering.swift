import FoundationEssentials
import NetQueueCore

// A job's metering is worked out when it is accepted, and decides its partition. The scheduler then holds back whole
// partitions, so a job that waits for the link is never read, and a change of the link writes nothing.
extension JobStateMachine {
    /// Puts a job in the partition that its option and the present settings call for.
    func applyMetering(to job: inout QueuedJob) {
        let metering =
            job.options.metered
            ?? (try? meteringSettings?.resolve(job.target, publicOnly: job.options.publicOnly))?.metering ?? .allow
        guard case .waitAtMost(let limit) = metering else { return job.restrict(to: metering.linkUse) }
        let age = Duration.seconds(max(0, clock.source.now.timeIntervalSince(job.createdAt)))
        guard age < limit else { return job.restrict(to: .withinBudget) }
        job.restrict(to: .unmeteredOnly, until: now + (limit - age))
    }

    /// Applies changed settings to one page of unfinished jobs. Returns the cursor of the next page, if there may be one.
    func reapplyMetering(after sequence: Int) throws -> Int? {
        let page = try store.page(after: sequence, states: [.waiting, .held], limit: JobQueue.bulkSize)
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
    /// Holds back a job that used up the budget before it was through, if the bytes that it moved were wasted. It would
    /// otherwise take every byte that the budget regains, and never arrive.
    mutating func deferTransfer(within budget: LinkSettings.Budget, at now: QueueTime) {
        // These go on from any byte, whereas S3 keeps only whole parts.
        guard partition.linkUse == .withinBudget, !options.isDownload, options.upload != .tus else { return }
        let canEverFit = options.isTransfer || body.size < budget.size
        restrict(to: .unmeteredOnly, until: canEverFit ? now + budget.period : nil)
    }
}
