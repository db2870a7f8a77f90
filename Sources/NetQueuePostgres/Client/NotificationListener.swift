internal import CLinux
import Glibc
import NetQueueCore
import NetQueueSystem
import Synchronization

/// Receives `NOTIFY` messages on its own thread and connection until ``stop()``, for the heartbeat and the storage.
final class NotificationListener: Sendable {
    enum Event {
        /// The connection is new, so notifications may have been missed.
        case connected
        case notified(String)
        /// Comes at least once an interval, and soon after ``wake()``.
        case tick
    }

    private let wakeupEvent: Int32
    private let isStopped = Atomic(false)

    /// `handle` is called on the listener's thread. If it throws, the listener reconnects at the next tick.
    init(
        to database: PostgresDatabase, channel: Statement.Fragment, interval: Duration,
        handle: @escaping @Sendable (Event, PostgresClient) throws -> Void
    ) throws {
        wakeupEvent = try systemCall("make an event descriptor") { eventfd(0, Int32(EFD_CLOEXEC | EFD_NONBLOCK)) }
        try startThread(named: "netqueue-listen") {
            // Nothing that is written here has to survive a crash of the server.
            let client = PostgresClient(
                to: database, setUp: ["LISTEN \(sql: channel)", "SET synchronous_commit = off"])
            var reportedConnection: ContinuousClock.Instant?
            while !self.isStopped.load(ordering: .relaxed) {
                do {
                    if client.connection?.isAlive != true { try client.run("SELECT") }
                    if reportedConnection != client.connectedAt { try handle(.connected, client) }
                    reportedConnection = client.connectedAt
                    try handle(.tick, client)
                    for payload in client.connection?.notifications() ?? [] { try handle(.notified(payload), client) }
                } catch {
                    // Not reported here, because the daemon's other connections hit the same error and report it.
                    client.close()
                }
                self.wait(for: client.connection, upTo: interval)
            }
        }
    }

    deinit { close(wakeupEvent) }

    func wake() { eventfd_write(wakeupEvent, 1) }

    func stop() {
        isStopped.store(true, ordering: .relaxed)
        wake()
    }

    private func wait(for connection: PostgresConnection?, upTo interval: Duration) {
        var watched = [wakeupEvent, connection?.socket ?? -1].map { pollfd(fd: $0, events: Int16(POLLIN), revents: 0) }
        poll(&watched, 2, Int32(clamping: interval.milliseconds))
        var count = eventfd_t()
        eventfd_read(wakeupEvent, &count)
    }
}
