import FoundationEssentials
import NetQueueCore

// Accepting a new job: duplicate keys, quotas, replacement, and its place behind its parent and in its lane.
extension JobStateMachine {
    func accept(_ new: NewJob, _ admission: Admission) throws -> Acceptance {
        let options = new.options
        let known = admission.hasOwnKey ? try job(withKey: options.key ?? "", in: admission.partition) : nil
        if let known, try isRepeat(new, admission, of: known) {
            return Acceptance(id: known.id, state: known.visibleState, isNew: false)
        }

        let parents = options.parents
        // An import may bring a job that has ended, and has outlived a parent.
        for parent in parents
        where try new.priorState?.state.hasEnded != true && options.requires(parent) && find(parent) == nil {
            let option = parent == options.after ? "after" : "needs"
            throw InputError("\(option): there is no job \(parent); it may have been removed or pruned")
        }
        let replaced =
            try options.replace.map { try store.jobs(.tag($0, keyspace: admission.partition.keyspace), limit: 2) } ?? []
        if new.priorState == nil, let parent = replaced.first(where: { parents.contains($0.id) }) {
            throw InputError("after: job \(parent.id) has the same replace tag, so this job would cancel it")
        }
        let freed = replaced.filter { !$0.awaitsOutcome && !$0.state.hasEnded }.reduce(0) { $0 + $1.size }
        let growth = new.storedSize(admission) - freed
        let quota = admission.quota
        let drops =
            quota.whenFull == .refuse
            ? DropPlan() : try planDrops(for: new, growth: growth, within: quota, sparing: parents + replaced.map(\.id))
        if !drops.dropsNewJob { try checkSpace(for: growth - drops.size, dropping: drops.jobs.count, within: quota) }
        if !drops.jobs.isEmpty { try drop(drops.jobs, within: quota) }

        var job = try makeJob(from: new, admission)
        if options.metered != nil || meteringSettings != nil { applyMetering(to: &job) }
        var payload = admission.payload
        if drops.dropsNewJob {
            effects.unusedBodies += job.spooledNames
            payload = markDropped(&job, within: quota)
        }
        if let known { try save(known, as: nil) }
        // An import also brings back jobs that had already ended, and those replace nothing.
        if !job.state.hasEnded {
            for older in replaced { try supersede(older.id) }
            if try replaced.contains(where: { try find($0.id)?.awaitsOutcome == true }) {
                job.waits.insert(.predecessor)
            }
        } else if !replaced.isEmpty {
            job.isSuperseded = true
        }
        // The parents are read after the replacement, since one fails if it followed the job that was replaced.
        if !parents.isEmpty, case let awaited = try awaitedParents(of: options), !awaited.isEmpty {
            job.waits.insert(.parent)
            if !job.state.hasEnded { job.follow(awaited, at: now) }
        }
        for parent in parents.dropFirst() { try list(job.id, asDependentOf: parent) }
        let laneHead = try options.lane.flatMap { try store.jobs(.lane($0), limit: 1).first }
        if laneHead != nil { job.waits.insert(.lane) }

        if let route = admission.packingRoute, !drops.dropsNewJob {
            try prepareForBatch(&job, on: route.wrappedValue, payload: admission.payload)
        }
        if let laneHead { try limitFill(ofHead: laneHead, for: job) }

        try store.replace(nil, with: job)
        try store.setPayload(payload, .request, of: job.id)
        if let answer = new.priorState?.portalAnswer {
            try store.setPayload(Payload(headers: answer.headers, inlineBody: Data()), .response, of: job.id)
        }
        try effects.record(nil, becoming: job, in: store)
        dropSearch.note(nil, becoming: job)
        return Acceptance(id: job.id, state: job.state, isNew: true)
    }

