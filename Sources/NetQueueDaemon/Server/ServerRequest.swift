import Glibc
import NetQueueCore
import Synchronization

/// A request as it came off the wire.
struct ServerRequest: Sendable {
    var method: HTTPMethod
    /// The path and query, not decoded.
    var target: String
    /// Every header line, in order, hop-by-hop ones included.
    var headers: Headers
    /// In memory if it is small and its length was declared. Otherwise it streams, and throws if it is cut short.
    var body = RawBody.empty
    var caller: Caller?

    /// Whether the client has hung up, as of this moment. Asking costs a system call.
    var hasCallerLeft: Bool { caller?.hasLeft ?? false }
}

/// The other end of a connection. Any thread may ask whether it is still there.
final class Caller: Sendable {
    /// POLLRDHUP, a GNU extension that Swift does not import.
    private static let stoppedSending: Int16 = 0x2000

    /// A Unix socket tells a client that has gone from one that has only finished sending. TCP cannot.
    let leavesByHalfClosing: Bool
    private let socket: Mutex<Int32?>

    init(socket: Int32, leavesByHalfClosing: Bool) {
        self.socket = Mutex(socket)
        self.leavesByHalfClosing = leavesByHalfClosing
    }

    var hasLeft: Bool {
        socket.withLock { socket in
            guard let socket else { return true }
            var query = pollfd(fd: socket, events: leavesByHalfClosing ? Self.stoppedSending : 0, revents: 0)
            return poll(&query, 1, 0) > 0
        }
    }

    /// Must come before the socket is closed, since its number will be reused.
    func forget() { socket.withLock { $0 = nil } }
}
