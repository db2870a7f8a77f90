import FoundationEssentials
import NetQueueCore

/// A request that has been checked, with its body stored, ready to become a job.
struct Submission: Sendable {
    var scope: Scope
    var method: HTTPMethod
    var path: String
    var options: JobOptions
    /// Whether the caller chose the key. One made here cannot be known already.
    var hasOwnKey: Bool
    var body: StoredBody
    var payload: Payload
    var past: NewJob.Past?
    var quota: Quota

    var size: Int { Self.size(body: body.size, payload: payload, path: path, options: options) }

    var backlogIsFull: QueueError {
        .full("the backlog of \(scope.base) is at max_backlog (\((quota.maxBacklog?.size ?? 0).asByteSize))")
    }

    /// With an allowance for the record and its indexes, so that empty jobs count too.
    static func size(body: Int, payload: Payload, path: String, options: JobOptions) -> Int {
        body + payload.encodedHeaders.count + path.utf8.count + (options.userInfo?.utf8.count ?? 0) + 256
    }
}

/// The job that a request became, or the one that already had its key.
package struct Acceptance: Sendable {
    package var id: JobID
    package var state: JobState
    package var isNew: Bool
}

extension Ledger {
    func accept(_ submission: Submission) throws -> Acceptance {
        let known = try jobWithKey(of: submission)
        // A caller that got an error tries again with the same key, and means the request to be sent again.
        let isRepeatAfterError = known?.gaveErrorToCaller == true && submission.past == nil
        if let known, !isRepeatAfterError {
            try check(submission, repeats: known)
            return Acceptance(id: known.id, state: known.visibleState, isNew: false)
        }

        let options = submission.options
        let parent = try options.after.map {
            try find($0).orThrow(InputError("after: there is no job \($0); it may have been removed or pruned"))
        }
        let replaced =
            try options.replace.map { try store.jobs(.tag($0, keyspace: submission.scope.keyspace), limit: 2) } ?? []
        if submission.past == nil, let parent, replaced.contains(where: { $0.id == parent.id }) {
            throw InputError("after: job \(parent.id) has the same replace tag, so this job would cancel it")
        }
        let freed = replaced.filter { !$0.isClaimed && !$0.state.hasEnded }.reduce(0) { $0 + $1.size }
        try checkRoom(for: submission, freeing: freed)

        var job = try makeJob(from: submission)
        if let known { try save(known, as: nil) }
        // An import brings back jobs that had already ended, and those replace nothing.
        if submission.past?.state.hasEnded != true {
            for older in replaced { try supersede(older.id) }
            if replaced.contains(where: \.isClaimed) { job.waits.insert(.predecessor) }
        } else if !replaced.isEmpty {
            job.isSuperseded = true
        }
        // Read again, since it may have followed a job that has just been replaced.
        if let parent = try replaced.isEmpty ? parent : options.after.map(self.job), parent.state != .delivered {
            job.waits.insert(.parent)
            if parent.state.hasEnded, !job.state.hasEnded { job.fail(after: parent.id, which: parent.state, at: now) }
        }
        if let lane = options.lane, try !store.jobs(.lane(lane), limit: 1).isEmpty { job.waits.insert(.lane) }

        try store.replace(nil, with: job)
        try store.setPayload(submission.payload, .request, of: job.id)
        try effects.record(nil, becoming: job, in: store)
        return Acceptance(id: job.id, state: job.state, isNew: true)
    }

    private func jobWithKey(of submission: Submission) throws -> QueuedJob? {
        guard submission.hasOwnKey, let key = submission.options.key else { return nil }
        return try store.jobs(.key(key, keyspace: submission.scope.keyspace), limit: 1).first
    }

    private func check(_ submission: Submission, repeats known: QueuedJob) throws {
        let differences = [
            ("method", known.method != submission.method),
            ("target", !known.path.utf8.elementsEqual(submission.path.utf8)),
            ("body", known.body.digest != submission.body.digest),
        ].filter(\.1).map(\.0)
        guard differences.isEmpty || submission.past != nil else {
            throw QueueError.conflict(
                known.isDamaged
                    ? "the key belongs to job \(known.id), which is damaged; remove that job first"
                    : "the key belongs to job \(known.id), which has a different \(differences.joined(separator: " and "))"
            )
        }
    }

    private func checkRoom(for submission: Submission, freeing freed: Int) throws {
        guard store.space() != .full else {
            // A store can run short without any write having failed, and then nothing else starts the pruning.
            effects.needsSweep = true
            throw QueueError.diskFull
        }
        let tallies = try store.tallies()
        let growth = submission.size - freed
        let quota = submission.quota
        if quota.exceedsMaxSize(adding: growth, to: tallies) { throw QueueError.full(maxSize: quota.maxSize) }
        if quota.exceedsMaxBacklog(adding: growth, to: tallies) { throw submission.backlogIsFull }
        if let limit = store.traits.jobLimit, tallies.kept.count >= limit {
            throw QueueError.full(
                "the \(store.traits.backend) backend holds at most \(limit) jobs; sqlite has no such limit")
        }
    }

    private func makeJob(from submission: Submission) throws -> QueuedJob {
        let (options, wall) = (submission.options, store.traits.clock.source.now)
        let due = now + (options.delay ?? .zero)
        let keepsOrder = options.lane != nil || options.replace != nil || options.after != nil
        let sequence = try (keepsOrder ? nil : shared?.unorderedSequence()) ?? store.nextSequence()
        var job = QueuedJob(
            id: JobID(sequence: sequence), scope: submission.scope, method: submission.method,
            path: submission.path, options: options, createdAt: submission.past?.createdAt ?? wall,
            body: submission.body,
            size: submission.size, due: due)
        job.expiresAt = options.expire.map { now + $0 }
        if let start = options.at, start > wall { job.waits.insert(.startTime) }
        guard let past = submission.past else { return job }
        (job.attempts, job.forgivenAttempts) = (past.attempts, min(past.forgivenAttempts, past.attempts))
        job.isSuperseded = past.isSuperseded && past.state.hasEnded
        if past.attempts > 0, let last = past.lastAttempt { job.history = [last] }
        job.mayHaveBeenSeen = past.attempts > 0
        if past.state == .held { job.state = .held }
        if past.state.hasEnded { job.end(as: past.state, past.reason, note: past.note, at: now) }
        return job
    }

    /// Cancels a job that a newer one replaces. A failed one stays a dead letter, but can no longer be retried.
    private func supersede(_ id: JobID) throws {
        let older = try job(id)
        var job = older
        job.isSuperseded = true
        if job.isClaimed {
            job.intent = job.intent == .cancel ? .cancel : .replace
        } else if !job.state.hasEnded {
            job.end(as: .cancelled, .replaced, at: now)
        }
        try save(older, as: job)
    }
}

extension QueueError {
    static func full(maxSize: Int) -> QueueError {
        .full("the queue is at max_size (\(maxSize.asByteSize)); remove failed jobs, or let the backlog drain")
    }
}
