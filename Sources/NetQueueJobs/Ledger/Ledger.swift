import FoundationEssentials

/// The rules of the queue, written once over any ``JobStore``: what a change to one job does to the others.
///
/// It lives on the store's thread. A rule that refuses something throws before it has written anything.
final class Ledger {
    let store: any JobStore
    /// The same store, if other daemons use it too.
    let shared: (any SharedJobStore)?
    /// The time of the current batch.
    private(set) var now: QueueTime
    var effects = Effects()
    var cascades = Cascades()
    /// Changes whose consequences have not been drawn yet. A list, since a chain of dependents can be very long.
    private var unsettled: [(old: QueuedJob, new: QueuedJob?)] = []

    /// A delivered or cancelled job keeps a body up to this size, for inspection.
    private static let keptBodyLimit = 4 << 10

    init(store: any JobStore) {
        self.store = store
        shared = store as? any SharedJobStore
        now = store.traits.clock.now
    }

    func beginBatch() {
        now = store.traits.clock.now
        effects = Effects()
        unsettled = []
        cascades = Cascades()
    }

    func find(_ id: JobID) throws -> QueuedJob? {
        try store.jobs(.sequence(id.sequence), limit: 1).first { $0.id == id }
    }

    func job(_ id: JobID) throws -> QueuedJob { try find(id).orThrow(QueueError.noSuchJob(id.description)) }

    /// Stores a change to a job, or removes it if `new` is nil, and then all that follows from that.
    func save(_ old: QueuedJob, as new: QueuedJob?) throws {
        try write(old, as: new)
        try settle()
    }

    /// Draws the consequences of the changes so far.
    func settle() throws {
        while let (old, new) = unsettled.popLast() {
            if let lane = old.options.lane, old.occupiesLane != (new?.occupiesLane ?? false) || old.isClaimed {
                try passTurn(in: lane)
            }
            if let tag = old.options.replace, old.isSuperseded, old.intent != nil, new?.intent == nil {
                try clearSuccessor(of: old, tag: tag)
            }
            if old.state != new?.state, old.state.hasEnded || new?.state.hasEnded != false {
                try updateDependents(of: old.id, now: new?.state)
            }
        }
        try storePostponedCascades()
    }

    /// Stores one change, and leaves its consequences to the `save` that is under way.
    private func write(_ old: QueuedJob, as new: QueuedJob?) throws {
        let new = try new.map(droppingBodyIfDone)
        try store.replace(old, with: new)
        try effects.record(old, becoming: new, in: store)
        unsettled.append((old, new))
    }

    private func droppingBodyIfDone(_ job: QueuedJob) throws -> QueuedJob {
        let isDone = job.state == .delivered || job.state == .cancelled
        guard isDone, job.body.size > Self.keptBodyLimit, job.body.place != .dropped else { return job }
        if job.body.place == .inline, var payload = try store.payload(.request, of: job.id) {
            payload.inlineBody = Data()
            try store.setPayload(payload, .request, of: job.id)
        }
        var job = job
        job.body.place = .dropped
        job.size -= job.body.size
        return job
    }

    /// Gives the lane's turn to its oldest job, unless a running one has it.
    func passTurn(in lane: String) throws {
        let front = try store.jobs(.lane(lane), limit: 2)
        guard let next = front.first(where: { $0.waits.contains(.lane) }) else { return }
        if let holder = front.first(where: { !$0.waits.contains(.lane) }) {
            guard !holder.isClaimed, next.id.sequence < holder.id.sequence else { return }
            try change(holder) { $0.waits.insert(.lane) }
        }
        try change(next) { $0.stopWaiting(for: .lane, at: now) }
    }

    /// Lets the job that replaced a running one go, now that the attempt is over.
    private func clearSuccessor(of job: QueuedJob, tag: String) throws {
        for successor in try store.jobs(.tag(tag, keyspace: job.scope.keyspace), limit: 2)
        where successor.waits.contains(.predecessor) || successor.isDamaged {
            try change(successor) { $0.stopWaiting(for: .predecessor, at: now) }
        }
    }

    /// Like `save`, for use while consequences are being drawn.
    func change(_ job: QueuedJob, _ edit: (inout QueuedJob) -> Void) throws {
        var changed = job
        edit(&changed)
        try write(job, as: changed)
    }
}

extension QueuedJob {
    /// Makes a failed job wait again, at its old place in its lane, with all its attempts before it.
    mutating func revive(at now: QueueTime) {
        if options.lane != nil, !occupiesLane { waits.insert(.lane) }
        (state, reason, note, endedAt) = (.waiting, nil, nil, nil)
        forgivenAttempts = attempts
        (due, clearedAt) = (max(notBefore, min(due, now)), now)
        if let expiresAt, expiresAt <= now { self.expiresAt = options.expire.map { now + $0 } }
    }
}
