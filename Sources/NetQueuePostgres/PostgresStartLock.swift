import Glibc
import NetQueueSystem
import Synchronization

/// Makes starting daemons take turns at work that needs the database to itself. It is an advisory lock on a connection
/// of its own, so it is held until it is deallocated or the process dies. Its calls block.
package final class PostgresStartLock: Sendable {
    package enum Work: String {
        /// Turning encryption on or off.
        case conversion
        /// Encrypting the credentials with a new key.
        case rotation
    }

    private static let pollMicroseconds: UInt32 = 50_000
    /// How long the sessions of a daemon that was just killed may take to end.
    private static let sessionLinger = Duration.seconds(3)

    private let client: Mutex<PostgresClient>
    private let daemon: Int

    /// Waits for the lock, for as long as its holder's work takes.
    package init(_ work: Work, in database: PostgresDatabase) throws {
        daemon = database.daemon
        client = Mutex(PostgresClient(to: database))
        while try !ask("SELECT pg_try_advisory_lock(\(AdvisoryLock.start(work).id))") { pause() }
    }

    /// Whether no other daemon has both a lease and a session. One that is waiting for this lock has no lease yet.
    package func isOnlyDaemon() throws -> Bool {
        let deadline = ContinuousClock.now + Self.sessionLinger
        while try ask(
            """
            SELECT EXISTS (
                SELECT FROM daemons JOIN pg_stat_activity
                ON application_name = \(PostgresDatabase.applicationPrefix) || id WHERE id <> \(daemon))
            """)
        {
            if deadline < .now { return false }
            pause()
        }
        return true
    }

    private func ask(_ question: Statement) throws -> Bool {
        try client.withLock { try $0.run(question).first?.bool(0) ?? false }
    }

    private func pause() {
        usleep(Self.pollMicroseconds)
        WatchdogProgress.advance()
    }
}
