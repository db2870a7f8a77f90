import NetQueueCore
import NetQueueSystem
import Synchronization

/// A value that arrives once, and for which any number of tasks wait for a limited time.
final class Promise<Value: Sendable>: Sendable {
    private struct State {
        var value: Value?
        var lastWaiter = 0
        var waiters: [Int: AsyncStream<Value>.Continuation] = [:]
    }

    private let state = Mutex(State())

    /// Only the first value counts.
    func resolve(_ value: Value) {
        let waiters = state.withLock { state in
            guard state.value == nil else { return [AsyncStream<Value>.Continuation]() }
            state.value = value
            return Array(state.waiters.values)
        }
        for waiter in waiters { waiter.yield(value) }
    }

    /// The value, or nil if `deadline` comes first.
    func value(by deadline: Duration, on time: any TimeSource) async throws(CancellationError) -> Value? {
        let (stream, waiter) = AsyncStream<Value>.makeStream()
        let id = state.withLock { state in
            if let value = state.value { waiter.yield(value) }
            state.lastWaiter += 1
            state.waiters[state.lastWaiter] = waiter
            return state.lastWaiter
        }
        let timer = Task(executorPreference: EventLoop.background) {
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
