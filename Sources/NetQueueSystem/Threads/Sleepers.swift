internal import CLinux
import Glibc
import Synchronization

/// Tasks that wait for a time, all on one timer of the event loop. Any thread may use it.
///
/// `Task.sleep` would start libdispatch, whose monitor wakes every second, and ends the process if it cannot open a
/// file. A daemon must outlive running out of descriptors, so this one is opened with the loop.
package final class Sleepers: Sendable {
    private struct State {
        var lastID = 0
        var sleepers: [Int: (deadline: Duration, continuation: UnsafeContinuation<Void, any Error>)] = [:]
        var ringsAt: Duration?
    }

    let descriptor: Int32
    private let state = Mutex(State())

    /// The time since boot, suspension included.
    package static var uptime: Duration {
        var time = timespec()
        clock_gettime(CLOCK_BOOTTIME, &time)
        return .seconds(time.tv_sec) + .nanoseconds(time.tv_nsec)
    }

    init() throws { descriptor = try LoopTimer.makeDescriptor() }

    /// Returns when ``uptime`` reaches `deadline`, and throws if the task is cancelled first.
    package func sleep(until deadline: Duration) async throws {
        let id = state.withLock { state in
            state.lastID += 1
            return state.lastID
        }
        try await withTaskCancellationHandler {
            try await withUnsafeThrowingContinuation { (continuation: UnsafeContinuation<Void, any Error>) in
                let isAsleep = state.withLock { state in
                    guard !Task.isCancelled else { return false }
                    state.sleepers[id] = (deadline, continuation)
                    if state.ringsAt.map({ deadline < $0 }) ?? true { set(&state, to: deadline) }
                    return true
                }
                if !isAsleep { continuation.resume(throwing: CancellationError()) }
            }
        } onCancel: {
            state.withLock { $0.sleepers.removeValue(forKey: id) }?.continuation.resume(throwing: CancellationError())
        }
    }

    /// Wakes those whose time has come. Setting the timer again also clears it.
    func ring() {
        let due = state.withLock { state in
            let now = Self.uptime
            let due = state.sleepers.filter { $0.value.deadline <= now }
            for id in due.keys { state.sleepers[id] = nil }
            set(&state, to: state.sleepers.values.lazy.map(\.deadline).min())
            return due
        }
        for sleeper in due.values { sleeper.continuation.resume() }
    }

    private func set(_ state: inout State, to deadline: Duration?) {
        state.ringsAt = deadline
        LoopTimer.set(descriptor, after: deadline.map { $0 - Self.uptime })
    }
}
