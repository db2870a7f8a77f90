import NetQueueCore

// What operators do to jobs. A change to many is made in small transactions, so that new jobs are not held up.
extension JobQueue {
    /// Applies an action to one job, and returns the job as it is then, or nil if it is gone.
    @discardableResult
    package func perform(_ action: JobAction, on id: JobID) async throws -> QueuedJob? {
        let repartition = try repartition(for: action)
        let job = try await committer.write { machine in
            _ = try machine.perform(action, on: try machine.job(id), repartition: repartition)
            return try machine.find(id)
        }
        await wakeDispatcher(after: action)
        return job
    }

    /// Applies an action to the jobs that match and whose state allows it, and returns how many it changed.
    /// Jobs that are accepted meanwhile are left alone. If none can be changed as asked, it throws the reason.
    package func perform(_ action: JobAction, matching filter: JobFilter) async throws -> Int {
        let selection = try await selection(filter)
        let repartition = try repartition(for: action)
        let ranges = try await ranges(of: selection, for: action)
        var total = 0
        var refusal: (any Error)?
        var inBatches: [(id: JobID, leader: JobID)] = []
        for range in action.goesNewestFirst ? ranges.reversed() : ranges {
            let step = try await bulkSteps.withLock {
                try await committer.write { try $0.perform(action, on: selection, in: range, repartition: repartition) }
            }
            total += step.changed
            refusal = refusal ?? step.refusal
            inBatches += step.inBatches
        }
        if case .remove = action { total += try await removeWholeBatches(among: inBatches) }
        if total == 0, let refusal { throw refusal }
        await wakeDispatcher(after: action)
        return total
    }

    /// The ranges of sequence numbers that hold the matches, each small enough for one step.
    private func ranges(of selection: JobSelection, for action: JobAction) async throws -> [ClosedRange<Int>] {
        let end = try await committer.read { try $0.store.nextSequence() }
        var ranges: [ClosedRange<Int>] = []
        var position: Int? = 0
        var sharedPath: String?
        while let after = position, after < end {
            let page = try await readStep { try selection.page(in: $0.store, after: after) }
            let jobs = page.jobs.filter { $0.id.sequence < end }
            if let first = jobs.first, let last = jobs.last { ranges.append(first.id.sequence...last.id.sequence) }
            position = page.last
            guard case .retry(let edit) = action, edit.path != nil else { continue }
            // One new path for jobs with different paths would lose those for good.
            for job in jobs where !job.state.hasEnded || job.state == .failed {
                guard exchange(&sharedPath, with: job.path) ?? job.path != job.path else { continue }
                throw InputError(
                    "these jobs have different paths or queries, which that url would replace with one; "
                        + "give only an origin or an upstream's name, or name the jobs by their ids")
            }
        }
        return ranges
    }

    private func repartition(for action: JobAction) throws -> JobStateMachine.Repartition {
        let settings = settings
        let edit = if case .retry(let edit) = action { edit } else { JobEdit() }
        try edit.validate(settings: settings)
        return { old, options in
            let target = edit.target(from: old, settings: settings)
            if options.publicOnly, case .upstream = target.base {
                throw InputError("a public-only job cannot name an upstream")
            }
            let new = try self.resolve(target, options, settings: settings, requiresCredential: edit.credential != nil)
            return (new.partition, target.path)
        }
    }

    /// Whoever retries a job expects it to be tried now, also where the dispatcher had given up for a while.
    private func wakeDispatcher(after action: JobAction) async {
        // The action may have removed the job whose answer was taken for a portal's. If that job is still there, its
        // next attempt records the portal again.
        portals.removeAll()
        guard case .retry = action else { return }
        dispatcher.probeNow()
        dispatcher.loginChanged(nil)
    }
}

extension JobStateMachine {
    /// One step of a change to many jobs. `refusal` is why a job that it was meant for stayed as it is, and
    /// `inBatches` are the jobs that their batches kept from changing.
    fileprivate func perform(
        _ action: JobAction, on selection: JobSelection, in range: ClosedRange<Int>, repartition: Repartition
    ) throws -> (changed: Int, refusal: (any Error)?, inBatches: [(id: JobID, leader: JobID)]) {
        var ids: [JobID] = []
        var position: Int? = range.lowerBound - 1
        while let after = position, after < range.upperBound {
            let page = try selection.page(in: store, after: after)
            ids += page.jobs.map(\.id).filter { range.contains($0.sequence) }
            position = page.last
        }
        var changed = 0
        var refusal: (any Error)?
        var inBatches: [(id: JobID, leader: JobID)] = []
        for id in action.goesNewestFirst ? ids.reversed() : ids {
            // The job is read again, since an earlier change in this step may have changed it.
            guard let job = try find(id) else { continue }
            // Clearing out a queue must not leave the parts of its cancelled uploads at the server for ever.
            if job.isCleanup, !job.state.hasEnded, action.goesNewestFirst { continue }
            do {
                if try perform(action, on: job, repartition: repartition) { changed += 1 }
            } catch let error as QueueError {
                if case .retry = action, job.state == .failed { refusal = refusal ?? error }
                guard let leader = job.batchLeader else { continue }
                inBatches.append((id, leader))
                refusal = refusal ?? error
            } catch let error as InputError {
                refusal = refusal ?? error
            }
        }
        return (changed, refusal, inBatches)
    }
}
