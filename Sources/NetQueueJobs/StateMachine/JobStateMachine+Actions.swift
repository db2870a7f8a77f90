import NetQueueCore

/// What an operator can do to a job.
package enum JobAction: Sendable {
    /// Sends a failed job again, or a waiting one now, perhaps with changes.
    case retry(JobEdit = JobEdit())
    case cancel, hold, release, remove

    /// Ending a lane's head frees the next job, which could be sent before a later transaction reached it.
    var goesNewestFirst: Bool {
        switch self {
        case .cancel, .remove: true
        case .retry, .hold, .release: false
        }
    }

    var pastTense: String {
        switch self {
        case .retry: "retried"
        case .cancel: "cancelled"
        case .hold: "held"
        case .release: "released"
        case .remove: "removed"
        }
    }
}

extension JobStateMachine {
    /// Works out where a retry sends a job that has this target, and as whom.
    typealias Repartition = @Sendable (JobTarget, JobOptions) throws -> (partition: Partition, path: String)

    /// Applies an action, and returns whether that changed anything. Throws if the job's state forbids it.
    func perform(_ action: JobAction, on found: QueuedJob, repartition: Repartition) throws -> Bool {
        if case .retry(let edit) = action, edit.isEmpty, found.isInBatch { return try retryBatch(of: found) }
        let old = if case .release = action { found } else { try leavingBatch(found) }
        var job = old
        switch (action, old.isInBatch ? .running : old.visibleState) {
        case (.retry(let edit), .failed), (.retry(let edit), .waiting), (.retry(let edit), .held):
            try retry(old, edit, repartition: repartition)
            return true
        case (.retry(let edit), .running) where edit.isEmpty:
            break
        case (.cancel, .waiting), (.cancel, .held), (.cancel, .failed):
            job.end(as: .cancelled, .operator, at: now)
        case (.cancel, .running):
            job.pendingAction = .cancel
        case (.hold, .waiting):
            job.state = .held
        case (.hold, .running):
            job.pendingAction = job.pendingAction ?? .hold
        case (.release, .held):
            job.release()
        case (.release, .running):
            if job.pendingAction == .hold { job.pendingAction = nil }
        case (.cancel, .cancelled), (.hold, .held), (.release, .waiting):
            break
        case (.remove, let state) where state != .running || (old.openBatch?.members.count == 1 && !old.isClaimed):
            try save(old, as: nil)
            return true
        case (.remove, _) where old.isInBatch:
            throw QueueError.conflict(
                "job \(old.id) is in a batch that the server may have seen; wait for its outcome, "
                    + "or pause and remove all of its jobs with one filter")
        case _ where old.isInBatch:
            throw QueueError.conflict(
                "job \(old.id) is in a batch that the server may have seen, so it cannot be \(action.pastTense) until that has an outcome"
            )
        case (_, let state):
            let hint = state == .running ? "; hold or cancel it first" : ""
            throw QueueError.conflict("job \(old.id) is \(state), so it cannot be \(action.pastTense)\(hint)")
        }
        guard job != old else { return false }
        try save(old, as: job)
        return true
    }

    /// Ends the backoff of one page of jobs. Returns how many, and the cursor of the next page if there may be one.
    func flush(_ selection: JobSelection, after sequence: Int, limit: Int) throws -> (count: Int, last: Int?) {
        let page = try store.jobs(.marked(.backingOff, after: sequence), limit: limit)
        let backingOff = page.filter {
            (($0.due > max(now, $0.notBefore) && !$0.isClaimed) || $0.batch?.fillsUntil ?? now > now)
                && selection.matches($0)
        }
        for job in backingOff { try save(job) { $0.flush(at: now) } }
        return (backingOff.count, page.count == limit ? page.last?.id.sequence : nil)
    }

