import NetQueueCore

// Sending delivered jobs again, after their server has lost them. Each job keeps its id, and so its place in its lane.

package struct ReplayOptions: Sendable {
    /// Whether each job gets a fresh idempotency key, for a server that still remembers the first.
    package var renewsKeys: Bool
    package var isDryRun: Bool

    package init(renewsKeys: Bool = false, isDryRun: Bool = false) {
        self.renewsKeys = renewsKeys
        self.isDryRun = isDryRun
    }
}

extension JobQueue {
    /// Replays the delivered jobs that match. The filter's times are those of delivery.
    package func replay(_ filter: JobFilter, _ options: ReplayOptions) async throws -> ReplayReport {
        guard filter.states.isEmpty || filter.states.contains(.delivered) else {
            throw InputError("only delivered jobs are replayed; for failed ones, use retry")
        }
        var selection = try await selection(filter).keeping([.delivered])
        selection.endClock = traits.clock
        return try await replay(options, named: []) { [selection] job in
            // A download and the clean-up after an upload gave the server nothing that it could lose.
            selection.matches(job) && !job.keepsDownload && job.sections.cleanup == nil
        }
    }

    /// Replays these jobs, in the order of their lanes. If one is not a delivered job, nothing is changed.
    package func replay(_ ids: [JobID], _ options: ReplayOptions) async throws -> ReplayReport {
        for id in ids {
            let state = try await job(id).visibleState
            guard state != .delivered else { continue }
            let hint = state == .failed ? "; use retry" : ""
            throw QueueError.conflict("job \(id) is \(state), so it cannot be replayed\(hint)")
        }
        let named = Set(ids)
        return try await replay(options, named: named) { named.contains($0.id) }
    }

    /// It runs to its end even if the caller leaves, so that no lane is left held.
    private func replay(
        _ options: ReplayOptions, named: Set<JobID>, isSelected: @escaping @Sendable (QueuedJob) -> Bool
    ) async throws -> ReplayReport {
        if options.isDryRun { return try await requeue(options, named: named, isSelected: isSelected) }
        return try await Task(executorPreference: executor) { [self] in
            try await replays.withLock {
                let report = try await requeue(options, named: named, isSelected: isSelected)
                try await forEachPage(in: [.held]) { page in
                    let ids = page.filter(\.isHeldForReplay).map(\.id)
                    if !ids.isEmpty { try await writeStep { for id in ids { try $0.releaseAfterReplay(id) } } }
                }
                dispatcher.probeNow()
                return report
            }
        }.value
    }

    /// Goes through the jobs a page at a time, oldest first: once to learn what is superseded, and once to requeue.
    private func requeue(_ options: ReplayOptions, named: Set<JobID>, isSelected: @escaping (QueuedJob) -> Bool)
        async throws -> ReplayReport
    {
        var plan = ReplayPlan(
            named: named, start: traits.clock.now, keepsBatches: !options.renewsKeys, isSelected: isSelected)
        try await forEachPage(in: []) { for job in $0 { plan.learn(from: job) } }

        try await forEachPage(in: [.delivered]) { page in
            let units = page.compactMap { plan.choose($0) }
            guard !options.isDryRun, !units.isEmpty else { return plan.record(units.map { ($0, nil) }) }
            let results = try await writeStep { machine in
                try units.map { ($0, try machine.requeue($0, renewingKeys: options.renewsKeys)) }
            }
            plan.record(results)
        }
        return plan.finish()
    }

    private func forEachPage(in states: Set<JobState>, _ body: ([QueuedJob]) async throws -> Void) async throws {
        var position: Int? = 0
        while let after = position {
            let page = try await readStep { try $0.store.page(after: after, states: states, limit: Self.bulkSize) }
            try await body(page.jobs)
            position = page.last
        }
    }

    private func writeStep<Value: Sendable>(_ change: @escaping @Sendable (JobStateMachine) throws -> Value)
        async throws -> Value
    {
        try await bulkSteps.withLock { try await committer.write(.immediately, change) }
    }
}
