internal import CLinux
import Glibc

/// A one-shot timer whose handler runs on an ``EventLoop``. Create, set and drop it only on that loop.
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

    /// Fires once after `delay`, in place of any earlier setting. Nil switches the timer off.
    package func set(after delay: Duration?) { Self.set(descriptor, after: delay) }

    static func makeDescriptor() throws -> Int32 {
        try systemCall("create a timer") { timerfd_create(CLOCK_BOOTTIME, Int32(TFD_CLOEXEC | TFD_NONBLOCK)) }
    }

    static func set(_ descriptor: Int32, after delay: Duration?) {
        var setting = itimerspec()
        if let (seconds, attoseconds) = delay.map({ max($0, .nanoseconds(1)).components }) {
            setting.it_value = timespec(tv_sec: Int(seconds), tv_nsec: Int(attoseconds / 1_000_000_000))
        }
        timerfd_settime(descriptor, 0, &setting, nil)
    }
}
