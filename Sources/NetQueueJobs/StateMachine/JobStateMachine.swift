import FoundationEssentials

/// The rules of the queue: what each event does to a job, to its lane and to the jobs that depend on it.
///
/// The rules are written once, for every ``JobStore``. They run on the store's thread, inside the transaction that the
/// ``GroupCommitter`` has opened, and do no I/O of their own. A rule that throws after it has written something
/// is rolled back. This file has what all events share, and each extension has one kind of event.
final class JobStateMachine {
    /// A delivered or cancelled job keeps a body up to this size, for inspection.
    private static let keptBodyLimit = 4 << 10

    let store: any JobStore
    /// The store's, kept here because reading `store.traits` copies them all.
    let clock: QueueClock
    let jobLimit: Int?
    /// The same store, if other daemons use it too.
    let shared: (any SharedJobStore)?
    /// When the current transaction began.
    private(set) var now: QueueTime
    /// Whether a delivered job keeps its body, however large.
    var keepsBodies = false
    var effects = CommitEffects()
    var dependentWork = DependentWork()
    /// How many more members of batches that have ended the current transaction may write.
    var batchBudget = 0
    var batchPageSize = QueueRuntime().batchPageSize
    var batchFills: [BatchFillCounter.Key: BatchFillCounter] = [:]
    var dropSearch = DropSearch()
    /// The settings, if any of them has a `metered` key.
    var meteringSettings: QueueSettings?
    /// The note of pauses as it was when all throttles were last read. On a shared store, a new throttle changes it.
    var noteAtLastThrottleRead: Data?
    /// Changes that have not been propagated yet. This is a stack instead of recursion, since a chain of dependents
    /// can be very long.
    private var unpropagated: [(old: QueuedJob, new: QueuedJob?)] = []

    init(store: any JobStore) {
        self.store = store
        shared = store as? any SharedJobStore
        clock = store.traits.clock
        jobLimit = store.traits.jobLimit
        now = clock.now
    }

    func beginTransaction() {
        now = clock.now
        effects = CommitEffects()
        unpropagated = []
        dependentWork = DependentWork()
        batchBudget = batchPageSize
    }

    func find(_ id: JobID) throws -> QueuedJob? {
        try store.jobs(.sequence(id.sequence), limit: 1).first { $0.id == id }
    }

    func job(_ id: JobID) throws -> QueuedJob { try find(id).orThrow(QueueError.noSuchJob(id.description)) }

    func job(withKey key: String, in partition: Partition) throws -> QueuedJob? {
        try store.jobs(.key(key, keyspace: partition.keyspace), limit: 1).first
    }

    /// Stores a change to a job, or removes it if `new` is nil, and propagates that to other jobs.
    func save(_ old: QueuedJob, as new: QueuedJob?) throws {
        try write(old, as: new)
        try propagate()
    }

    /// Edits a job, stores it, and propagates that to other jobs.
    func save(_ job: QueuedJob, _ edit: (inout QueuedJob) -> Void) throws {
        try change(job, edit)
        try propagate()
    }

    /// Updates the lanes, replacements and dependents of the jobs that have changed, until nothing more changes.
    func propagate() throws {
        while let (old, new) = unpropagated.popLast() {
            if let lane = old.options.lane, old.occupiesLane != (new?.occupiesLane ?? false) || old.isClaimed {
                // The members of a batch leave together, and only the one that was the head makes a difference.
                if !old.waits.isSuperset(of: [.lane, .batch]) {
                    try advanceLane(lane, checkingFill: new?.state != .cancelled)
                }
            }
            if old.isDamaged { try searchForOrphanedMembers() }
            if let tag = old.options.replace, old.isSuperseded, old.pendingAction != nil, new?.pendingAction == nil {
                try releaseReplacement(of: old, tag: tag)
            }
            if old.state != new?.state, old.state.hasEnded || new?.state.hasEnded != false {
                try updateDependents(of: old.id, whoseStateIs: new?.stateAsParent)
                if old.hasSections, old.sections.listedDependents > 0 {
                    try updateListedDependents(of: old.id, whoseStateIs: new?.stateAsParent)
                }
            }
        }
        try storePostponedDependents()
    }

    /// Stores one change, and leaves it for ``propagate()``.
    private func write(_ old: QueuedJob, as new: QueuedJob?) throws {
        let new = try settlingTransfer(old, becoming: new).map(droppingBodyIfDone)
        try store.replace(old, with: new)
        try effects.record(old, becoming: new, in: store)
        dropSearch.note(old, becoming: new)
        unpropagated.append((old, new))
    }

    private func droppingBodyIfDone(_ job: QueuedJob) throws -> QueuedJob {
        let isDone = (job.state == .delivered && !keepsBodies && job.options.record == nil) || job.state == .cancelled
        guard isDone, job.body.size > Self.keptBodyLimit else { return job }
        var job = job
        try dropBody(.request, of: &job)
        return job
    }

