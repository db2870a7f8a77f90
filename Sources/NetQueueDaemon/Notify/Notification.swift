import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

/// What the `[notify]` command reads on its standard input. It holds no path, query, header or key.
struct Notification: Encodable {
    static let mostJobs = 100

    let format = 1
    let host = ProcessInfo.processInfo.hostName
    let at = Date()
    /// One line for a person.
    var summary = ""
    /// How many jobs have failed since the last notification.
    var failedCount = 0
    /// The first of them.
    var failed: [EventView] = []
    var problems: [StatusView.Problem] = []

    var isEmpty: Bool { failedCount == 0 && problems.isEmpty }

    func encoded() throws -> Data {
        var copy = self
        let failures = failedCount > 0 ? ["\(failedCount.counting("job")) failed."] : []
        let others = problems.count > 1 ? ["And \((problems.count - 1).counting("other problem"))."] : []
        copy.summary = (failures + problems.prefix(1).map(\.cause) + others).joined(separator: " ").printable
        return try WireCoding.encode(copy) + "\n".utf8
    }
}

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
