import FoundationEssentials
import Glibc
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
            write(text(of: batch.lines))
            usleep(Self.gatheringTime)
        }
    }

    private func text(of lines: [Line]) -> [UInt8] {
        var text = ""
        var start: (level: Log.Level, time: Int, text: String)?
        for line in lines {
            // A busy daemon logs many lines in each millisecond, and writing a date takes longer than the rest.
            if start?.level != line.level || start?.time != line.time.milliseconds {
                let prefix =
                    style == .journal ? "<\(line.level.rawValue)>" : "\(RFC3339.format(line.time)) \(line.level): "
                start = (line.level, line.time.milliseconds, prefix)
            }
            text += start?.text ?? ""
            text += line.message.printable
            text += "\n"
        }
        return Array(text.utf8)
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
