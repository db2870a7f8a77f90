import Glibc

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
