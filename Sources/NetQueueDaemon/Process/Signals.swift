import Glibc
import NetQueueCore
import NetQueueHTTPServer
import NetQueueSystem
import Synchronization

/// The signals that the daemon acts on.
enum Signal: Sendable {
    /// SIGTERM or SIGINT.
    case stop
    /// SIGHUP.
    case reload

    /// A handler can do little but write to a descriptor. Unlike signalfd, that needs nothing of other threads' masks.
    private static let sink = Atomic<Int32>(-1)

    /// Catches the signals from now on, and ignores SIGPIPE and SIGXFSZ so that they become errors. Call this once.
    static func stream() throws -> AsyncStream<Signal> {
        let loop = try EventLoop.shared()
        let (source, sink) = try makeSocketPair()
        Self.sink.store(sink, ordering: .relaxed)
        let (stream, continuation) = AsyncStream<Signal>.makeStream()
        loop.execute {
            do {
                try loop.watch(source, for: .readable) { _ in
                    var number: UInt8 = 0
                    while recv(source, &number, 1, 0) == 1 { continuation.yield(number == SIGHUP ? .reload : .stop) }
                }
            } catch {
                // A daemon that could never be told to stop had better not start.
                Log.error("\(error)")
                continuation.yield(.stop)
            }
        }
        for number in [SIGPIPE, SIGXFSZ] { signal(number, SIG_IGN) }
        for number in [SIGTERM, SIGINT, SIGHUP] {
            signal(number) { number in
                let saved = errno
                var byte = UInt8(truncatingIfNeeded: number)
                _ = write(Signal.sink.load(ordering: .relaxed), &byte, 1)
                errno = saved
            }
        }
        return stream
    }

    private static func makeSocketPair() throws(SystemError) -> (Int32, Int32) {
        var ends: [Int32] = [-1, -1]
        try systemCall("make a socket pair") { socketpair(AF_UNIX, SocketType.stream, 0, &ends) }
        return (ends[0], ends[1])
    }
}
