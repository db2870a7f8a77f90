import NetQueueCore
import NetQueueSystem

/// The state that only some jobs have. Each kind is stored as a tagged section at the end of the job's record.
///
/// A job without any, and without a newer option, keeps record format 1, so a daemon of release 0.1.0 that shares the
/// store can still deliver it.
package struct JobSections: Equatable, Sendable {
    /// The raw values are stored.
    private enum Tag: Int {
        case batch = 1
        case transfer = 16
        case cleanup = 17
        case meteredUntil = 6
        case listedDependents = 18
    }

    /// When a job that waits for an unmetered link goes anyway.
    var meteredUntil: QueueTime?
    /// How many jobs have this one as a parent other than their first; see `DependentList.swift`.
    var listedDependents = 0

    var batch: BatchState?
    var transfer: TransferState?
    var cleanup: CleanupOrigin?

    package init() {}

    init(from reader: inout RecordReader) throws {
        while case let number = try reader.int(), number != 0 {
            switch try Tag(rawValue: number).orThrow(RecordError.unknownValue) {
            case .batch: batch = try BatchState(from: &reader)
            case .transfer: transfer = try TransferState(from: &reader)
            case .cleanup: cleanup = CleanupOrigin(hasLeftOrigin: try reader.bool())
            case .meteredUntil: meteredUntil = try reader.time()
            case .listedDependents: listedDependents = try reader.int()
            }
        }
    }

    var isEmpty: Bool { self == JobSections() }

    /// Writes each section that is set as its tag and its fields, and then a zero.
    func write(to writer: inout RecordWriter) {
        if let batch {
            writer.write(Tag.batch.rawValue)
            batch.write(to: &writer)
        }
        if let meteredUntil {
            writer.write(Tag.meteredUntil.rawValue)
            writer.write(meteredUntil.microseconds)
        }
        if listedDependents > 0 {
            writer.write(Tag.listedDependents.rawValue)
            writer.write(listedDependents)
        }
        if let transfer {
            writer.write(Tag.transfer.rawValue)
            transfer.write(to: &writer)
        }
        if let cleanup {
            writer.write(Tag.cleanup.rawValue)
            writer.write(cleanup.hasLeftOrigin)
        }
        writer.write(0)
    }
}
