/// On a store that several daemons share, tells this daemon's dispatcher and waiting callers what the others have
/// changed, and frees the jobs of daemons whose leases have run out.
struct PeerWatcher: Sendable {
    /// How often to look for abandoned jobs, and for expiry times that other daemons have stored.
    private static let pollInterval = Duration.milliseconds(800)

    let committer: GroupCommitter
    let events: EventHub
    let sweeper: Sweeper

    /// Runs until the task is cancelled. For a store with one owner there is nothing to do.
    func run() async {
        guard let changes = committer.traits.peerChanges else { return }
        let clock = committer.traits.clock
        var nextPoll = ContinuousClock.now
        for await _ in changes {
            var cost = Duration.zero
            do {
                if nextPoll <= .now {
                    while try await committer.write(.immediately, { try $0.finishAbandoned() }) {}
                    sweeper.timer.fire()
                    nextPoll = .now + Self.pollInterval
                }
                cost = try await publishChanges()
            } catch {
                // The sweeper meets the same fault, and reports it.
                sweeper.timer.fire()
            }
            // The query costs more the more partitions there are. This pause keeps it to 5% of the store's time.
            try? await clock.source.sleep(for: min(max(cost * 20, .milliseconds(5)), Self.pollInterval))
        }
    }

    /// Tells the dispatcher the pauses, and when each partition next has a job to claim, whichever daemon changed them.
    /// It asks about a bounded number of partitions at a time. Returns how long the store took.
    private func publishChanges() async throws -> Duration {
        var (partitions, cost) = try await committer.publishPeerChanges { [events] machine in
            events.wake(try events.awaitedJobs.filter { try machine.find($0)?.state.hasEnded != false })
            let live = try machine.store.jobCounts().backlogs.values.filter { $0.unfinished.count > 0 }.map(\.partition)
            let pauses = try machine.peersPauses(for: nil)
            return (CommitEffects(livePartitions: Set(live.map(\.id)), pauseChanges: pauses), live[...])
        }
        while !partitions.isEmpty {
            let slice = partitions.prefix(Scheduler.stepsPerCall)
            partitions = partitions.dropFirst(slice.count)
            cost += try await committer.publishPeerChanges { machine in
                let due = try machine.shared?.nextDue(in: slice.map(\.id)) ?? [:]
                var effects = CommitEffects()
                for partition in slice { effects.runnable[partition] = due[partition.id] }
                return (effects, ())
            }.cost
        }
        return cost
    }
}

extension JobStateMachine {
    /// Ends the attempts whose daemon has lost its lease, and returns whether there may be more.
    fileprivate func finishAbandoned() throws -> Bool {
        let abandoned = try shared?.releaseAbandoned(limit: JobQueue.bulkSize) ?? []
        for claimed in abandoned {
            // The job is read again, since ending an earlier one may have changed it.
            var old = try job(claimed.id)
            old.isClaimed = true
            try finishInterrupted(old)
        }
        return abandoned.count == JobQueue.bulkSize
    }
}