    private func retry(_ old: QueuedJob, _ edit: JobEdit, repartition: Repartition) throws {
        func refusal(_ why: String) -> QueueError { .conflict("job \(old.id) cannot be retried: \(why)") }
        guard !old.isDamaged, old.body.place != .dropped else { throw refusal("its request is lost") }
        guard !old.isSuperseded else { throw refusal("a newer job has replaced it") }
        if old.waits.contains(.parent), let id = try awaitedParents(of: old.options).first(where: \.hasFailed)?.id {
            throw refusal("it follows job \(id), which was not delivered; retry that one, and this one goes with it")
        }

        var job = old
        job.stopFilling()
        if !edit.isEmpty { job.forgetBatch() }
        job.options.credential = edit.credential ?? job.options.credential
        (job.partition, job.path) = try repartition(old.target, job.options)
        applyMetering(to: &job)
        if edit.renewsKey { job.renewKey(to: NewJob.makeKey(at: clock.source.now), at: now) }
        if job.partition.keyspace != old.partition.keyspace || job.key != old.key,
            let other = try self.job(withKey: job.key, in: job.partition)
        {
            throw refusal("job \(other.id) already has its key there")
        }
        if job.partition.keyspace != old.partition.keyspace {
            if let tag = job.options.replace,
                let other = try store.jobs(.tag(tag, keyspace: job.partition.keyspace), limit: 1).first
            {
                throw refusal("job \(other.id) already has its replace tag there")
            }
            guard !job.waits.contains(.predecessor) else { throw refusal("the job that it replaces is still running") }
        }
        if !edit.headers.isEmpty || !edit.removedHeaders.isEmpty {
            guard let payload = try store.payload(.request, of: job.id), var headers = try? payload.headers() else {
                throw refusal("its headers are damaged")
            }
            let names = edit.headers.map(\.name) + edit.removedHeaders
            headers.removeAll { names.contains($0.name) }
            for header in edit.headers { headers.append(header) }
            try NewJob.checkSize(of: headers)
            try store.setPayload(Payload(headers: headers, inlineBody: payload.inlineBody), .request, of: job.id)
        }

        if job.state == .failed { job.revive(at: now) } else { job.due = max(job.notBefore, min(job.due, now)) }
        if job.partition.base != old.partition.base, job.attempts > 0 {
            // The backoff and any `Retry-After` were the old server's.
            job.due = now
            job.notBefore = now
        }
        try save(old, as: job)
    }
}

/// Changes that a retry makes to a job.
package struct JobEdit: Sendable {
    package var base: JobTarget.Base?
    package var path: String?
    /// Each replaces the headers of its name.
    package var headers: [Header] = []
    package var removedHeaders: [Header.Name] = []
    package var credential: String?
    /// Whether each job gets a fresh idempotency key, so that the server takes it for a new request.
    package var renewsKey = false

    package init() {}

    var isEmpty: Bool {
        base == nil && path == nil && headers.isEmpty && removedHeaders.isEmpty && credential == nil && !renewsKey
    }

    /// Where a job goes after the edit. Without a new path, the server that it moves to sees the path that the old
    /// one would have seen; from one upstream to another, the part under the upstream's `url` is kept.
    func target(from old: JobTarget, settings: QueueSettings) -> JobTarget {
        var new = JobTarget(base: base ?? old.base, path: path ?? old.path)
        guard path == nil else { return new }
        switch (old.base, new.base) {
        case (.upstream(let name), .origin):
            new.path = settings.upstreams[name]?.url(for: old.path).target ?? old.path
        case (.origin, .upstream(let name)):
            let root = settings.upstreams[name]?.url(for: "/").target.utf8 ?? "/".utf8
            if old.path.utf8.starts(with: root) {
                new.path = String(decoding: old.path.utf8.dropFirst(root.count - 1), as: UTF8.self)
            }
        default:
            break
        }
        return new
    }

    func validate(settings: QueueSettings) throws {
        if case .upstream(let name) = base { _ = try settings.upstream(named: name) }
        if let path { try RawURL.validate(target: path) }
        guard path?.utf8.count ?? 0 <= Limits.target else {
            throw QueueError.tooLarge("the target is longer than the limit of \(Limits.target.asByteSize)")
        }
        for header in headers { try header.validate() }
        for name in headers.map(\.name) + removedHeaders
        where name.isSetByQueue || name.hasPrefix(JobOption.headerPrefix) || Header.Name.hopByHop.contains(name) {
            throw InputError("a retry cannot change the header \(name.rawValue.quoted)")
        }
    }
}
