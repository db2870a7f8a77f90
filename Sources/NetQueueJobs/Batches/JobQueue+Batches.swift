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
        // A store that cannot be read now only costs the view these details.
        let leaders = jobs.contains(where: \.isInBatch) ? try? await committer.read { try $0.leaders(of: jobs) } : nil
        return jobs.map { job in
            guard let id = job.batchLeader else {
                let last = job.state.hasEnded ? job.lastBatch : nil
                return (job, last.map { BatchProgress(key: $0.key, leader: $0.leader, count: $0.count) })
            }
            guard let leader = leaders?[id], let batch = leader.openBatch else { return (job, nil) }
            var shown = job
            shown.takeProgress(ofBatchLedBy: leader)
            let count = batch.members.count
            return (shown, BatchProgress(key: batch.seal?.key, leader: id, count: count, isBeingSent: leader.isClaimed))
        }
    }

    /// Returns once the outcome of every batch that has ended has reached all of its jobs.
    package func finishSettling() async throws { try await committer.finishSettling() }

    /// Removes each batch of which every job is among these, and returns how many jobs that was. None of them is left
    /// to be sent under another key, so this need not wait for an outcome, which a server that is gone never gives.
    func removeWholeBatches(among jobs: [(id: JobID, leader: JobID)]) async throws -> Int {
        var total = 0
        for (leader, selected) in Dictionary(grouping: jobs, by: \.leader) {
            let ids = selected.map(\.id).filter { $0 != leader }.sorted { $0.sequence > $1.sequence } + [leader]
            for start in stride(from: 0, to: ids.count, by: Self.bulkSize) {
                total += try await bulkSteps.withLock {
                    try await committer.write { [count = selected.count] in
                        try $0.remove(ids[start...].prefix(Self.bulkSize), fromBatchOf: leader, ifItHas: count)
                    }
                }
            }
        }
        return total
    }
}

extension GroupCommitter {
    func finishSettling() async throws {
        while try await read({ try $0.hasUnsettledBatches() }) { _ = try await write { try $0.resumeSettling() } }
    }
}

extension JobStateMachine {
    /// How long a batch is kept from being sent after each step of its removal.
    private static let removalPause = Duration.seconds(60)

    /// The leaders of the batches that these jobs are in.
    func leaders(of jobs: [QueuedJob]) throws -> [JobID: QueuedJob] {
        Dictionary(uniqueKeysWithValues: try Set(jobs.compactMap(\.batchLeader)).compactMap(find).map { ($0.id, $0) })
    }

    /// One step of removing a batch that has `count` jobs and is not being sent. Returns how many it removed.
    fileprivate func remove(_ ids: ArraySlice<JobID>, fromBatchOf id: JobID, ifItHas count: Int) throws -> Int {
        guard let leader = try find(id), !leader.isClaimed, leader.openBatch?.members.count == count else { return 0 }
        try save(leader) { leader in
            leader.notBefore = max(leader.notBefore, now + Self.removalPause)
            leader.due = max(leader.due, leader.notBefore)
        }
        var removed = 0
        for id in ids {
            guard let job = try find(id) else { continue }
            try save(job, as: nil)
            removed += 1
        }
        return removed
    }
}

extension QueuedJob {
    /// Until when it waits for its batch to fill.
    package var fillsUntil: QueueTime? { batch?.fillsUntil }
}
