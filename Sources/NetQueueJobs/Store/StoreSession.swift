import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// What a store with one owner carries from run to run: its clock's anchor, and whether it was closed cleanly.
struct StoreSession {
    static let metadataKey = "session"
    private static let format = 1

    let clock: QueueClock
    private(set) var recoveredAt: QueueTime?
    private var isClean = false
    private var renewedAt = QueueTime.distantPast

    init(resuming note: Data?, time: any TimeSource) throws {
        guard let note,
            var reader = try RecordError.nilIfDamaged({ try RecordReader(checked: note, version: Self.format) })
        else {
            // The timeline starts at the wall clock, so a lost anchor puts it back close to where it was.
            clock = QueueClock(time, startingAt: QueueTime(microseconds: time.now.milliseconds * 1000))
            recoveredAt = note == nil ? nil : clock.now
            return
        }
        clock = QueueClock(time, resuming: try QueueClock.Anchor(from: &reader))
        let earlierRecovery = try reader.optionalTime()
        recoveredAt = try reader.bool() ? earlierRecovery : clock.now
    }

    /// The note to write with the current transaction, if the stored one is out of date.
    mutating func renewal() -> Data? {
        guard clock.now >= renewedAt + QueueClock.Anchor.lifetime else { return nil }
        let anchor = clock.anchor
        renewedAt = anchor.time
        var writer = RecordWriter(version: Self.format)
        anchor.write(to: &writer)
        writer.write(optional: recoveredAt?.microseconds)
        writer.write(isClean)
        return writer.checkedData
    }

    /// A claim whose outcome could not be recorded is as good as a crash.
    mutating func end(leavingClaims: Bool) {
        isClean = !leavingClaims
        renewSoon()
    }

    mutating func renewSoon() { renewedAt = .distantPast }
}
