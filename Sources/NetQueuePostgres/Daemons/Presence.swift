import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueJobs
import Synchronization

/// A daemon's place among the others: its lease, and news of changes in both directions.
///
/// One lease, a row in `daemons`, covers all the jobs that a daemon holds. It is renewed on a thread of its own, on
/// the database's clock. Any daemon removes the rows that have run out, which leaves their jobs to be adopted.
final class Presence: Sendable {
    /// News goes out at most this often. It is sent after the commit, because a transaction that notifies makes
    /// all others that do wait for its sync.
    private static let newsInterval: UInt32 = 5000

    /// Yields when another daemon has changed something, and once a beat in case that news was lost.
    let changes: AsyncStream<Void>
    private let member: Member
    private let listener: Listener

    private final class Member: Sendable {
        let id: Int
        let lease: Duration
        let time: DatabaseTime
        let changes: AsyncStream<Void>.Continuation
        let hasNews = Atomic(false)
        /// Whether there is anyone to tell. A daemon that joins makes itself known at once.
        let hasCompany = Atomic(true)
        /// Nil once the daemon has left. It is locked during a renewal, so that none can follow the leaving.
        let nextBeat = Mutex<ContinuousClock.Instant?>(.now)
        /// When renewals were last held up, as by a network that stalled without breaking the connection.
        let steadySince = Mutex(ContinuousClock.now)
        let startedAt = Date()

        init(id: Int, lease: Duration, time: DatabaseTime, changes: AsyncStream<Void>.Continuation) {
            (self.id, self.lease, self.time, self.changes) = (id, lease, time, changes)
        }

        var beat: Duration { min(lease / 5, .seconds(1)) }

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

        /// Ending a lapsed daemon's sessions frees any lock that the server's own timeouts could not.
        var eviction: Statement {
            """
            WITH lapsed AS (
                DELETE FROM daemons
                WHERE id IN (SELECT id FROM daemons WHERE expires_at < now() FOR UPDATE SKIP LOCKED) RETURNING id)
            SELECT pg_terminate_backend(pid) FROM lapsed JOIN pg_stat_activity
            ON application_name = \(PostgresDatabase.applicationPrefix) || lapsed.id AND usename = current_user
            """
        }

        var news: Statement { "SELECT pg_notify('netqueue_jobs', \(String(id)))" }

        func handle(_ event: Listener.Event, on link: Link) throws {
            switch event {
            case .connected:
                hasNews.store(true, ordering: .relaxed)
                changes.yield()
            case .notified(let sender):
                guard sender != String(id) else { return }
                hasCompany.store(true, ordering: .relaxed)
                changes.yield()
            case .turn:
                try renewIfDue(on: link)
                guard hasNews.exchange(false, ordering: .relaxed) else { return }
                try link.run(news)
                usleep(Presence.newsInterval)
            }
        }

        private func renewIfDue(on link: Link) throws {
            try nextBeat.withLock { next in
                guard let due = next, due <= .now else { return }
                hasCompany.store(try link.run(renewal).first?.bool(0) ?? true, ordering: .relaxed)
                try time.synchronize(over: link)
                // After an outage every lease has run out. The others get time to come back and renew theirs.
                let since = steadySince.withLock { since in
                    if due + lease / 3 < .now { since = .now }
                    return max(since, link.connectedAt)
                }
                if since + lease / 3 < .now { try link.run(eviction) }
                next = .now + beat * 0.9
                changes.yield()
            }
        }
    }

    /// Joins the queue, over the caller's link.
    init(in database: PostgresDatabase, lease: Duration, time: DatabaseTime, link: Link) throws {
        let (changes, continuation) = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        let member = Member(id: database.daemon, lease: lease, time: time, changes: continuation)
        try link.run(member.renewal)
        try time.synchronize(over: link)
        (self.changes, self.member) = (changes, member)
        listener = try Listener(to: database, channel: "netqueue_jobs", interval: member.beat, handle: member.handle)
    }

    deinit { listener.stop() }

    /// Tells the other daemons that something was committed.
    func announce() {
        guard member.hasCompany.load(ordering: .relaxed) else { return }
        if !member.hasNews.exchange(true, ordering: .relaxed) { listener.wake() }
    }

    /// Gives up the lease, so that any job which is still held moves on at once.
    func leave(over link: Link) throws {
        listener.stop()
        member.nextBeat.withLock { $0 = nil }
        member.changes.finish()
        try link.run(all: ["DELETE FROM daemons WHERE id = \(member.id)", member.news])
    }

    func daemons(over link: Link) throws -> [QueueDaemon] {
        try link.run(
            """
            SELECT id, host, process, version, (extract(epoch FROM started_at) * 1000)::bigint,
                (SELECT count(*) FROM jobs WHERE holder = id)
            FROM daemons WHERE expires_at > now() ORDER BY started_at, id
            """
        ).map { row in
            QueueDaemon(
                host: row.string(1), process: row.int(2), version: row.string(3),
                startedAt: Date(milliseconds: row.int(4)), running: row.int(5), isSelf: row.int(0) == member.id)
        }
    }
}