    /// Whether a request with a known key is that same job. If not, it takes the key over, as that job is done with.
    /// Throws if it can be neither.
    private func isRepeat(_ new: NewJob, _ admission: Admission, of known: QueuedJob) throws -> Bool {
        if new.priorState != nil { return true }
        // A caller that got an error tries again with the same key, and means the request to be sent again.
        if known.gaveErrorToCaller { return false }
        var isOtherCaller = false
        if let names = new.callerHeaders {
            let stored = try store.payload(.request, of: known.id)?.headers() ?? Headers()
            isOtherCaller = names.contains { stored.values(of: $0) != new.headers.values(of: $0) }
            // The caller needs an answer. If the stored one is not its own, or not whole, the server must give it.
            if known.state == .delivered, isOtherCaller || known.response?.isWhole != true { return false }
            if known.state.hasEnded, known.state != .delivered {
                throw QueueError.conflict("the key belongs to job \(known.id), which is \(known.state); use a new key")
            }
        }
        let differences = [
            ("method", known.method != new.method),
            ("target", !known.path.utf8.elementsEqual(new.target.path.utf8)),
            ("body", known.body.digest != admission.body.digest), ("login", isOtherCaller),
        ].filter(\.1).map(\.0)
        if differences.isEmpty { return true }
        let reason =
            known.isDamaged
            ? "is damaged; remove that job first" : "has a different \(differences.joined(separator: " and "))"
        throw QueueError.conflict("the key belongs to job \(known.id), which \(reason)")
    }

    private func checkSpace(for growth: Int, dropping: Int, within quota: Quota) throws {
        guard store.space() != .full else {
            // A store can be full without any write having failed, and then only this starts the pruning.
            effects.needsSweep = true
            throw QueueError.diskFull
        }
        let counts = try store.jobCounts()
        if quota.exceedsMaxSize(adding: growth, to: counts) { throw quota.maxSizeError }
        if quota.whenFull == .refuse, quota.exceedsMaxBacklog(adding: growth, to: counts) {
            throw quota.maxBacklogError
        }
        if let limit = jobLimit, counts.kept.count - dropping >= limit {
            throw QueueError.full(
                "the \(store.traits.backend) backend holds at most \(limit) jobs; sqlite has no such limit")
        }
    }

    private func makeJob(from new: NewJob, _ admission: Admission) throws -> QueuedJob {
        let options = new.options
        let date = clock.source.now
        let keepsOrder = options.lane != nil || options.replace != nil || options.hasParents
        let sequence = try (keepsOrder ? nil : shared?.unorderedSequence()) ?? store.nextSequence()
        var job = QueuedJob(
            id: JobID(sequence: sequence), partition: admission.partition, method: new.method, path: new.target.path,
            options: options, createdAt: new.priorState?.createdAt ?? date, body: admission.body,
            size: new.storedSize(admission), due: now + (options.delay ?? .zero))
        job.expiresAt = options.expire.map { now + $0 }
        if let start = options.at, start > date { job.waits.insert(.startTime) }
        guard let prior = new.priorState else { return job }
        job.attempts = prior.attempts
        job.attemptsBeforeRetry = min(prior.attemptsBeforeRetry, prior.attempts)
        if prior.attempts > 0, let last = prior.lastAttempt { job.history = [last] }
        job.mayHaveBeenSeen = prior.attempts > 0
        job.response = prior.portalAnswer.map {
            QueuedJob.Response(status: $0.status, body: .empty, isTruncated: false)
        }
        if let packing = prior.packing { job.restore(packing, onPackingRoute: admission.packingRoute != nil) }
        // A replaced job still goes with a batch that the server may have seen, if a lane keeps the newer job behind it.
        let goesWithBatch = job.batch?.repeated != nil && options.lane != nil
        job.isSuperseded = prior.isSuperseded && (prior.state.hasEnded || goesWithBatch)
        if prior.state == .held { job.state = .held }
        if prior.state.hasEnded { job.end(as: prior.state, prior.reason, note: prior.note, at: now) }
        return job
    }

    /// Cancels a job that a newer one replaces. A failed one stays a dead letter, but can no longer be retried.
    private func supersede(_ id: JobID) throws {
        try save(leavingBatch(job(id))) { job in
            job.isSuperseded = true
            if job.awaitsOutcome {
                job.pendingAction = job.pendingAction == .cancel ? .cancel : .replace
            } else if !job.state.hasEnded {
                job.end(as: .cancelled, .replaced, at: now)
            }
        }
    }
}
