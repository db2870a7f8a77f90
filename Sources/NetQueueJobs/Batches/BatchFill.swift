import FoundationEssentials
import NetQueueSystem

/// How much a batch holds, or has room for.
struct BatchFill: Sendable {
    var count = 0
    var size = 0

    static func + (left: Self, right: Self) -> Self {
        Self(count: left.count + right.count, size: left.size + right.size)
    }

    func reaches(_ limit: BatchFill) -> Bool { count >= limit.count || size >= limit.size }
}

/// Counts the jobs that are accepted for a batch with a `wait`, so that one can be woken when it may be full.
///
/// It is an estimate, in memory. The job that is woken looks at the store, and if the batch is not full, corrects the
/// estimate and waits again. So a batch is looked at about once, not once for each job.
struct BatchFillCounter: Sendable {
    /// Stands for what jobs must have in common to join.
    struct Key: Hashable, Sendable {
        private let hash: Int

        init(_ job: QueuedJob, _ payload: Payload) {
            var hasher = Hasher()
            hasher.combine(job.partition)
            hasher.combine(job.options.lane)
            hasher.combine(job.path)
            hasher.combine(Digest(of: payload.encodedHeaders))
            hash = hasher.finalize()
        }
    }

    /// Past this many, all are forgotten, which costs each batch one more look.
    static let limit = 4096

    var accepted = BatchFill()
    /// The value of `accepted` at which to wake a job.
    var wakesAt: BatchFill
}

// When a job is accepted on a route with `batch` or `compress`, and how it waits for its batch to fill.
extension JobStateMachine {
    /// Gives a new job its ``BatchState``, before it is stored.
    func prepareForBatch(_ job: inout QueuedJob, on route: Route, payload: Payload) throws {
        guard job.batch == nil, !job.mayHaveBeenSeen, let settings = route.batch,
            job.canBeBatched(upTo: settings.largestBody)
        else { return }
        job.batch = BatchState()
        guard settings.wait > .zero, job.state == .waiting else { return }
        // Filling must not use up the time in which the job has to be delivered.
        let until = job.due + min(settings.wait, job.expiresAt.map { ($0 - job.due) / 2 } ?? settings.wait)
        job.batch?.fillsUntil = until
        let mayBeFull = try count(job, payload, towards: BatchFill(count: settings.maxJobs, size: settings.maxSize))
        if !mayBeFull || job.waits.contains(.lane) { job.due = until }
        if mayBeFull, let lane = job.options.lane, let head = try store.jobs(.lane(lane), limit: 1).first {
            try wakeToCheckFill(head)
        }
    }

    /// Lets a job that waits for its batch to fill be claimed, to see whether that is full.
    func wakeToCheckFill(_ job: QueuedJob) throws {
        guard job.isFilling, job.due > max(now, job.notBefore) else { return }
        try save(job) { $0.due = max(now, $0.notBefore) }
    }

    /// Keeps the head of a lane from making a new job behind it wait for longer than that job would by itself.
    func limitFill(ofHead head: QueuedJob, for job: QueuedJob) throws {
        let limit = job.fillsUntil ?? job.due
        guard !job.state.hasEnded, head.isFilling, head.fillsUntil ?? now > max(now, limit),
            let current = try find(head.id)
        else { return }
        try save(current) { head in
            head.batch?.fillsUntil = limit
            head.due = max(head.notBefore, min(head.due, limit))
        }
    }

    /// Has a claimed job wait on, unless the `room` that was left in its batch has been filled since the counter stood
    /// at `accepted`.
    func waitForFill(
        _ id: JobID, _ key: BatchFillCounter.Key, room: BatchFill, since accepted: BatchFill, until limit: QueueTime
    ) throws {
        var counter = batchFills[key] ?? BatchFillCounter(accepted: accepted, wakesAt: accepted)
        counter.wakesAt = accepted + room
        setFillCounter(counter, for: key)
        guard !counter.accepted.reaches(counter.wakesAt), let job = try find(id), let until = job.fillsUntil
        else { return }
        try save(job) { job in
            job.batch?.fillsUntil = min(until, limit)
            job.due = max(job.notBefore, min(until, limit))
        }
    }

    /// Counts a new job, and returns whether its batch may be full.
    private func count(_ job: QueuedJob, _ payload: Payload, towards limit: BatchFill) throws -> Bool {
        let key = BatchFillCounter.Key(job, payload)
        // Without a counter, nothing is known of the jobs that were there before, as after a restart.
        let isFirst = try store.jobCounts().backlogs[job.partition.id]?.unfinished.count ?? 0 == 0
        var counter = isFirst ? BatchFillCounter(wakesAt: limit) : batchFills[key] ?? .init(wakesAt: BatchFill())
        counter.accepted = counter.accepted + BatchFill(count: 1, size: job.body.size + 1)
        let mayBeFull = counter.accepted.reaches(counter.wakesAt)
        if mayBeFull { counter.wakesAt = counter.accepted + limit }
        setFillCounter(counter, for: key)
        return mayBeFull
    }

    private func setFillCounter(_ counter: BatchFillCounter, for key: BatchFillCounter.Key) {
        if batchFills.count >= BatchFillCounter.limit, batchFills[key] == nil { batchFills = [:] }
        batchFills[key] = counter
    }
}

extension QueuedJob {
    /// Ends the wait for its batch to fill.
    mutating func stopFilling() {
        if batch?.fillsUntil != nil { batch?.fillsUntil = nil }
    }
}
