import NetQueueSystem
import Synchronization

/// When a change is committed. This file holds that whole policy.
///
/// Whatever its timing, a change joins the next transaction that anyone starts. So everything that arrives during one
/// sync shares the next: a lone caller waits for one sync, and a crowd shares it.
enum CommitTiming: Equatable {
    /// As soon as the store's thread is free.
    case immediately
    /// Once the caller's executor has run the work that it already has. The new jobs that one turn of the event loop
    /// reads from many connections then share a commit. A ``largeGroup`` does not wait for that.
    case endOfTurn
    /// Once `size` outcomes of attempts are waiting, or none is still to come, or 10 ms have passed.
    case inCompletionBatch(size: Int)

    /// This many changes are worth a sync of their own. The store's thread then commits them while the event loop
    /// reads the next, where the two would otherwise take turns.
    static let largeGroup = 16

    /// Outcomes wait for each other only at a busy destination, where a commit costs far more than an outcome does.
    /// One in a lane never waits, since the lane's next job cannot start before it is committed.
    static func forOutcome(
        of job: QueuedJob, at queue: DestinationQueue, batchSize: Int, busyRate: Double, now: QueueTime
    ) -> CommitTiming {
        let isBusy =
            job.options.lane == nil && queue.sending > 1 && queue.history.deliveries.perSecond(at: now) >= busyRate
        return isBusy && batchSize > 1 ? .inCompletionBatch(size: batchSize) : .immediately
    }
}

/// Runs the ``JobStateMachine`` on the store's thread, and commits its changes in groups. Every read and write of a
/// store passes through here.
///
/// A group is one `JobStore.transaction`, which returns once it is synced. Only then are its ``CommitEffects``
/// published and its callers answered.
final class GroupCommitter: Sendable {
    private struct PendingChange: Sendable {
        /// Makes the change, and returns a closure that answers its caller after the commit.
        let apply: @Sendable (JobStateMachine) throws -> @Sendable () -> Void
        let fail: @Sendable (any Error) -> Void
    }

    let traits: StoreTraits
    private let storeThread: any WorkQueue
    private let callerExecutor: (any TaskExecutor)?
    private let onCommit: @Sendable (CommitEffects) -> Void
    /// Only the store's thread takes this lock, so it is never contended.
    private let machine: Mutex<JobStateMachine>
    private let pending = Mutex<(changes: [PendingChange], isScheduled: Bool)>(([], false))
    private let isEndOfTurnScheduled = Atomic(false)
    private let scheduledClaim = Mutex<(@Sendable () -> Void)?>(nil)
    private let failure = Mutex<String?>(nil)

    /// Call it on `storeThread`. `onCommit` is called there after each commit, and must not block.
    init(
        _ store: sending any JobStore, on storeThread: any WorkQueue, callerExecutor: (any TaskExecutor)?,
        onCommit: @escaping @Sendable (CommitEffects) -> Void
    ) {
        traits = store.traits
        machine = Mutex(JobStateMachine(store: store))
        self.storeThread = storeThread
        self.callerExecutor = callerExecutor
        self.onCommit = onCommit
    }

    /// Why the last write failed, unless one has succeeded since.
    var lastFailure: String? { failure.withLock { $0 } }

    // MARK: Reading

    /// Runs a query on the store's thread. It sees every committed change.
    func read<Value: Sendable>(_ query: @escaping @Sendable (JobStateMachine) throws -> Value) async throws -> Value {
        try await storeThread.run {
            try self.machine.withLock { machine in try self.recoveringFromDamage(machine) { try query(machine) } }
        }
    }

    /// Publishes what other daemons have changed, in order with this one's commits. `cost` is how long reading it took.
    func publishPeerChanges<Value: Sendable>(
        _ query: @escaping @Sendable (JobStateMachine) throws -> (CommitEffects, Value)
    ) async throws -> (value: Value, cost: Duration) {
        try await read { [self] machine in
            let start = ContinuousClock.now
            let (effects, value) = try query(machine)
            onCommit(effects)
            failure.withLock { $0 = nil }
            return (value, start.duration(to: .now))
        }
    }

    // MARK: Claiming

