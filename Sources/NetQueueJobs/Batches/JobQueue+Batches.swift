import NetQueueCore

/// A job's part in a batch, for showing to people.
package struct BatchProgress: Sendable {
    /// Nil while the batch is still being formed.
    package var key: String?
    package var leader: JobID
    package var count: Int
    package var isBeingSent = false
}

extension JobQueue {
    /// Each job with its batch, if it is or was in one. A member is given the attempts and the schedule of its batch,
    /// which only the leader stores until the batch ends.
    package func withBatches(_ jobs: [QueuedJob]) async -> [(job: QueuedJob, batch: BatchProgress?)] {
        let ids = Set(jobs.compactMap(\.batchLeader))
        // A store that cannot be read now only costs the view these details.
        let found = ids.isEmpty ? [] : (try? await committer.read { try ids.compactMap($0.find) }) ?? []
        let leaders = Dictionary(uniqueKeysWithValues: found.map { ($0.id, $0) })
        return jobs.map { job in
            guard let id = job.batchLeader else {
                let last = job.state.hasEnded ? job.lastBatch : nil
                return (job, last.map { BatchProgress(key: $0.key, leader: $0.leader, count: $0.count) })
            }
            guard let leader = leaders[id], let batch = leader.openBatch else { return (job, nil) }
            var shown = job
            if job.id != id {
                shown.addAttempts(ofBatchLedBy: leader)
                shown.waits = leader.waits
                shown.due = leader.due
            }
            let count = batch.members.count
            return (shown, BatchProgress(key: batch.seal?.key, leader: id, count: count, isBeingSent: leader.isClaimed))
        }
    }
}

extension QueuedJob {
    /// Until when it waits for its batch to fill.
    package var fillsUntil: QueueTime? { batch?.fillsUntil }
}
