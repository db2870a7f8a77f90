import NetQueueSystem

/// A timer that is only ever moved earlier, so that the deadlines of quick requests cost no system calls.
///
/// It may ring when nothing is due any more; the handler then asks for the next ring, if it needs one.
final class DeadlineTimer {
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
