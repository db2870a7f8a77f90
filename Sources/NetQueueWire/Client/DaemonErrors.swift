import Glibc
import NetQueueCore
import NetQueueSystem

/// The daemon answered with an error status and a problem document (RFC 9457).
package struct DaemonRefusal: Error, Equatable, CustomStringConvertible {
    /// The header that carries the problem document in the reply to a HEAD, which has no body.
    package static let header: Header.Name = "Netqueue-Problem"

    package let status: Int
    /// The problem's `detail`, or else its `title`.
    package let description: String

    init(_ response: RawResponse) async throws {
        let json = response.headers.first { $0.name == Self.header }.map { RawBody($0.valueBytes) } ?? response.body
        let problem = (try? JSON(parsing: await json.collect(upTo: 1 << 20))) ?? .null
        try Task.checkCancellation()
        let reason = problem["detail"].string ?? problem["title"].string
        status = response.status
        description = reason ?? "the daemon answered with status \(response.status)"
    }
}

/// The client got no usable answer from the daemon.
package struct DaemonUnreachable: Error, Equatable, CustomStringConvertible {
    package enum Cause: Equatable, Sendable {
        /// Connecting failed with this `errno`, so the daemon saw nothing.
        case cannotConnect(Int32)
        /// The connection ended before the reply was complete.
        case connectionLost
        case timedOut
        /// Something answered, but not in HTTP.
        case notUnderstood
    }

    package let socket: String
    package let cause: Cause

    /// Whether the daemon may have acted on the request.
    package var mayHaveBeenSent: Bool {
        if case .cannotConnect = cause { false } else { true }
    }

    package var summary: String {
        let path = socket.printable
        return switch cause {
        case .cannotConnect(ENOENT), .cannotConnect(ECONNREFUSED): "no daemon is listening at \(path)"
        case .cannotConnect(EACCES), .cannotConnect(EPERM): "no permission to open the daemon's socket \(path)"
        case .cannotConnect(let code): SystemError("connect to the daemon at \(path)", code: code).description
        case .connectionLost: "the daemon at \(path) closed the connection before it had answered"
        case .timedOut: "the daemon at \(path) did not answer in time"
        case .notUnderstood: "what answers at \(path) is not a daemon that this version understands"
        }
    }

    /// What to do about it, as a sentence.
    package var cure: String {
        let isSystem = socket == DaemonSocket.system
        return switch cause {
        case .cannotConnect(EACCES), .cannotConnect(EPERM):
            isSystem
                ? "Join its group with `sudo usermod -aG netqueue $USER`, then log in again."
                : "Run this as the user that runs the daemon."
        case .cannotConnect(ENOENT), .cannotConnect(ECONNREFUSED):
            isSystem
                ? "Start it with `sudo systemctl start netqueued`, or run `netqueued`."
                : "Run `netqueued`, or name its socket with --socket or NETQUEUE_SOCKET."
        case .cannotConnect, .notUnderstood: "Check the path in --socket or NETQUEUE_SOCKET."
        case .connectionLost, .timedOut: "Its log may say why: `journalctl -u netqueued`."
        }
    }

    package var description: String { "\(summary). \(cure)" }
}

/// The daemon went away during a submission and did not come back, so the job may or may not exist.
package struct SubmissionUnconfirmed: Error, CustomStringConvertible {
    /// Submitting again with this key cannot make a second job.
    package let key: String
    package let socket: String

    package var description: String {
        "the daemon at \(socket.printable) stopped answering, so the job may or may not be queued"
    }
}
