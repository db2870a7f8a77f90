import NetQueueCore
import NetQueueSystem
import Synchronization

/// Coalesces concurrent misses (RFC 9111, section 4). The first ``CacheRead`` of a key, the leader, fetches. The
/// others, its followers, wait for the outcome and then look in the cache again.
final class SingleFlight: Sendable {
    enum Outcome {
        /// The fetch is over, and its response is stored if followers can use it.
        case completed
        case outOfReach(RequestError)
        /// The leader was cancelled or failed for a reason of its own, so a follower should lead.
        case abandoned
    }

    enum Role {
        case leader(Flight)
        case follower(SharedFuture<Outcome>)
        /// The last response could not be shared, so waiting for the next would only add delay.
        case uncoalesced
    }

    /// The leader's handle for reporting the outcome. Releasing it without one reports `.abandoned`.
    final class Flight: Sendable {
        private let owner: SingleFlight
        private let key: CacheKey
        private let outcome: SharedFuture<Outcome>

        fileprivate init(owner: SingleFlight, key: CacheKey, outcome: SharedFuture<Outcome>) {
            self.owner = owner
            self.key = key
            self.outcome = outcome
        }

        deinit { end(.abandoned) }

        func end(_ result: Outcome) {
            owner.state.withLock { if $0.inFlight[key] === outcome { $0.inFlight[key] = nil } }
            outcome.resolve(result)
        }
    }

    private static let maxUnshareableKeys = 4096

    private let state = Mutex(
        (inFlight: [CacheKey: SharedFuture<Outcome>](), unshareable: LRUDictionary<CacheKey, Void>()))

    func join(_ key: CacheKey) -> Role {
        state.withLock { state in
            if state.unshareable.use(key) != nil { return .uncoalesced }
            if let outcome = state.inFlight[key] { return .follower(outcome) }
            let outcome = SharedFuture<Outcome>()
            state.inFlight[key] = outcome
            return .leader(Flight(owner: self, key: key, outcome: outcome))
        }
    }

    /// Records whether the latest response under `key` could serve other requests too.
    func record(isShareable: Bool, _ key: CacheKey) {
        state.withLock { state in
            if isShareable { state.unshareable.remove(key) } else { state.unshareable.set((), cost: 1, for: key) }
            if state.unshareable.count > Self.maxUnshareableKeys, let oldest = state.unshareable.oldest {
                state.unshareable.remove(oldest)
            }
        }
    }
}

/// A value that is set once. Any number of tasks can wait for it, each with its own deadline.
package final class SharedFuture<Value: Sendable>: Sendable {
    private struct State {
        var value: Value?
        var lastWaiter = 0
        var waiters: [Int: AsyncStream<Value>.Continuation] = [:]
    }

    private let state = Mutex(State())

    package init() {}

    /// Only the first value counts.
    package func resolve(_ value: Value) {
        let waiters = state.withLock { state in
            guard state.value == nil else { return [AsyncStream<Value>.Continuation]() }
            state.value = value
            return Array(state.waiters.values)
        }
        for waiter in waiters { waiter.yield(value) }
    }

    /// The value, or nil if `deadline` comes first.
    package func value(by deadline: Duration, on time: any TimeSource) async throws(CancellationError) -> Value? {
        let (stream, waiter) = AsyncStream<Value>.makeStream()
        let id = state.withLock { state in
            if let value = state.value { waiter.yield(value) }
            state.lastWaiter += 1
            state.waiters[state.lastWaiter] = waiter
            return state.lastWaiter
        }
        let timer = Task {
            try await time.sleep(until: deadline)
            waiter.finish()
        }
        defer {
            timer.cancel()
            state.withLock { $0.waiters[id] = nil }
        }
        for await value in stream { return value }
        if Task.isCancelled { throw CancellationError() }
        return nil
    }
}
