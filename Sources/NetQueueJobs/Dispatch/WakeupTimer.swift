import NetQueueSystem
import Synchronization

/// A timer that one task waits on, and that any thread can make fire earlier. While no time is set it costs nothing.
package final class WakeupTimer: Sendable {
    private struct State {
        var time = QueueTime.distantFuture
        var sleep: Task<Void, any Error>?
    }

    private let clock: QueueClock
    private let executor: (any TaskExecutor)?
    private let state = Mutex(State())

    package init(_ clock: QueueClock, executor: (any TaskExecutor)? = nil) {
        self.clock = clock
        self.executor = executor
    }

    /// Makes the current or next ``wait()`` return by `time`.
    package func fire(by time: QueueTime = .distantPast) {
        let sleep = state.withLock { state -> Task<Void, any Error>? in
            guard time < state.time else { return nil }
            state.time = time
            return state.sleep
        }
        sleep?.cancel()
    }

    /// Returns at the earliest time that was asked for, and clears it. Throws if the task is cancelled.
    package func wait() async throws {
        while true {
            try Task.checkCancellation()
            let sleep = state.withLock { [clock] state -> Task<Void, any Error>? in
                guard state.time > clock.now else {
                    state = State()
                    return nil
                }
                state.sleep = Task(executorPreference: executor) { [time = state.time] in
                    guard time == .distantFuture else { return try await clock.sleep(until: time) }
                    // A stream that never yields waits for cancellation without a timer.
                    let (never, keptOpen) = AsyncStream<Never>.makeStream()
                    for await _ in never {}
                    keptOpen.finish()
                }
                return state.sleep
            }
            guard let sleep else { return }
            _ = await withTaskCancellationHandler {
                await sleep.result
            } onCancel: {
                sleep.cancel()
            }
        }
    }
}
