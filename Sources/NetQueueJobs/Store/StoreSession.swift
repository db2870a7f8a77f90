import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The state that a SQLite or File store keeps between runs, as one metadata value: the anchor of the queue's clock,
/// and whether the last shutdown was clean.
struct StoreSession {
    static let metadataKey = "session"
    private static let format = 1

    let clock: QueueClock
    private(set) var recoveredAt: QueueTime?
    /// Whether the stored value already tells the next start of a crash.
    let followsCrash: Bool
    private var isClean = false
    private var savedAt = QueueTime.distantPast

    init(resuming stored: Data?, time: any TimeSource) throws {
        guard let stored,
            var reader = try RecordError.nilIfDamaged({ try RecordReader(checked: stored, version: Self.format) })
        else {
            // Queue time starts at the wall clock's, so after a lost anchor it resumes close to where it was.
            clock = QueueClock(time, startingAt: QueueTime(microseconds: time.now.milliseconds * 1000))
            followsCrash = stored != nil
            recoveredAt = followsCrash ? clock.now : nil
            return
        }
        clock = QueueClock(time, resuming: try QueueClock.Anchor(from: &reader))
        let earlierRecovery = try reader.optionalTime()
        followsCrash = try !reader.bool()
        recoveredAt = followsCrash ? clock.now : earlierRecovery
    }

    /// The value to write in the current transaction, or nil if the stored one is recent enough.
    mutating func recordIfStale() -> Data? {
        guard clock.now >= savedAt + QueueClock.Anchor.lifetime else { return nil }
        let anchor = clock.anchor
        savedAt = anchor.time
        var writer = RecordWriter(version: Self.format)
        anchor.write(to: &writer)
        writer.write(optional: recoveredAt?.microseconds)
        writer.write(isClean)
        return writer.checkedData
    }

    /// Marks the shutdown as clean, unless claims remain: an outcome that was not recorded counts as a crash.
    mutating func end(leavingClaims: Bool) {
        isClean = !leavingClaims
        markStale()
    }

    /// Counts the last run as a crash, when its own record of how it ended may be lost.
    mutating func assumeCrash() { recoveredAt = clock.now }

    mutating func markStale() { savedAt = .distantPast }
}
