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
