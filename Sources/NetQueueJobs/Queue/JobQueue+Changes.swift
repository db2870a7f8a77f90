import NetQueueCore

// What operators do to jobs. A change to many goes in small steps, so that intake never stalls.
extension JobQueue {
    /// Applies an action to one job, and returns the job as it is then, or nil if it is gone.
    @discardableResult
    package func perform(_ action: JobAction, on id: JobID) async throws -> QueuedJob? {
        let rescope = try rescope(for: action)
        let job = try await journal.write { ledger in
            _ = try ledger.perform(action, on: try ledger.job(id), rescope: rescope)
            return try ledger.find(id)
        }
        await nudge(after: action)
        return job
    }

    /// Applies an action to the jobs that match and whose state allows it, and returns how many it changed.
    /// Jobs that are accepted meanwhile are left alone. If none can be changed as asked, it throws the reason.
    package func perform(_ action: JobAction, matching filter: JobFilter) async throws -> Int {
        let (selection, rescope) = (try await selection(filter), try rescope(for: action))
        let spans = try await spans(of: selection, for: action)
        var (total, refusal) = (0, (any Error)?.none)
        for span in action.goesNewestFirst ? spans.reversed() : spans {
            let step = try await journal.write { try $0.perform(action, on: selection, in: span, rescope: rescope) }
            (total, refusal) = (total + step.changed, refusal ?? step.refusal)
        }
        if total == 0, let refusal { throw refusal }
        await nudge(after: action)
        return total
    }

    /// The stretches of sequence numbers that hold the matches, each small enough for one step.
    private func spans(of selection: JobSelection, for action: JobAction) async throws -> [ClosedRange<Int>] {
        let end = try await journal.read { try $0.store.nextSequence() }
        var (spans, position) = ([ClosedRange<Int>](), Optional(0))
        var sharedPath: String?
        while let after = position, after < end {
            let page = try await journal.read { try selection.page(in: $0.store, after: after) }
            let jobs = page.jobs.filter { $0.id.sequence < end }
            if let first = jobs.first, let last = jobs.last { spans.append(first.id.sequence...last.id.sequence) }
            position = page.last
            guard case .retry(let edit) = action, edit.path != nil else { continue }
            // What told the jobs apart could not be brought back.
            for job in jobs where !job.state.hasEnded || job.state == .failed {
                guard exchange(&sharedPath, with: job.path) ?? job.path != job.path else { continue }
                throw InputError(
                    "these jobs have different paths or queries, which that url would replace with one; "
                        + "give only an origin or an upstream's name, or name the jobs by their ids")
            }
        }
        return spans
    }

    private func rescope(for action: JobAction) throws -> Ledger.Rescope {
        let settings = settings
        let edit = if case .retry(let edit) = action { edit } else { JobEdit() }
        try edit.validate(settings: settings)
        return { old, options in
            let target = edit.target(from: old, settings: settings)
            if options.publicOnly, case .upstream = target.base {
                throw InputError("a public-only job cannot name an upstream")
            }
            let (scope, _) = try self.scope(
                of: target, options, settings: settings, requiresCredential: edit.credential != nil)
            return (scope, target.path)
        }
    }

    /// Whoever retries a job expects it to be tried now, also where the worker had given up for a while.
    private func nudge(after action: JobAction) async {
        // The job whose answer was taken for a portal's may be out of the way now. If not, it brings that up again.
        portals.removeAll()
        guard case .retry = action else { return }
        await worker.probeNow()
        await worker.loginChanged(nil)
    }
}

extension JobAction {
    /// Taking the front off a lane lets the next job go, which would be sent before its own step came.
    fileprivate var goesNewestFirst: Bool {
        switch self {
        case .cancel, .remove: true
        case .retry, .hold, .release: false
        }
    }
}

extension Ledger {
    /// One step of a change to many jobs. `refusal` is why a job that it was meant for stayed as it is.
    fileprivate func perform(
        _ action: JobAction, on selection: JobSelection, in span: ClosedRange<Int>, rescope: Rescope
    ) throws -> (changed: Int, refusal: (any Error)?) {
        var (ids, position) = ([JobID](), Optional(span.lowerBound - 1))
        while let after = position, after < span.upperBound {
            let page = try selection.page(in: store, after: after)
            ids += page.jobs.map(\.id).filter { span.contains($0.sequence) }
            position = page.last
        }
        var (changed, refusal) = (0, (any Error)?.none)
        for id in action.goesNewestFirst ? ids.reversed() : ids {
            // An earlier change in this step may have had consequences for this job.
            guard let job = try find(id) else { continue }
            do {
                if try perform(action, on: job, rescope: rescope) { changed += 1 }
            } catch let error as QueueError {
                if case .retry = action, job.state == .failed { refusal = refusal ?? error }
            } catch let error as InputError {
                refusal = refusal ?? error
            }
        }
        return (changed, refusal)
    }
}
