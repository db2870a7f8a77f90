internal import CLinux
import Glibc
import Synchronization

/// A one-shot timerfd whose handler runs on an ``EventLoop``. Create, set and release it only on that loop.
package final class LoopTimer {
    private let loop: EventLoop
    private let descriptor: Int32

    package init(on loop: EventLoop, handler: @escaping () -> Void) throws {
        self.loop = loop
        descriptor = try Self.makeDescriptor()
        try loop.watch(descriptor, for: .readable) { [descriptor] _ in
            var expirations: UInt64 = 0
            if read(descriptor, &expirations, MemoryLayout<UInt64>.size) > 0 { handler() }
        }
    }

    deinit {
        loop.unwatch(descriptor)
        close(descriptor)
    }

    /// Fires once after `delay`, replacing any earlier setting. Nil disarms the timer.
    package func set(after delay: Duration?) {
        loop.preconditionIsCurrent()
        Self.set(descriptor, after: delay)
    }

    fileprivate static func makeDescriptor() throws -> Int32 {
        try systemCall("create a timer") { timerfd_create(CLOCK_BOOTTIME, Int32(TFD_CLOEXEC | TFD_NONBLOCK)) }
    }

    fileprivate static func set(_ descriptor: Int32, after delay: Duration?) {
        var setting = itimerspec()
        if let (seconds, attoseconds) = delay.map({ max($0, .nanoseconds(1)).components }) {
            setting.it_value = timespec(tv_sec: Int(seconds), tv_nsec: Int(attoseconds / 1_000_000_000))
        }
        timerfd_settime(descriptor, 0, &setting, nil)
    }
}

/// Suspends tasks until their deadlines, on one timerfd of the event loop. `SystemTime` uses it, from any thread.
///
/// It replaces `Task.sleep`, which starts libdispatch. That wakes every second, and aborts the process if it cannot
/// open a file. The daemon must survive running out of descriptors, so this timer is opened with the loop.
package final class TimerQueue: Sendable {
    private struct State {
        var waiters: [Int: (deadline: Duration, continuation: UnsafeContinuation<Void, any Error>)] = [:]
        var armedFor: Duration?
    }

    let descriptor: Int32
    private let state = Mutex(State())
    private let lastID = Atomic(0)

    /// The time since boot, including time spent suspended.
    package static var uptime: Duration {
        var time = timespec()
        clock_gettime(CLOCK_BOOTTIME, &time)
        return .seconds(time.tv_sec) + .nanoseconds(time.tv_nsec)
    }

    init() throws { descriptor = try LoopTimer.makeDescriptor() }

    /// Returns when ``uptime`` reaches `deadline`, and throws if the task is cancelled first.
    package func sleep(until deadline: Duration) async throws {
        let id = lastID.add(1, ordering: .relaxed).newValue
        try await withTaskCancellationHandler {
            try await withUnsafeThrowingContinuation { (continuation: UnsafeContinuation<Void, any Error>) in
                let isWaiting = state.withLock { state in
                    guard !Task.isCancelled else { return false }
                    state.waiters[id] = (deadline, continuation)
                    if state.armedFor.map({ deadline < $0 }) ?? true { arm(&state, for: deadline) }
                    return true
                }
                if !isWaiting { continuation.resume(throwing: CancellationError()) }
            }
        } onCancel: {
            state.withLock { $0.waiters.removeValue(forKey: id) }?.continuation.resume(throwing: CancellationError())
        }
    }

    /// Resumes the tasks that are due. Arming the timerfd again also clears its readiness, so it is never read.
    func fire() {
        let due = state.withLock { state in
            let now = Self.uptime
            let due = state.waiters.filter { $0.value.deadline <= now }
            for id in due.keys { state.waiters[id] = nil }
            arm(&state, for: state.waiters.values.lazy.map(\.deadline).min())
            return due
        }
        for waiter in due.values { waiter.continuation.resume() }
    }

    private func arm(_ state: inout State, for deadline: Duration?) {
        state.armedFor = deadline
        LoopTimer.set(descriptor, after: deadline.map { $0 - Self.uptime })
    }
}
