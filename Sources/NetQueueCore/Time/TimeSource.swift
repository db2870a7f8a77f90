import FoundationEssentials
import NetQueueSystem

/// Where the time comes from. Tests pass one that they move by hand.
public protocol TimeSource: Sendable {
    /// The wall clock, which can step in either direction.
    var now: Date { get }
    /// The time since boot, suspension included. It never steps.
    var uptime: Duration { get }
    /// Tells one boot from another, so that uptimes are compared only within one.
    var bootID: String { get }
    /// Returns when `uptime` reaches `deadline`, and throws if the task is cancelled first.
    func sleep(until deadline: Duration) async throws
}

extension TimeSource {
    package func sleep(for duration: Duration) async throws { try await sleep(until: uptime + duration) }
}

/// The machine's clocks.
package struct SystemTime: TimeSource {
    /// Where the kernel's id is hidden, each run counts as a boot of its own, which is always safe.
    private static let boot = ((try? Files.read("/proc/sys/kernel/random/boot_id")) ?? Entropy.bytes(16)).hex

    package init() {}

    package var now: Date { Date() }
    package var bootID: String { Self.boot }

    package var uptime: Duration { Sleepers.uptime }

    package func sleep(until deadline: Duration) async throws {
        guard let loop = try? EventLoop.shared() else { return try await Task.sleep(for: deadline - uptime) }
        try await loop.sleepers.sleep(until: deadline)
    }
}

extension Duration {
    package var seconds: Double { Double(components.seconds) + Double(components.attoseconds) / 1e18 }

    /// Whole milliseconds, rounded up so that a wait is never cut short, and clamped.
    package var milliseconds: Int { Int(clamping: (attoseconds + 999_999_999_999_999) / 1_000_000_000_000_000) }
}

extension Date {
    package init(milliseconds: Int) { self.init(timeIntervalSince1970: Double(milliseconds) / 1000) }

    /// Milliseconds since 1970, clamped to what a calendar can show.
    package var milliseconds: Int {
        let value = (timeIntervalSince1970 * 1000).rounded()
        return value.isNaN ? 0 : Int(min(max(value, -62_135_596_800_000), 253_402_300_799_000))
    }
}
