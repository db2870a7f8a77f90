import FoundationEssentials
import NetQueueJobs
import NetQueueSystem

/// The last failure that has been reported. It is kept in the store, so that a crash loses none.
struct Watermark: Equatable {
    static let metadataKey = "notified"
    private static let format = 1

    var time = QueueTime.distantPast
    var sequence = 0

    var note: Data {
        var writer = RecordWriter(version: Self.format)
        writer.write(time.microseconds)
        writer.write(sequence)
        return writer.checkedData
    }
}

extension Watermark {
    /// Without a sound note every failed job is reported: better twice than never.
    init(note: Data?) throws {
        self.init()
        guard let note else { return }
        let stored = try RecordError.nilIfDamaged {
            var reader = try RecordReader(checked: note, version: Self.format)
            return Watermark(time: try reader.time(), sequence: try reader.int())
        }
        self = stored ?? self
    }
}
