import FoundationEssentials
import NetQueueJobs
import NetQueueSystem

/// The last failure that has been reported. It is kept in the store, so that a crash loses none.
struct Watermark: Equatable {
    static let noteName = "notified"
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
    init(note: Data?) {
        self.init()
        guard let note, var reader = try? RecordReader(checked: note, version: Self.format),
            let time = try? reader.time(), let sequence = try? reader.int()
        else { return }
        self.init(time: time, sequence: sequence)
    }
}
