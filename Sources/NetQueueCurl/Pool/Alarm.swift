import Glibc
import NetQueueSystem

/// A moment, in milliseconds on the clock that libcurl uses. It stands still while the machine is suspended.
typealias Tick = Int

extension Tick {
    static let never = Tick.max

    static var now: Tick {
        var time = timespec()
        clock_gettime(CLOCK_MONOTONIC, &time)
        return time.tv_sec * 1000 + time.tv_nsec / 1_000_000
    }
}

/// A timer that is only ever moved earlier, so that the deadlines of quick requests cost no system calls.
///
/// It may ring when nothing is due any more; the handler then asks for the next ring, if it needs one.
final class Alarm {
    var onRing: (() -> Void)?

    private var timer: LoopTimer?
    private var due = Tick.never

    init(on loop: EventLoop) throws {
        timer = try LoopTimer(on: loop) { [weak self] in
            self?.due = .never
            self?.onRing?()
        }
    }

    func ring(by deadline: Tick) {
        guard deadline < due else { return }
        due = deadline
        timer?.set(after: .milliseconds(deadline - .now))
    }
}
