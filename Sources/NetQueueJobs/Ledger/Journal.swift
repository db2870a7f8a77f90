import NetQueueCore
import NetQueueSystem
import Synchronization

/// Runs the ledger on the store's own thread, with group commit.
///
/// There is no timer. Whatever arrives during one sync goes into the next transaction, so a lone caller waits for
/// one sync and a crowd shares it.
final class Journal: Sendable {
    private struct Member: Sendable {
        /// Makes the change, and returns what tells its caller once it is committed.
        let apply: @Sendable (Ledger) throws -> @Sendable () -> Void
        let fail: @Sendable (any Error) -> Void
    }

    let traits: StoreTraits
    private let executor: any WorkQueue
    /// Only ever locked on the executor's thread.
    private let ledger: Mutex<Ledger>
    private let waiting = Mutex<(members: [Member], isScheduled: Bool)>(([], false))
    private let isCommitPromised = Atomic(false)
    private let failure = Mutex<String?>(nil)
    private let onCommit: @Sendable (Effects) -> Void

    /// Opens a store on the executor's thread. `onCommit` is called there after each batch, and must return quickly.
    static func open(
        _ open: @escaping @Sendable () throws -> sending any JobStore, on executor: any WorkQueue,
        onCommit: @escaping @Sendable (Effects) -> Void
    ) async throws -> Journal {
        try await executor.run { Journal(store: try open(), executor: executor, onCommit: onCommit) }
    }

    private init(
        store: sending any JobStore, executor: any WorkQueue, onCommit: @escaping @Sendable (Effects) -> Void
    ) {
        traits = store.traits
        ledger = Mutex(Ledger(store: store))
        self.executor = executor
        self.onCommit = onCommit
    }

    /// Why the last write failed, unless one has succeeded since.
    var lastFailure: String? { failure.withLock { $0 } }

    /// Looks at what has been committed.
    func read<Value: Sendable>(_ query: @escaping @Sendable (Ledger) throws -> Value) async throws -> Value {
        try await executor.run { try self.ledger.withLock { ledger in try self.mending(ledger) { try query(ledger) } } }
    }

    /// Passes on what other daemons have done, in order with this one's own commits. Returns how long the look took.
    func catchUp(_ look: @escaping @Sendable (Ledger) throws -> Effects) async throws -> Duration {
        try await read { [self] ledger in
            let start = ContinuousClock.now
            onCommit(try look(ledger))
            failure.withLock { $0 = nil }
            return start.duration(to: .now)
        }
    }

    /// Claims jobs for each request, or gives nil for one that the store failed. `reply` runs on the store's thread.
    ///
    /// A shared store's restraints are read afterwards, so that no job starts after another daemon has paused it.
    func claim(_ requests: [ClaimRequest], then reply: @escaping @Sendable ([Claim?], Restraints?) -> Void) {
        executor.execute {
            let claims = self.ledger.withLock { ledger in
                requests.map { request -> Claim? in
                    do {
                        return try self.mending(ledger) { try ledger.store.claim(request) }
                    } catch {
                        self.failure.withLock { $0 = "\(error)" }
                        return nil
                    }
                }
            }
            // If they cannot be read, the last that were known still apply.
            reply(claims, self.ledger.withLock { $0.shared.flatMap { try? Restraints(in: $0) } })
        }
    }

    /// Makes a change, and returns once it is on disk. It may be run a second time if its batch is rolled back.
    func write<Value: Sendable>(_ change: @escaping @Sendable (Ledger) throws -> Value) async throws -> Value {
        try await withUnsafeThrowingContinuation { continuation in
            add(change) { continuation.resume(with: $0) }
            commit()
        }
    }

    /// Like ``write(_:)``, but the change waits for the next commit, which the caller must see to.
    /// `reply` runs on the store's thread, and must return quickly.
    func add<Value: Sendable>(
        _ change: @escaping @Sendable (Ledger) throws -> Value,
        then reply: @escaping @Sendable (Result<Value, any Error>) -> Void
    ) {
        let member = Member { ledger in
            do {
                let value = try change(ledger)
                return { reply(.success(value)) }
            } catch  where error is QueueError || error is InputError {
                // A refusal has written nothing, so the rest of the batch can go on.
                return { reply(.failure(error)) }
            }
        } fail: {
            reply(.failure($0))
        }
        waiting.withLock { $0.members.append(member) }
    }

    /// Commits what is waiting.
    func commit() {
        let mustSchedule = waiting.withLock { !$0.members.isEmpty && !exchange(&$0.isScheduled, with: true) }
        if mustSchedule { executor.execute { self.commitWaiting() } }
    }

    /// Commits once `caller` has run the work that it already has, so that a burst of changes stays together.
    func commit(after caller: (any TaskExecutor)?) {
        guard !isCommitPromised.exchange(true, ordering: .sequentiallyConsistent) else { return }
        Task(executorPreference: caller) { [self] in
            isCommitPromised.store(false, ordering: .sequentiallyConsistent)
            commit()
        }
    }

    /// Runs `work`, and once more if it meets damage that the store can mend.
    private func mending<Value>(_ ledger: Ledger, _ work: () throws -> Value) throws -> Value {
        do {
            return try work()
        } catch {
            guard try ledger.store.recover(from: error) else { throw error }
            onCommit(try ledger.outstandingWork())
            return try work()
        }
    }

    private func commitWaiting() {
        let batch = waiting.withLock { exchange(&$0, with: ([], false)).members }
        ledger.withLock { ledger in
            do {
                try commit(batch, to: ledger)
            } catch let error as StoreUnavailable {
                failure.withLock { $0 = "\(error)" }
                for member in batch { member.fail(error) }
            } catch {
                if error.meansDiskFull { onCommit(Effects(needsSweep: true)) }
                // One bad member must fail alone.
                for member in batch {
                    do {
                        try mending(ledger) { try commit([member], to: ledger) }
                    } catch {
                        failure.withLock { $0 = "\(error)" }
                        member.fail(error.meansDiskFull ? QueueError.diskFull : error)
                    }
                }
            }
        }
    }

    private func commit(_ batch: [Member], to ledger: Ledger) throws {
        var replies: [@Sendable () -> Void] = []
        try ledger.store.transaction {
            ledger.beginBatch()
            replies = try batch.map { try $0.apply(ledger) }
        }
        let effects = ledger.effects
        if !effects.changes.isEmpty { failure.withLock { $0 = nil } }
        if !effects.unusedBodies.isEmpty { traits.spool.remove(effects.unusedBodies) }
        if !effects.isEmpty { onCommit(effects) }
        for reply in replies { reply() }
    }
}
