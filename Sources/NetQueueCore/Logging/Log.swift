import FoundationEssentials
import Glibc
import NetQueueSystem
import Synchronization

/// The log of the daemon, its HTTP server and its gateways: one line for each event, on standard error. Logging never
/// blocks on the reader.
///
/// Control characters are escaped, so a message may quote outside text. It must not hold a secret.
package enum Log {
    /// The raw values are syslog's priorities.
    package enum Level: Int, CaseIterable, Sendable {
        case error = 3
        case warning = 4
        case info = 6
        case debug = 7
    }

    private static let threshold = Atomic(Level.info.rawValue)
    private static let writer = LogWriter(descriptor: STDERR_FILENO, style: isJournal ? .journal : .dated)

    /// The least important level that is written.
    package static var level: Level {
        get { Level(rawValue: threshold.load(ordering: .relaxed)) ?? .info }
        set { threshold.store(newValue.rawValue, ordering: .relaxed) }
    }

    package static func error(_ message: @autoclosure () -> String) { write(.error, message()) }
    package static func warning(_ message: @autoclosure () -> String) { write(.warning, message()) }
    package static func info(_ message: @autoclosure () -> String) { write(.info, message()) }
    package static func debug(_ message: @autoclosure () -> String) { write(.debug, message()) }

    package static func write(_ level: Level, _ message: @autoclosure () -> String) {
        if level.rawValue <= threshold.load(ordering: .relaxed) { writer.add(message(), at: level) }
    }

    /// Waits, for a second at most, until everything is written. Call it before the process exits.
    package static func flush() { writer.flush(within: .seconds(1)) }

    /// Whether standard error is still the stream that systemd connected (see systemd.exec, `$JOURNAL_STREAM`).
    private static var isJournal: Bool {
        var status = stat()
        guard let stream = getenv("JOURNAL_STREAM"), fstat(STDERR_FILENO, &status) == 0 else { return false }
        return String(cString: stream) == "\(status.st_dev):\(status.st_ino)"
    }
}

/// Writes the lines of ``Log`` in batches, from its own thread. If the reader stalls, lines are dropped and counted.
final class LogWriter: Sendable {
    enum Style {
        /// "<4>message": the journal adds the time, and reads the priority (see sd-daemon).
        case journal
        /// "2030-01-02T03:04:05.678Z warning: message".
        case dated
    }

    private struct Record {
        let level: Log.Level
        let time: Date
        let message: String
    }

    private struct Buffer {
        var lines: [Record] = []
        var size = 0
        var dropped = 0
        var isBeingWritten = false
    }

    private static let capacity = 1 << 20
    /// The pause after each write, in microseconds, so that a busy daemon seldom has to wake this thread.
    private static let coalescingInterval: UInt32 = 10000

    private let descriptor: Int32
    private let style: Style
    private let buffer = Mutex(Buffer())
    /// Nil if no thread could be started, and then callers write for themselves.
    private let executor = try? BlockingExecutor(name: "netqueue-log")

    init(descriptor: Int32, style: Style) {
        self.descriptor = descriptor
        self.style = style
    }

    func add(_ message: String, at level: Log.Level) {
        let line = Record(level: level, time: Date(), message: message)
        let isFirst = buffer.withLock { buffer in
            if buffer.size < Self.capacity {
                buffer.lines.append(line)
                buffer.size += message.utf8.count + MemoryLayout<Record>.size
            } else {
                buffer.dropped += 1
            }
            return !exchange(&buffer.isBeingWritten, with: true)
        }
        guard isFirst else { return }
        if let executor { executor.execute { self.drain() } } else { drain() }
    }

    func flush(within limit: Duration) {
        let deadline = ContinuousClock.now + limit
        while buffer.withLock({ $0.isBeingWritten }), ContinuousClock.now < deadline { usleep(1000) }
    }

    private func drain() {
        while true {
            var batch = buffer.withLock { exchange(&$0, with: Buffer(isBeingWritten: !$0.lines.isEmpty)) }
            if batch.lines.isEmpty { return }
            if batch.dropped > 0 {
                let note = "dropped \(batch.dropped.counting("line")), since the log was not read fast enough"
                batch.lines.append(Record(level: .warning, time: Date(), message: note))
            }
            write(text(of: batch.lines))
            usleep(Self.coalescingInterval)
        }
    }

    private func text(of lines: [Record]) -> [UInt8] {
        var text = ""
        var prefix = ""
        var previous: Record?
        for line in lines {
            // Formatting a date is the slowest step, so lines of the same millisecond and level share a prefix.
            if previous?.level != line.level || previous?.time.milliseconds != line.time.milliseconds {
                prefix = style == .journal ? "<\(line.level.rawValue)>" : "\(RFC3339.format(line.time)) \(line.level): "
                previous = line
            }
            text += prefix
            text += line.message.printable
            text += "\n"
        }
        return Array(text.utf8)
    }

    /// Ignores a write error, since there is nowhere to report it.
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
