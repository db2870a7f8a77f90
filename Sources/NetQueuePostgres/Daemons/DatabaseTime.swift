import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import Synchronization

/// The machine's clocks, except that uptime follows the database's clock, which all daemons then share as a timeline.
final class DatabaseTime: TimeSource {
    /// A smaller difference is left alone, so that the timeline does not jitter with the network.
    private static let tolerance = Duration.milliseconds(20)

    private let local = SystemTime()
    /// In microseconds.
    private let offset = Atomic(0)

    var now: Date { local.now }
    var bootID: String { local.bootID }
    var uptime: Duration { local.uptime + lead }
    var clock: QueueClock { QueueClock(self, bootedAt: QueueTime(microseconds: 0)) }

    private var lead: Duration { .microseconds(offset.load(ordering: .relaxed)) }

    func sleep(until deadline: Duration) async throws { try await local.sleep(until: deadline - lead) }

    /// Reads the database's clock, and follows it if it is further off than the round trip can explain.
    func synchronize(over link: Link) throws {
        let before = local.uptime
        let rows = try link.run("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint")
        let after = local.uptime
        guard let theirs = rows.first.map({ Duration.microseconds($0.int(0)) }) else { return }
        guard theirs < before + lead - Self.tolerance || theirs > after + lead + Self.tolerance else { return }
        offset.store(Int((theirs - (before + after) / 2).seconds * 1e6), ordering: .relaxed)
    }
}
