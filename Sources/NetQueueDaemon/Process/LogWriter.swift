import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem
import Synchronization

/// Writes lines from a thread of its own, many at a time. If the reader stalls, lines are dropped and counted.
final class LogWriter: Sendable {
    enum Style {
        /// "<4>message": the journal adds the time, and reads the priority (see sd-daemon).
        case journal
        /// "2030-01-02T03:04:05.678Z warning: message".
        case dated
    }

    private struct Line {
        let level: Log.Level
        let time: Date
        let message: String
    }

    private struct Backlog {
        var lines: [Line] = []
        var size = 0
        var dropped = 0
        var isBeingWritten = false
    }

    private static let capacity = 1 << 20
    /// The pause after each write, in microseconds, so that a busy daemon wakes this thread seldom.
    private static let gatheringTime: UInt32 = 10000

    private let descriptor: Int32
    private let style: Style
    private let backlog = Mutex(Backlog())
    /// Nil if no thread could be started, and then callers write for themselves.
    private let executor = try? BlockingExecutor(name: "netqueue-log")

    init(descriptor: Int32, style: Style) {
        self.descriptor = descriptor
        self.style = style
    }

    func add(_ message: String, at level: Log.Level) {
        let line = Line(level: level, time: Date(), message: message)
        let isFirst = backlog.withLock { backlog in
            if backlog.size < Self.capacity {
                backlog.lines.append(line)
                backlog.size += message.utf8.count + MemoryLayout<Line>.size
            } else {
                backlog.dropped += 1
            }
            return !exchange(&backlog.isBeingWritten, with: true)
        }
        guard isFirst else { return }
        if let executor { executor.execute { self.writeBacklog() } } else { writeBacklog() }
    }

    func flush(within limit: Duration) {
        let deadline = ContinuousClock.now + limit
        while backlog.withLock({ $0.isBeingWritten }), ContinuousClock.now < deadline { usleep(1000) }
    }

    private func writeBacklog() {
        while true {
            var batch = backlog.withLock { exchange(&$0, with: Backlog(isBeingWritten: !$0.lines.isEmpty)) }
            if batch.lines.isEmpty { return }
            if batch.dropped > 0 {
                let note = "dropped \(batch.dropped.counting("line")), since the log was not read fast enough"
                batch.lines.append(Line(level: .warning, time: Date(), message: note))
            }
            write(batch.lines.flatMap { text(of: $0).utf8 })
            usleep(Self.gatheringTime)
        }
    }

    private func text(of line: Line) -> String {
        switch style {
        case .journal: "<\(line.level.rawValue)>\(line.message.printable)\n"
        case .dated: "\(RFC3339.format(line.time)) \(line.level): \(line.message.printable)\n"
        }
    }

    /// A log that cannot be written has nowhere to say so.
    private func write(_ bytes: [UInt8]) {
        var rest = bytes[...]
        while !rest.isEmpty {
            let count = rest.withUnsafeBytes { Glibc.write(descriptor, $0.baseAddress, $0.count) }
            if count > 0 {
                rest = rest.dropFirst(count)
            } else if errno == EAGAIN {
                var query = pollfd(fd: descriptor, events: Int16(POLLOUT), revents: 0)
                poll(&query, 1, -1)
            } else if errno != EINTR {
                return
            }
        }
    }
}
