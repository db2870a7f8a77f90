import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem

/// Finds the daemon's socket when the caller names none.
package enum DaemonSocket {
    package static let system = "/run/netqueue/netqueue.sock"

    /// `$NETQUEUE_SOCKET`, else the user's socket, else the system's.
    ///
    /// A socket file counts even if nothing listens on it, so that jobs do not go to another queue during a restart.
    package static func find(
        environment: [String: String] = ProcessInfo.processInfo.environment,
        user: UInt32 = geteuid(),
        exists: (String) -> Bool = Files.exists
    ) -> String {
        if let named = environment["NETQUEUE_SOCKET"], !named.isEmpty { return named }

        // The XDG Base Directory Specification says to ignore relative paths.
        func folder(_ variable: String) -> String? { environment[variable].flatMap { $0.hasPrefix("/") ? $0 : nil } }
        let runtime = [folder("XDG_RUNTIME_DIR"), "/run/user/\(user)"].compactMap { $0 }
        let state = folder("XDG_STATE_HOME") ?? folder("HOME").map { $0 + "/.local/state" }
        let own = (runtime + [state].compactMap { $0 }).map { $0 + "/netqueue/netqueue.sock" }

        if let found = own.first(where: exists) { return found }
        if user == 0 || exists(Files.folder(of: system)) { return system }
        return own[runtime.firstIndex(where: exists) ?? own.count - 1]
    }
}

/// One non-blocking connection to a Unix socket, used by one task at a time and closed when it is dropped.
///
/// Unsafe pointers appear here only as the buffers of system calls.
final class SocketConnection: Sendable {
    private static let chunkSize = 128 << 10

    private let path: String
    private let descriptor: Int32
    /// How long a read or a write may go without a byte moving.
    private let timeout: Duration

    init(to path: String, options: TransferOptions) async throws {
        self.path = path
        timeout = options.timeout
        descriptor = try systemCall("create a socket") {
            socket(AF_UNIX, Int32(SOCK_STREAM.rawValue | SOCK_NONBLOCK.rawValue | SOCK_CLOEXEC.rawValue), 0)
        }
        let deadline = ContinuousClock.now + options.connectTimeout
        while let code = attemptToConnect() {
            guard code == EAGAIN || code == EINTR else { throw failure(.cannotConnect(code)) }
            // The listener's backlog is full, and a Unix socket signals no event when there is room again.
            guard ContinuousClock.now < deadline else { throw failure(.cannotConnect(ETIMEDOUT)) }
            try await Task.sleep(for: .milliseconds(5))
        }
    }

    deinit { close(descriptor) }

    func failure(_ cause: DaemonUnreachable.Cause) -> DaemonUnreachable { .init(socket: path, cause: cause) }

    /// Returns the next bytes, or nil once the peer has closed.
    func read() async throws -> Data? {
        while true {
            try Task.checkCancellation()
            let (data, code) = withUnsafeTemporaryAllocation(byteCount: Self.chunkSize, alignment: 1) { buffer in
                let count = recv(descriptor, buffer.baseAddress, buffer.count, 0)
                let code = count < 0 ? errno : 0
                return (Data(UnsafeRawBufferPointer(rebasing: buffer.prefix(max(0, count)))), code)
            }
            if code == 0 { return data.isEmpty ? nil : data }
            guard code == EAGAIN || code == EINTR else { throw failure(.connectionLost) }
            _ = try await wait(for: .readable)
        }
    }

    /// Writes all of `data`. Returns false if the peer stopped reading: it has closed, or has answered early.
    func write(_ data: Data) async throws -> Bool {
        var rest = data
        while !rest.isEmpty {
            try Task.checkCancellation()
            let (count, code) = rest.withUnsafeBytes {
                (Glibc.send(descriptor, $0.baseAddress, $0.count, Int32(MSG_NOSIGNAL)), errno)
            }
            if count >= 0 {
                rest = rest.dropFirst(count)
            } else if code != EAGAIN && code != EINTR {
                return false
            } else if try await wait(for: [.readable, .writable]).contains(.readable) {
                return false
            }
        }
        return true
    }

    /// Returns nil on success, else the `errno`.
    private func attemptToConnect() -> Int32? {
        // An empty path would name an abstract socket, on which anyone may listen.
        guard !path.isEmpty else { return ENOENT }
        var address = sockaddr_un()
        address.sun_family = sa_family_t(AF_UNIX)
        guard path.utf8.count < MemoryLayout.size(ofValue: address.sun_path) else { return ENAMETOOLONG }
        withUnsafeMutableBytes(of: &address.sun_path) { $0.copyBytes(from: path.utf8) }
        return withUnsafeBytes(of: address) { bytes in
            let generic = bytes.baseAddress?.assumingMemoryBound(to: sockaddr.self)
            return connect(descriptor, generic, socklen_t(bytes.count)) == 0 ? nil : errno
        }
    }

    private func wait(for events: EventLoop.Events) async throws -> EventLoop.Events {
        let loop = try EventLoop.shared()
        let ready = try await withTaskCancellationHandler {
            try await withCheckedThrowingContinuation { continuation in
                loop.execute { self.watch(for: events, on: loop, resuming: continuation) }
            }
        } onCancel: {
            // Shutting down makes the socket ready, which resumes the continuation in the usual way.
            shutdown(descriptor, Int32(SHUT_RDWR))
        }
        try Task.checkCancellation()
        return ready
    }

    private func watch(
        for events: EventLoop.Events, on loop: EventLoop,
        resuming continuation: CheckedContinuation<EventLoop.Events, any Error>
    ) {
        do {
            // Only the socket's handler retains the timer, so unwatching the socket also cancels the timer.
            let timer = try LoopTimer(on: loop) {
                loop.unwatch(self.descriptor)
                continuation.resume(throwing: self.failure(.timedOut))
            }
            timer.set(after: timeout)
            try loop.watch(descriptor, for: events) { ready in
                withExtendedLifetime(timer) { loop.unwatch(self.descriptor) }
                continuation.resume(returning: ready)
            }
        } catch {
            continuation.resume(throwing: error)
        }
    }
}
