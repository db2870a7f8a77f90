import FoundationEssentials
import Glibc
import Synchronization

/// The daemon's log: one line an event, on standard error. No call waits for whoever reads it.
///
/// Control characters are written out, so a message may quote outside text. It must not hold a secret.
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
