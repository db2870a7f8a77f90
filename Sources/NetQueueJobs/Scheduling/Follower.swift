/// Keeps one daemon abreast of what the others do to a shared store, and takes over from those that are gone.
struct Follower: Sendable {
    /// How often abandoned jobs are looked for, and the timers that other daemons have set.
    private static let roundInterval = Duration.milliseconds(800)
    private static let batchSize = 256

    let journal: Journal
    let events: EventHub
    let housekeeper: Housekeeper

    /// Runs until the task is cancelled. For a store with one owner there is nothing to do.
    func run() async {
        guard let changes = journal.traits.othersChanges else { return }
        let clock = journal.traits.clock
        var nextRound = ContinuousClock.now
        for await _ in changes {
            var cost = Duration.zero
            do {
                if nextRound <= .now {
                    while try await journal.write({ try $0.settleAbandoned(limit: Self.batchSize) }) == Self.batchSize {
                    }
                    housekeeper.alarm.ring()
                    nextRound = .now + Self.roundInterval
                }
                cost = try await journal.catchUp { [events] ledger in
                    events.wake(try events.awaitedJobs.filter { try ledger.find($0)?.state.hasEnded != false })
                    return try ledger.sharedWork()
                }
            } catch {
                // The housekeeper meets the same fault, and reports it.
                housekeeper.alarm.ring()
            }
            // A look costs more the more destinations there are. It gets a twentieth of the store's time at most.
            try? await clock.source.sleep(for: min(max(cost * 20, .milliseconds(5)), Self.roundInterval))
        }
    }
}

extension Ledger {
    /// Everything that a worker needs to know, whoever changed it.
    fileprivate func sharedWork() throws -> Effects {
        let backlogs = try store.tallies().backlogs.filter { $0.value.unfinished.count > 0 }
        var effects = Effects(restraints: try Restraints(in: store))
        effects.liveScopes = Set(backlogs.keys)
        for (id, due) in try shared?.nextDue(in: Array(backlogs.keys)) ?? [:] {
            if let scope = backlogs[id]?.scope { effects.runnable[scope] = due }
        }
        return effects
    }

    /// Settles the jobs whose daemon has lost its lease, and returns how many.
    fileprivate func settleAbandoned(limit: Int) throws -> Int {
        let abandoned = try shared?.releaseAbandoned(limit: limit) ?? []
        for claimed in abandoned {
            // An earlier one may have had consequences for this one.
            var old = try job(claimed.id)
            old.isClaimed = true
            try settleInterrupted(old)
        }
        return abandoned.count
    }
}
