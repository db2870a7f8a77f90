import Glibc
import NetQueueCore
import NetQueueHTTPServer
import NetQueueSystem
import Synchronization

/// The signals that `Daemon` acts on, delivered as an async stream.
enum DaemonSignal: Sendable {
    /// SIGTERM or SIGINT.
    case stop
    /// SIGHUP.
    case reload

    /// The socket to which the handler writes each signal's number, since write(2) is async-signal-safe. Unlike
    /// signalfd, this does not need the signals to be blocked in every thread.
    private static let sink = Atomic<Int32>(-1)

    /// Catches the signals from now on, and ignores SIGPIPE and SIGXFSZ so that they become errors. Call this once.
    static func stream(on loop: EventLoop) throws -> AsyncStream<DaemonSignal> {
        var ends: [Int32] = [-1, -1]
        try systemCall("make a socket pair") { socketpair(AF_UNIX, SocketType.stream, 0, &ends) }
        let source = ends[0]
        sink.store(ends[1], ordering: .relaxed)
        let (stream, continuation) = AsyncStream<DaemonSignal>.makeStream()
        loop.execute {
            do {
                try loop.watch(source, for: .readable) { _ in
                    var number: UInt8 = 0
                    while recv(source, &number, 1, 0) == 1 { continuation.yield(number == SIGHUP ? .reload : .stop) }
                }
            } catch {
                // Stop now, since without this watch no signal could ever stop the daemon.
                Log.error("\(error)")
                continuation.yield(.stop)
            }
        }
        for number in [SIGPIPE, SIGXFSZ] { signal(number, SIG_IGN) }
        for number in [SIGTERM, SIGINT, SIGHUP] {
            signal(number) { number in
                let saved = errno
                var byte = UInt8(truncatingIfNeeded: number)
                _ = write(DaemonSignal.sink.load(ordering: .relaxed), &byte, 1)
                errno = saved
            }
        }
        return stream
    }
}
