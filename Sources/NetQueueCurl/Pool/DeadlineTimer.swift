import Glibc
import NetQueueSystem

/// A timer that is only ever moved earlier, so that the deadlines of quick requests cost no system calls.
///
/// It may fire when nothing is due any more. The handler then sets the next deadline, if there is one.
final class DeadlineTimer {
    var onFire: (() -> Void)?

    private var timer: LoopTimer?
    private var due = MonotonicTime.never

    init(on loop: EventLoop) throws {
        timer = try LoopTimer(on: loop) { [weak self] in
            self?.due = .never
            self?.onFire?()
        }
    }

    func fire(by deadline: MonotonicTime) {
        guard deadline < due else { return }
        due = deadline
        timer?.set(after: .milliseconds(deadline - .now))
    }
}

/// Milliseconds on `CLOCK_MONOTONIC`, the clock that libcurl uses. It stops while the machine is suspended.
typealias MonotonicTime = Int

extension MonotonicTime {
    static let never = MonotonicTime.max

    static var now: MonotonicTime {
        var time = timespec()
        clock_gettime(CLOCK_MONOTONIC, &time)
        return time.tv_sec * 1000 + time.tv_nsec / 1_000_000
    }
}
