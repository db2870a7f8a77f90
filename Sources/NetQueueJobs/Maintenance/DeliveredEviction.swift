import NetQueueCore

// Keeps delivered jobs within `keep_delivered_size` by deleting the bodies and responses of the oldest. Their records
// stay, and with them their keys, until `keep_delivered` has passed.

/// How far eviction has come through the ended jobs, in the order in which they ended.
struct EvictionProgress: Sendable {
    fileprivate var position: (time: QueueTime, sequence: Int) = (.distantPast, 0)
    /// When to start over, if a response was passed over because it was still needed.
    fileprivate var revisitAt: QueueTime?
}

extension JobStateMachine {
    private static let evictionLimit = 256

    /// Evicts from a bounded number of jobs, and returns when there may be more to do.
    func evictDelivered(over limit: Int, _ progress: inout EvictionProgress) throws -> QueueTime? {
        guard try store.jobCounts().deliveredSize > limit else { return nil }
        if let revisitAt = progress.revisitAt, revisitAt <= now { progress = EvictionProgress() }
        let jobs = try store.jobs(.timer(.finished, after: progress.position), limit: Self.evictionLimit)
        for job in jobs {
            guard try store.jobCounts().deliveredSize > limit, let endedAt = job.endedAt else { return nil }
            // A caller that was waiting for the job has this long to collect its response.
            let collectedBy = endedAt + QueueSettings.shortestRetention
            guard collectedBy <= now else { return min(collectedBy, progress.revisitAt ?? collectedBy) }
            progress.position = (endedAt, job.id.sequence)
            guard job.state == .delivered, !job.isDamaged, try !evict(job), progress.revisitAt == nil else { continue }
            // Starting over reads every ended job, so the more there are, the less often it is done.
            progress.revisitAt = now + max(.seconds(1), .milliseconds(try store.jobCounts().done.count))
        }
        return jobs.count == Self.evictionLimit ? now : progress.revisitAt
    }

    /// Returns false if the response has to stay.
    private func evict(_ old: QueuedJob) throws -> Bool {
        // A download counts against `max_size` instead.
        guard old.size > QueuedJob.recordSize, !old.keepsDownload else { return true }
        var job = old
        try dropBody(.request, of: &job)
        let keepsResponse = try isResponseNeeded(of: old)
        if !keepsResponse {
            try dropBody(.response, of: &job)
            // What is left is only there to be looked at, and counts as part of the record.
            job.size = QueuedJob.recordSize
        }
        if job != old { try save(old, as: job) }
        return !keepsResponse
    }
}
