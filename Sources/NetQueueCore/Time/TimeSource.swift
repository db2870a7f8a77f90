import FoundationEssentials
import NetQueueSystem

/// The clocks that netqueue reads and sleeps on. Tests pass a `ManualClock` in place of the system's.
public protocol TimeSource: Sendable {
    /// The wall clock, which can step in either direction.
    var now: Date { get }
    /// The monotonic time since boot, including time spent suspended.
    var uptime: Duration { get }
    /// Identifies the current boot. Uptimes are comparable only within one boot.
    var bootID: String { get }
    /// Returns when `uptime` reaches `deadline`, and throws if the task is cancelled first.
    func sleep(until deadline: Duration) async throws
}

extension TimeSource {
    package func sleep(for duration: Duration) async throws { try await sleep(until: uptime + duration) }
}

/// The system's clocks: the time source of everything but tests.
package struct SystemTime: TimeSource {
    /// If the kernel's boot id is unreadable, a random one makes each run count as a new boot, which is always safe.
    private static let boot = ((try? Files.read("/proc/sys/kernel/random/boot_id")) ?? SecureRandom.bytes(16)).hex

    package init() {}

    package var now: Date { Date() }
    package var bootID: String { Self.boot }
    package var uptime: Duration { TimerQueue.uptime }

    package func sleep(until deadline: Duration) async throws {
        guard let loop = try? EventLoop.shared() else { return try await Task.sleep(for: deadline - uptime) }
        try await loop.timers.sleep(until: deadline)
    }
}

extension Duration {
    package var seconds: Double { Double(components.seconds) + Double(components.attoseconds) / 1e18 }

    /// Whole milliseconds, rounded up so that a wait is never cut short, and clamped.
    package var milliseconds: Int { Int(clamping: (attoseconds + 999_999_999_999_999) / 1_000_000_000_000_000) }
}

extension Date {
    package init(milliseconds: Int) { self.init(timeIntervalSince1970: Double(milliseconds) / 1000) }

    /// Milliseconds since 1970, clamped to the years 1 to 9999.
    package var milliseconds: Int {
        let value = (timeIntervalSince1970 * 1000).rounded()
        return value.isNaN ? 0 : Int(min(max(value, -62_135_596_800_000), 253_402_300_799_000))
    }
}
