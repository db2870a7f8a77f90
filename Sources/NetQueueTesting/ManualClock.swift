import FoundationEssentials
import NetQueueCore
import Synchronization

/// A `TimeSource` for tests, whose time moves only when the test advances it.
public final class ManualClock: TimeSource {
    private struct State {
        var now: Date
        var uptime = Duration.seconds(100)
        var boot = 1
        var lastWaiterID = 0
        var waiters: [Int: (deadline: Duration, continuation: CheckedContinuation<Void, any Error>)] = [:]
    }

    private let state: Mutex<State>

    /// Makes a clock that stands at `now`.
    public init(now: Date = Date(timeIntervalSince1970: 1_800_000_000)) { state = Mutex(State(now: now)) }

    /// The wall clock.
    public var now: Date { state.withLock { $0.now } }
    /// The time since the simulated boot.
    public var uptime: Duration { state.withLock { $0.uptime } }
    /// The id of the simulated boot.
    public var bootID: String { state.withLock { "boot-\($0.boot)" } }

    /// How long it is until the first sleeping task wakes, or nil if none sleeps.
    public var nextWake: Duration? {
        state.withLock { state in state.waiters.values.map { $0.deadline - state.uptime }.min() }
    }

    /// Lets time pass, and wakes the tasks whose sleep is over.
    public func advance(by duration: Duration) {
        let woken = state.withLock { state in
            state.now += duration.seconds
            state.uptime += duration
            let due = state.waiters.filter { $0.value.deadline <= state.uptime }
            for id in due.keys { state.waiters[id] = nil }
            return due.values.sorted { $0.deadline < $1.deadline }
        }
        for waiter in woken { waiter.continuation.resume() }
    }

    /// Steps the wall clock alone, as NTP or an operator does.
    public func setWallClock(to date: Date) { state.withLock { $0.now = date } }

    package func reboot(after downtime: Duration) {
        state.withLock { state in
            state.now += downtime.seconds
            state.uptime = .seconds(5)
            state.boot += 1
        }
    }

    /// Returns once ``advance(by:)`` has reached `deadline`.
    public func sleep(until deadline: Duration) async throws {
        let id = state.withLock { state in
            state.lastWaiterID += 1
            return state.lastWaiterID
        }
        try await withTaskCancellationHandler {
            try await withCheckedThrowingContinuation { (continuation: CheckedContinuation<Void, any Error>) in
                let result: Result<Void, any Error>? = state.withLock { state in
                    if Task.isCancelled { return .failure(CancellationError()) }
                    if deadline <= state.uptime { return .success(()) }
                    state.waiters[id] = (deadline, continuation)
                    return nil
                }
                if let result { continuation.resume(with: result) }
            }
        } onCancel: {
            state.withLock { $0.waiters.removeValue(forKey: id) }?.continuation.resume(throwing: CancellationError())
        }
    }
}
