import FoundationEssentials
import Synchronization

/// The clock of a cache, jar or credential that was given none. It is the system's until a client passes on its own.
package final class InheritedClock: TimeSource {
    private let source = Mutex<any TimeSource>(SystemTime())

    package init() {}

    private var current: any TimeSource { source.withLock { $0 } }

    package var now: Date { current.now }
    package var uptime: Duration { current.uptime }
    package var bootID: String { current.bootID }

    package func sleep(until deadline: Duration) async throws { try await current.sleep(until: deadline) }

    /// Switches to `clock`. Returns whether that is another boot's, so that earlier uptimes no longer compare.
    @discardableResult
    package func follow(_ clock: any TimeSource) -> Bool {
        source.withLock { exchange(&$0, with: clock) }.bootID != clock.bootID
    }
}
