import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem
import Synchronization

/// A connection's socket, for asking from any thread whether the client has disconnected.
final class ClientSocket: Sendable {
    /// POLLRDHUP, a GNU extension that Swift does not import.
    private static let pollRDHUP: Int16 = 0x2000

    /// Over TCP a half-close looks like a disconnect, and counts as one. A Unix socket tells the two apart.
    let isTCP: Bool
    private let socket: Mutex<Int32?>

    init(socket: Int32, isTCP: Bool) {
        self.socket = Mutex(socket)
        self.isTCP = isTCP
    }

    var hasLeft: Bool {
        socket.withLock { socket in
            guard let socket else { return true }
            var query = pollfd(fd: socket, events: isTCP ? Self.pollRDHUP : 0, revents: 0)
            return poll(&query, 1, 0) > 0
        }
    }

    /// Call this before the socket is closed, since its descriptor number will be reused.
    func invalidate() { socket.withLock { $0 = nil } }
}

/// Writes directly to a socket the responses that libmicrohttpd cannot send. It must have no output queued there.
enum DirectResponse {
    /// Sends a short response on a connection that is about to close. A body that is not in memory is left out.
    static func send(last response: RawResponse, to socket: Int32) {
        let body = response.body.data ?? Data()
        var headers = response.headers
        headers.removeHopByHop()
        if response.body.data == nil { headers[.contentEncoding] = nil }
        headers[.contentLength] = "\(body.count)"
        headers[.connection] = "close"
        let bytes = head(status: response.status, headers: headers) + body
        Glibc.send(socket, bytes, bytes.count, Int32(MSG_NOSIGNAL))
    }

    /// Sends 1xx responses. They are only hints, so they are dropped if the socket's buffer is full. Returns false
    /// after a partial write, which leaves the connection unusable.
    static func send(interim responses: [(status: Int, headers: Headers)], to socket: Int32) -> Bool {
        let bytes = responses.filter { (102..<200).contains($0.status) }.flatMap(head)
        guard bytes.count <= Limits.headers else { return true }
        let sent = Glibc.send(socket, bytes, bytes.count, Int32(MSG_NOSIGNAL))
        return sent <= 0 || sent == bytes.count
    }

    private static func head(status: Int, headers: Headers) -> [UInt8] {
        var bytes = Array("HTTP/1.1 \(status) \(reasonPhrase(for: status))\r\n".utf8)
        for header in headers where (try? header.validate()) != nil {
            header.appendLine(to: &bytes)
            bytes += "\r\n".utf8
        }
        return bytes + "\r\n".utf8
    }
}

/// Closes a socket whose client may still be sending (RFC 9112, section 9.6). Closing at once would fail the client's
/// write, and many clients then never read the error response.
enum LingeringClose {
    private static let timeout = Duration.seconds(2)
    private static let maxSockets = 128
    private static let count = Atomic(0)

    /// Takes over `socket`, and discards its input until the client stops or the timeout passes. Call it on the loop.
    static func begin(_ socket: Int32, on loop: EventLoop) {
        guard socket >= 0 else { return }
        shutdown(socket, Int32(SHUT_WR))
        var timer: LoopTimer?
        func finish() {
            timer = nil
            loop.unwatch(socket)
            close(socket)
            count.subtract(1, ordering: .relaxed)
        }
        guard count.add(1, ordering: .relaxed).newValue <= maxSockets else { return finish() }
        do {
            timer = try LoopTimer(on: loop, handler: finish)
            timer?.set(after: timeout)
            try loop.watch(socket, for: .readable) { _ in if !discardInput(of: socket) { finish() } }
        } catch {
            finish()
        }
    }

    /// Returns whether more may come.
    private static func discardInput(of socket: Int32) -> Bool {
        withUnsafeTemporaryAllocation(byteCount: 256 << 10, alignment: 1) { space in
            let count = recv(socket, space.baseAddress, space.count, 0)
            return count > 0 || (count < 0 && errno == EAGAIN)
        }
    }
}