    /// Deletes a body, and keeps its headers, size and digest. The caller saves the job.
    func dropBody(_ part: JobPart, of job: inout QueuedJob) throws {
        guard let body = part == .request ? job.body : job.response?.body, body.isKept else { return }
        if body.place == .inline, var payload = try store.payload(part, of: job.id) {
            payload.inlineBody = Data()
            try store.setPayload(payload, part, of: job.id)
        }
        if part == .request { job.body.place = .dropped } else { job.response?.body.place = .dropped }
        job.size -= body.size
    }

    /// Keeps a lane's order. Only the head of a lane can be claimed, because every other job in it waits for `.lane`.
    ///
    /// This makes the oldest job the head. A job that is retried takes its old place back from a newer head, unless
    /// that is running.
    ///
    /// With `checkingFill`, a new head that waits for its batch to fill first looks for jobs behind it that cannot wait.
    /// That reads the batch, and so is not done for each job that a full backlog drops.
    func advanceLane(_ lane: String, checkingFill: Bool = false) throws {
        let front = try store.jobs(.lane(lane), limit: 2)
        guard let next = front.first(where: { $0.waits.contains(.lane) }) else { return }
        if let head = front.first(where: { !$0.waits.contains(.lane) }) {
            guard !head.isClaimed, next.id.sequence < head.id.sequence else { return }
            try change(head) { $0.waits.insert(.lane) }
        }
        try change(next) { job in
            job.stopWaiting(for: .lane, at: now)
            if checkingFill, job.isFilling { job.due = max(job.notBefore, min(job.due, now)) }
        }
    }

    /// Lets the job that replaced a running one go, now that the attempt is over.
    private func releaseReplacement(of job: QueuedJob, tag: String) throws {
        for replacement in try store.jobs(.tag(tag, keyspace: job.partition.keyspace), limit: 2)
        where replacement.waits.contains(.predecessor) || replacement.isDamaged {
            try change(replacement) { $0.stopWaiting(for: .predecessor, at: now) }
        }
    }

    /// Changes a job from within ``propagate()``, which then propagates this change too.
    func change(_ job: QueuedJob, _ edit: (inout QueuedJob) -> Void) throws {
        var changed = job
        edit(&changed)
        try write(job, as: changed)
    }
}

/// What a transaction means for observers, the dispatcher, the sweeper and the spool.
///
/// The state machine collects it, and it is acted on only after the commit, so a rollback leaves no trace outside.
struct CommitEffects: Sendable {
    /// The jobs that were accepted, attempted, removed or changed state, in order.
    var changes: [JobChange] = []
    /// The partitions that have a job to run, and the earliest time that one is due.
    var runnable: [Partition: QueueTime] = [:]
    /// The partitions that have no unfinished job left.
    var emptied: Set<Partition> = []
    /// If set, these are all the partitions that have unfinished jobs. Only a shared store needs this.
    var livePartitions: Set<Partition.ID>?
    /// The earliest time of each timer that was set.
    var timers: [JobColumns.Timer: QueueTime] = [:]
    /// Whether the sweeper should look at the store soon, whatever the timers say.
    var needsSweep = false
    /// Spooled bodies that no job refers to any more.
    var unusedBodies: [String] = []
    /// The changes to pauses and throttles, in order.
    var pauseChanges: [PauseChange] = []
    /// How many jobs each full backlog has dropped.
    var drops: [Quota.BacklogKey: (quota: Quota, count: Int, at: QueueTime)] = [:]
    /// The running transfers that should stop, since they have been cancelled, held, replaced or expired.
    var interruptedTransfers: [JobID] = []

    var isEmpty: Bool {
        changes.isEmpty && runnable.isEmpty && timers.isEmpty && !needsSweep && emptied.isEmpty && pauseChanges.isEmpty
            && interruptedTransfers.isEmpty
    }

    mutating func record(_ old: QueuedJob?, becoming new: QueuedJob?, in store: any JobStore) throws {
        if let old {
            let kept = new?.spooledNames ?? []
            unusedBodies += old.spooledNames.filter { !kept.contains($0) }
            let hasLeftPartition =
                !old.state.hasEnded && (new?.state.hasEnded != false || new?.partition != old.partition)
            if hasLeftPartition, try store.jobCounts().backlogs[old.partition.id]?.unfinished.count ?? 0 == 0 {
                emptied.insert(old.partition)
                runnable[old.partition] = nil
            }
            if new?.size ?? 0 < old.size { needsSweep = true }
        }
        if let job = new ?? old, old?.state != new?.state || old?.attempts != new?.attempts {
            changes.append(
                JobChange(
                    job: job, from: old?.state, wasAttempted: old.map { $0.attempts < job.attempts } ?? false,
                    wasRemoved: new == nil))
        }
        guard let new else { return }
        if !new.state.hasEnded, !emptied.isEmpty { emptied.remove(new.partition) }
        markRunnable(new)
        if let (timer, time) = new.timer { timers[timer] = min(timers[timer] ?? time, time) }
        if new.waits.contains(.startTime) { needsSweep = true }
    }

    /// Tells the dispatcher about a job, if it can be claimed.
    mutating func markRunnable(_ job: QueuedJob) {
        guard job.isRunnable, !job.isClaimed else { return }
        runnable[job.partition] = min(runnable[job.partition] ?? job.due, job.due)
    }
}
