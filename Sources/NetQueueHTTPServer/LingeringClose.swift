import Glibc
import NetQueueSystem
import Synchronization

/// Closes a socket whose client may still be sending (RFC 9112, section 9.6).
///
/// Closing at once would fail the client's write, and many clients then never read the refusal that explains it.
enum LingeringClose {
    private static let patience = Duration.seconds(2)
    private static let mostAtOnce = 128
    private static let count = Atomic(0)

    /// Takes over `socket`, and drops what arrives on it until the client stops or the time is up. Call on the loop.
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
        guard count.add(1, ordering: .relaxed).newValue <= mostAtOnce else { return finish() }
        do {
            timer = try LoopTimer(on: loop, handler: finish)
            timer?.set(after: patience)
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