    /// Runs the dispatcher's `claim` on the store's thread. It goes ahead of any commit that has not begun, so that its
    /// jobs are being sent while that syncs.
    func scheduleClaim(_ claim: @escaping @Sendable () -> Void) {
        scheduledClaim.withLock { $0 = claim }
        storeThread.execute { self.runScheduledClaim() }
    }

    private func runScheduledClaim() { scheduledClaim.withLock { $0.take() }?() }

    /// Claims jobs for each request, or gives nil for one that the store failed. Call it on the store's thread.
    ///
    /// A shared store's pauses are read after the claims, so that no job starts once another daemon has paused it. If
    /// they cannot be read, the last that were known still apply.
    func claim(_ wanted: [(request: ClaimRequest, destination: Destination)]) -> ([Claim?], [PauseChange]) {
        machine.withLock { machine in
            let claims = wanted.map { request, _ -> Claim? in
                do {
                    return try recoveringFromDamage(machine) { try machine.store.claim(request) }
                } catch {
                    failure.withLock { $0 = "\(error)" }
                    return nil
                }
            }
            guard machine.shared != nil else { return (claims, []) }
            return (claims, (try? machine.peersPauses(for: wanted.map(\.destination))) ?? [])
        }
    }

    // MARK: Writing

    /// Queues a change for the next commit. `reply` runs on the store's thread once it is on disk, and must not block.
    ///
    /// The change runs again if its group is rolled back, so it must do nothing outside the store. If it throws, it
    /// fails alone and leaves nothing.
    func write<Value: Sendable>(
        _ timing: CommitTiming, _ change: @escaping @Sendable (JobStateMachine) throws -> Value,
        then reply: @escaping @Sendable (Result<Value, any Error>) -> Void
    ) {
        enqueue(change, then: reply)
        schedule(timing)
    }

    /// Makes a change, and returns once it is on disk.
    nonisolated(nonsending) func write<Value: Sendable>(
        _ timing: CommitTiming = .immediately, _ change: @escaping @Sendable (JobStateMachine) throws -> Value
    ) async throws -> Value {
        try await withUnsafeThrowingContinuation { continuation in
            write(timing, change) { continuation.resume(with: $0) }
        }
    }

    /// Commits the changes that are waiting. The dispatcher calls it when its ``CompletionBatch`` is due.
    func commitWaitingChanges() { schedule(.immediately) }

    private func enqueue<Value: Sendable>(
        _ change: @escaping @Sendable (JobStateMachine) throws -> Value,
        then reply: @escaping @Sendable (Result<Value, any Error>) -> Void
    ) {
        let entry = PendingChange { machine in
            let changesBefore = machine.store.changeCount
            do {
                let value = try change(machine)
                return { reply(.success(value)) }
            } catch  where error.isRefusal && machine.store.changeCount == changesBefore {
                // There is nothing to roll back, so the rest of the group can go on.
                return { reply(.failure(error)) }
            }
        } fail: {
            reply(.failure($0))
        }
        pending.withLock { $0.changes.append(entry) }
    }

    private func schedule(_ timing: CommitTiming) {
        switch timing {
        case .immediately:
            let isNeeded = pending.withLock { !$0.changes.isEmpty && !exchange(&$0.isScheduled, with: true) }
            if isNeeded { storeThread.execute { self.commitPending() } }
        case .endOfTurn where pending.withLock({ $0.changes.count >= CommitTiming.largeGroup }):
            schedule(.immediately)
        case .endOfTurn:
            guard !isEndOfTurnScheduled.exchange(true, ordering: .sequentiallyConsistent) else { return }
            Task.start(on: callerExecutor) { [self] in
                isEndOfTurnScheduled.store(false, ordering: .sequentiallyConsistent)
                schedule(.immediately)
            }
        case .inCompletionBatch:
            // `commitWaitingChanges` starts this commit.
            break
        }
    }

    // MARK: On the store's thread

