import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueJobs
import Synchronization

/// Keeps this daemon's lease on a shared queue, and exchanges change notifications with the other daemons.
///
/// One lease, a row in `daemons`, covers all the jobs that a daemon holds. The listener's thread renews it, by the
/// database's clock. Any daemon deletes expired leases, after which their jobs can be claimed again.
final class Heartbeat: Sendable {
    /// The least time between notifications, in microseconds. They are sent after the commit, because a transaction
    /// that calls `NOTIFY` makes every other one that does wait for its fsync.
    private static let notifyInterval: UInt32 = 5000

    /// Yields when another daemon has changed something, and at each renewal in case a notification was lost.
    var changes: AsyncStream<Void> { membership.changes.stream }
    private let membership: Membership
    private let listener: NotificationListener

    /// The state that the listener's thread uses. It is separate so that the thread does not retain the heartbeat.
    private final class Membership: Sendable {
        let id: Int
        let lease: Duration
        let time: DatabaseTime
        let changes = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        let needsNotify = Atomic(false)
        /// Whether there are other daemons to notify. One that joins sends a notification at once, which sets this.
        let hasPeers = Atomic(true)
        /// Nil after ``leave(using:)``. The mutex is held during a renewal, so that none can recreate the lease then.
        let nextRenewal = Mutex<ContinuousClock.Instant?>(.now)
        /// When a renewal was last late, as when the network stalls without breaking the connection.
        let lastStall = Mutex(ContinuousClock.now)
        let startedAt = Date()

        init(id: Int, lease: Duration, time: DatabaseTime) {
            self.id = id
            self.lease = lease
            self.time = time
        }

        var renewalInterval: Duration { min(lease / 5, .seconds(1)) }

        var renewal: Statement {
            var host = [UInt8](repeating: 0, count: 256)
            gethostname(&host, host.count)
            return """
                INSERT INTO daemons VALUES (
                    \(id), \(Data(host.prefix { $0 != 0 })), \(Int(getpid())), \(netqueueVersion),
                    to_timestamp(\(startedAt.milliseconds) / 1000.0), now() + \(lease.milliseconds) * interval '1 ms')
                ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at
                RETURNING EXISTS (SELECT FROM daemons AS other WHERE other.id <> daemons.id)
                """
        }

        /// Deletes expired leases and ends their sessions, which frees any lock that the server's timeouts could not.
        var eviction: Statement {
            """
            WITH lapsed AS (
                DELETE FROM daemons
                WHERE id IN (SELECT id FROM daemons WHERE expires_at < now() FOR UPDATE SKIP LOCKED) RETURNING id)
            SELECT pg_terminate_backend(pid) FROM lapsed JOIN pg_stat_activity
            ON application_name = \(PostgresDatabase.applicationPrefix) || lapsed.id AND usename = current_user
            """
        }

        var notification: Statement { "SELECT pg_notify('netqueue_jobs', \(String(id)))" }

        func handle(_ event: NotificationListener.Event, on client: PostgresClient) throws {
            switch event {
            case .connected:
                needsNotify.store(true, ordering: .relaxed)
                changes.continuation.yield()
            case .notified(let sender):
                guard sender != String(id) else { return }
                hasPeers.store(true, ordering: .relaxed)
                changes.continuation.yield()
            case .tick:
                try renewIfDue(on: client)
                guard needsNotify.exchange(false, ordering: .relaxed) else { return }
                try client.run(notification)
                usleep(Heartbeat.notifyInterval)
            }
        }

        private func renewIfDue(on client: PostgresClient) throws {
            try nextRenewal.withLock { next in
                guard let due = next, due <= .now else { return }
                hasPeers.store(try client.run(renewal).first?.bool(0) ?? true, ordering: .relaxed)
                try time.synchronize(using: client)
                // After an outage every lease has expired, so give the others time to reconnect before evicting them.
                let since = lastStall.withLock { since in
                    if due + lease / 3 < .now { since = .now }
                    return max(since, client.connectedAt)
                }
                if since + lease / 3 < .now { try client.run(eviction) }
                next = .now + renewalInterval * 0.9
                changes.continuation.yield()
            }
        }
    }

    /// Takes the lease, using the caller's connection, and starts the thread that renews it.
    init(in database: PostgresDatabase, lease: Duration, time: DatabaseTime, client: PostgresClient) throws {
        membership = Membership(id: database.daemon, lease: lease, time: time)
        try client.run(membership.renewal)
        try time.synchronize(using: client)
        listener = try NotificationListener(
            to: database, channel: "netqueue_jobs", interval: membership.renewalInterval, handle: membership.handle)
    }

    deinit { listener.stop() }

    /// Tells the other daemons that something was committed.
    func notifyPeers() {
        guard membership.hasPeers.load(ordering: .relaxed) else { return }
        if !membership.needsNotify.exchange(true, ordering: .relaxed) { listener.wake() }
    }

    /// Gives up the lease, so that other daemons can claim any job that is still held at once.
    func leave(using client: PostgresClient) throws {
        listener.stop()
        membership.nextRenewal.withLock { $0 = nil }
        membership.changes.continuation.finish()
        try client.run(all: ["DELETE FROM daemons WHERE id = \(membership.id)", membership.notification])
    }

    func daemons(using client: PostgresClient) throws -> [QueueDaemon] {
        try client.run(
            """
            SELECT id, host, process, version, (extract(epoch FROM started_at) * 1000)::bigint,
                (SELECT count(*) FROM jobs WHERE holder = id)
            FROM daemons WHERE expires_at > now() ORDER BY started_at, id
            """
        ).map { row in
            QueueDaemon(
                host: row.string(1), process: row.int(2), version: row.string(3),
                startedAt: Date(milliseconds: row.int(4)), running: row.int(5), isSelf: row.int(0) == membership.id)
        }
    }
}

/// The system's clocks, except that `uptime` tracks the database's clock, so that all daemons share one timeline.
final class DatabaseTime: TimeSource {
    /// A smaller drift is ignored, so that network jitter does not move the timeline.
    private static let tolerance = Duration.milliseconds(20)

    private let local = SystemTime()
    private let offsetMicroseconds = Atomic(0)

    var now: Date { local.now }
    var bootID: String { local.bootID }
    var uptime: Duration { local.uptime + offset }
    var clock: QueueClock { QueueClock(self, bootedAt: QueueTime(microseconds: 0)) }

    private var offset: Duration { .microseconds(offsetMicroseconds.load(ordering: .relaxed)) }

    func sleep(until deadline: Duration) async throws { try await local.sleep(until: deadline - offset) }

    /// Reads the database's clock, and adjusts the offset if the drift is more than the round trip can explain.
    func synchronize(using client: PostgresClient) throws {
        let before = local.uptime
        let rows = try client.run("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint")
        let after = local.uptime
        guard let serverTime = rows.first.map({ Duration.microseconds($0.int(0)) }) else { return }
        guard serverTime < before + offset - Self.tolerance || serverTime > after + offset + Self.tolerance else {
            return
        }
        offsetMicroseconds.store(Int((serverTime - (before + after) / 2).seconds * 1e6), ordering: .relaxed)
    }
}
