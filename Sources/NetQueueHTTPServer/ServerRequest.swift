import Glibc
import NetQueueCore
import Synchronization

/// A request as it came off the wire.
package struct ServerRequest: Sendable {
    package var method: HTTPMethod
    /// The path and query, not decoded.
    package var target: String
    /// Every header line, in order, hop-by-hop ones included.
    package var headers: Headers
    /// In memory if it is small and its length was declared. Otherwise it streams, and throws if it is cut short.
    package var body = RawBody.empty
    var caller: ClientSocket?

    /// The target without its query, not decoded.
    package var path: String { target.cut(at: "?")?.before ?? target }

    /// The segments of the path, percent-decoded, without empty ones.
    package var pathSegments: [String] {
        path.fields(separatedBy: "/").filter { !$0.isEmpty }.map {
            String(decoding: $0.utf8.percentDecoded, as: UTF8.self)
        }
    }

    /// Whether the client has hung up, as of this moment. Asking costs a system call.
    package var hasCallerLeft: Bool { caller?.hasLeft ?? false }
}

/// The other end of a connection. Any thread may ask whether it is still there.
final class ClientSocket: Sendable {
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
