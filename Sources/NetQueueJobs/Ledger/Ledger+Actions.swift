import NetQueueCore

/// What an operator can do to a job.
package enum JobAction: Sendable {
    /// Sends a failed job again, or a waiting one now, perhaps with changes.
    case retry(JobEdit = JobEdit())
    case cancel, hold, release, remove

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

extension Ledger {
    /// Works out where a retry sends a job that has this target, and as whom.
    typealias Rescope = @Sendable (JobTarget, JobOptions) throws -> (scope: Scope, path: String)

    /// Applies an action, and returns whether that changed anything. Throws if the job's state forbids it.
    func perform(_ action: JobAction, on old: QueuedJob, rescope: Rescope) throws -> Bool {
        var job = old
        switch (action, old.visibleState) {
        case (.retry(let edit), .failed), (.retry(let edit), .waiting), (.retry(let edit), .held):
            try retry(old, edit, rescope: rescope)
            return true
        case (.retry(let edit), .running) where edit.isEmpty:
            break
        case (.cancel, .waiting), (.cancel, .held), (.cancel, .failed):
            job.end(as: .cancelled, .operator, at: now)
        case (.cancel, .running):
            job.intent = .cancel
        case (.hold, .waiting):
            job.state = .held
        case (.hold, .running):
            job.intent = job.intent ?? .hold
        case (.release, .held):
            job.state = .waiting
        case (.release, .running):
            if job.intent == .hold { job.intent = nil }
        case (.cancel, .cancelled), (.hold, .held), (.release, .waiting):
            break
        case (.remove, let state) where state != .running:
            try save(old, as: nil)
            return true
        case (_, let state):
            let hint = state == .running ? "; hold or cancel it first" : ""
            throw QueueError.conflict("job \(old.id) is \(state), so it cannot be \(action.pastTense)\(hint)")
        }
        guard job != old else { return false }
        try save(old, as: job)
        return true
    }

    /// Cuts the backoff of some jobs short. Returns how many, and where to go on.
    func flush(after sequence: Int, limit: Int) throws -> (count: Int, last: Int?) {
        let page = try store.jobs(.marked(.backingOff, after: sequence), limit: limit)
        let sleeping = page.filter { $0.due > max(now, $0.notBefore) && !$0.isClaimed }
        for old in sleeping {
            var job = old
            job.due = max(now, job.notBefore)
            try save(old, as: job)
        }
        return (sleeping.count, page.count == limit ? page.last?.id.sequence : nil)
    }

    private func retry(_ old: QueuedJob, _ edit: JobEdit, rescope: Rescope) throws {
        func refusal(_ why: String) -> QueueError { .conflict("job \(old.id) cannot be retried: \(why)") }
        guard !old.isDamaged, old.body.place != .dropped else { throw refusal("its request is lost") }
        guard !old.isSuperseded else { throw refusal("a newer job has replaced it") }
        if old.waits.contains(.parent), let id = old.options.after, try find(id)?.state.hasEnded != false {
            throw refusal("it follows job \(id), which was not delivered; retry that one, and this one goes with it")
        }

        var job = old
        job.options.credential = edit.credential ?? job.options.credential
        (job.scope, job.path) = try rescope(old.target, job.options)
        if edit.renewsKey {
            job.options.key = NewJob.makeKey(at: store.traits.clock.source.now)
            // No server has seen this key, so a 409 cannot mean that one is still working on it. Nor can it
            // have been sent just before an earlier crash, which is what `clearedAt` is compared with.
            job.mayHaveBeenSeen = false
            job.conflictSince = nil
            job.clearedAt = now
        }
        if job.scope.keyspace != old.scope.keyspace || job.key != old.key,
            let twin = try store.jobs(.key(job.key, keyspace: job.scope.keyspace), limit: 1).first
        {
            throw refusal("job \(twin.id) already has its key there")
        }
        if job.scope.keyspace != old.scope.keyspace {
            if let tag = job.options.replace,
                let rival = try store.jobs(.tag(tag, keyspace: job.scope.keyspace), limit: 1).first
            {
                throw refusal("job \(rival.id) already has its replace tag there")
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
        if job.scope.base != old.scope.base, job.attempts > 0 { (job.due, job.notBefore) = (now, now) }
        try save(old, as: job)
    }
}
