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
                cost = try await committer.publishPeerChanges { [events] machine in
                    events.wake(try events.awaitedJobs.filter { try machine.find($0)?.state.hasEnded != false })
                    return try machine.sharedWork()
                }
            } catch {
                // The sweeper meets the same fault, and reports it.
                sweeper.timer.fire()
            }
            // The query costs more the more partitions there are. This pause keeps it to 5% of the store's time.
            try? await clock.source.sleep(for: min(max(cost * 20, .milliseconds(5)), Self.pollInterval))
        }
    }
}

extension JobStateMachine {
    /// The pauses, and when each partition next has a job to claim, whichever daemon changed them.
    fileprivate func sharedWork() throws -> CommitEffects {
        let backlogs = try store.jobCounts().backlogs.filter { $0.value.unfinished.count > 0 }
        var effects = CommitEffects(pauseState: try PauseState(in: store))
        effects.livePartitions = Set(backlogs.keys)
        for (id, due) in try shared?.nextDue(in: Array(backlogs.keys)) ?? [:] {
            if let partition = backlogs[id]?.partition { effects.runnable[partition] = due }
        }
        return effects
    }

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
