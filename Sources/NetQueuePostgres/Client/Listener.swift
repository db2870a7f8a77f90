internal import CLinux
import Glibc
import NetQueueCore
import NetQueueSystem
import Synchronization

/// A thread with a connection of its own that listens on a channel, until ``stop()``.
final class Listener: Sendable {
    enum Event {
        /// The connection is new, so notifications may have been missed.
        case connected
        case notified(String)
        /// Comes at least once an interval, and soon after ``wake()``.
        case turn
    }

    private let bell: Int32
    private let isStopped = Atomic(false)

    /// `handle` is called on the thread. If it throws, it is called again at the next turn.
    init(
        to database: PostgresDatabase, channel: Statement.Fragment, interval: Duration,
        handle: @escaping @Sendable (Event, Link) throws -> Void
    ) throws {
        bell = try systemCall("make an event descriptor") { eventfd(0, Int32(EFD_CLOEXEC | EFD_NONBLOCK)) }
        try startThread(named: "netqueue-listen") {
            // Nothing that is written here has to survive a crash of the server.
            let link = Link(to: database, setUp: ["LISTEN \(sql: channel)", "SET synchronous_commit = off"])
            var announced: ContinuousClock.Instant?
            while !self.isStopped.load(ordering: .relaxed) {
                do {
                    if link.connection?.isAlive != true { try link.run("SELECT") }
                    if announced != link.connectedAt { try handle(.connected, link) }
                    announced = link.connectedAt
                    try handle(.turn, link)
                    for payload in link.connection?.notifications() ?? [] { try handle(.notified(payload), link) }
                } catch {
                    // The daemon's other connections meet the same fault, and report it.
                    link.close()
                }
                self.wait(for: link.connection, upTo: interval)
            }
        }
    }

    deinit { close(bell) }

    func wake() { eventfd_write(bell, 1) }

    func stop() {
        isStopped.store(true, ordering: .relaxed)
        wake()
    }

    private func wait(for connection: Connection?, upTo interval: Duration) {
        var watched = [bell, connection?.socket ?? -1].map { pollfd(fd: $0, events: Int16(POLLIN), revents: 0) }
        poll(&watched, 2, Int32(clamping: interval.milliseconds))
        var count = eventfd_t()
        eventfd_read(bell, &count)
    }
}
