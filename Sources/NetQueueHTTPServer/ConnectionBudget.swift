import Glibc
import NetQueueSystem

/// Limits the client connections of all servers together, so that descriptors are left for deliveries and for files.
///
/// Past the limit, idle connections are closed to make room, the longest idle first. `@unchecked Sendable` because it
/// is confined to the event loop.
final class ConnectionBudget: @unchecked Sendable {
    /// Sized by the limit on descriptors when the first server starts.
    static let shared = ConnectionBudget()

    /// Half of the descriptors are kept from clients, but no more than this.
    private static let maxReserve = 256

    private let limit: Int
    private var connections: [ObjectIdentifier: ServerConnection] = [:]

    private init() {
        var descriptors = rlimit()
        getrlimit(__rlimit_resource_t(RLIMIT_NOFILE.rawValue), &descriptors)
        let count = Int(clamping: descriptors.rlim_cur)
        limit = count - min(count / 2, Self.maxReserve)
    }

    func add(_ connection: ServerConnection) { connections[ObjectIdentifier(connection)] = connection }
    func remove(_ connection: ServerConnection) { connections[ObjectIdentifier(connection)] = nil }

    /// Returns whether another client may be accepted. One over the limit always is, and the room is made afterwards,
    /// so that no connection is closed unless somebody needed its place.
    func makeRoom() -> Bool {
        guard connections.count > limit else { return true }
        let now = TimerQueue.uptime
        let closable = connections.values.lazy.compactMap { connection in
            connection.closableFrom.flatMap { $0 <= now ? (connection: connection, from: $0) : nil }
        }
        guard let victim = closable.min(by: { $0.from < $1.from })?.connection else { return false }
        // This reads a request that has just come, after which the connection is no longer idle.
        victim.driver.run()
        guard let from = victim.closableFrom, from <= now else { return connections.count <= limit }
        remove(victim)
        victim.abort()
        victim.driver.run()
        return true
    }
}

/// Why a server pauses when the ``ConnectionBudget`` is spent.
struct TooManyClients: Error, CustomStringConvertible {
    var description: String { "clients hold all the descriptors that they may; raise the limit on open files" }
}