    /// Commits the waiting changes as one group. If one of them throws, that is rolled back and split: the changes
    /// before it are committed, then it is tried alone, and then the rest go on. So no change runs more than 3 times.
    private func commitPending() {
        runScheduledClaim()
        var rest = pending.withLock { exchange(&$0, with: ([], false)).changes }[...]
        machine.withLock { machine in
            while let culprit = commitTogether(rest, to: machine) {
                let before = rest[..<culprit]
                if commitTogether(before, to: machine) != nil { commitSingly(before, to: machine) }
                commitSingly(rest[culprit...culprit], to: machine)
                rest = rest[(culprit + 1)...]
            }
        }
    }

    /// Answers every change of the group, unless one of them throws. Then it answers none, and returns that one's index.
    private func commitTogether(_ group: ArraySlice<PendingChange>, to machine: JobStateMachine) -> Int? {
        guard !group.isEmpty else { return nil }
        var culprit: Int?
        do {
            try commit(group, to: machine) { culprit = $0 }
        } catch let error as StoreUnavailable {
            // The commit may have happened, so it is not run again.
            failure.withLock { $0 = "\(error)" }
            for change in group { change.fail(error) }
        } catch {
            if error.meansDiskFull { onCommit(CommitEffects(needsSweep: true)) }
            if let culprit { return culprit }
            // The commit itself failed, perhaps for its size.
            commitSingly(group, to: machine)
        }
        return nil
    }

    private func commitSingly(_ group: ArraySlice<PendingChange>, to machine: JobStateMachine) {
        for change in group {
            do {
                try recoveringFromDamage(machine) { try commit([change], to: machine) }
            } catch {
                if !error.isRefusal { failure.withLock { $0 = "\(error)" } }
                change.fail(error.meansDiskFull ? QueueError.diskFull : error)
            }
        }
    }

    /// `running` is told the index of each change before it runs, and nil once all have.
    private func commit(
        _ group: ArraySlice<PendingChange>, to machine: JobStateMachine, running: (Int?) -> Void = { _ in }
    ) throws {
        var replies: [@Sendable () -> Void] = []
        // The sync happens as this transaction ends.
        try machine.store.transaction {
            machine.beginTransaction()
            replies = try group.indices.map { index in
                running(index)
                return try group[index].apply(machine)
            }
            running(nil)
        }
        let effects = machine.effects
        if !effects.changes.isEmpty { failure.withLock { $0 = nil } }
        if !effects.unusedBodies.isEmpty { traits.spool.remove(effects.unusedBodies) }
        if !effects.isEmpty { onCommit(effects) }
        for reply in replies { reply() }
    }

    /// Runs `work`. If it fails on damage that the store can recover from, it runs once more on the recovered store.
    private func recoveringFromDamage<Value>(_ machine: JobStateMachine, _ work: () throws -> Value) throws -> Value {
        do {
            return try work()
        } catch {
            guard try machine.store.recover(from: error) else { throw error }
            onCommit(try machine.outstandingWork())
            return try work()
        }
    }
}

/// Counts the outcomes that wait to share a commit, and says when they have waited enough. It does no I/O.
///
/// Batches are numbered, because the next one fills while the store commits the last.
struct CompletionBatch {
    private static let longestWait = Duration.milliseconds(10)

    private var number = 0
    private var waiting = 0
    private var wantedSize = 0
    private var committing = 0
    /// When the open batch is due however small it is, or nil if it is empty.
    private(set) var deadline: QueueTime?

    var isCommitting: Bool { committing > 0 }

    /// Adds an outcome that asks for a batch of `size`, and returns the batch's number. The smallest size wins.
    mutating func add(wanting size: Int, at now: QueueTime) -> Int {
        wantedSize = waiting == 0 ? size : min(wantedSize, size)
        deadline = deadline ?? now + Self.longestWait
        waiting += 1
        return number
    }

    /// Removes an outcome that has been committed. Its batch may still be open, if another commit took it along.
    mutating func remove(from batch: Int) {
        if batch == number { waiting -= 1 } else { committing -= 1 }
        if waiting == 0 { deadline = nil }
    }

    /// Closes the open batch, and returns true, if it is full or overdue, or no more outcomes can come.
    mutating func closeIfDue(expectingMore: Bool, at now: QueueTime) -> Bool {
        guard let deadline, waiting >= wantedSize || !expectingMore || now >= deadline else { return false }
        number += 1
        committing += waiting
        waiting = 0
        self.deadline = nil
        return true
    }
}
