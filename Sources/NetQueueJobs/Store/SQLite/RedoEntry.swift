import FoundationEssentials
import NetQueueSystem

/// The changes of one transaction of a ``SQLiteJobStore``, as an entry of its ``RedoLog``.
///
/// Each change gives the whole new value of a row, so replaying it is idempotent, and needs no earlier entry.
package struct RedoEntry {
    package enum Change: Equatable {
        case job(record: Data)
        /// Removes the job's payloads too.
        case removal(sequence: Int)
        case payload(Payload?, JobPart, sequence: Int)
        case metadata(Data?, name: String)
    }

    /// The number that starts a change. The raw values are stored.
    private enum Kind: Int {
        case end, job, removal, request, response, metadata
    }

    private static let format = 2
    private static let largestReservation = 128 << 10

    private var writer = RecordWriter(version: format)

    package init() {}

    package mutating func add(_ change: Change) {
        switch change {
        case .job(let record):
            writer.write(Kind.job.rawValue)
            writer.write(record)
        case .removal(let sequence):
            writer.write(Kind.removal.rawValue)
            writer.write(sequence)
        case .payload(let payload, let part, let sequence):
            writer.write((part == .request ? Kind.request : .response).rawValue)
            writer.write(sequence)
            writer.write(payload != nil)
            guard let payload else { return }
            writer.write(payload.encodedHeaders)
            writer.write(payload.inlineBody)
        case .metadata(let value, let name):
            writer.write(Kind.metadata.rawValue)
            writer.write(name)
            writer.write(value != nil)
            if let value { writer.write(value) }
        }
    }

    /// Returns the entry's bytes, and starts the next entry.
    package mutating func finish() -> Data {
        writer.write(Kind.end.rawValue)
        // The next entry is likely to be as large, and growing into that would copy it several times.
        let next = RecordWriter(version: Self.format, capacity: min(writer.count * 5 / 4, Self.largestReservation))
        return exchange(&writer, with: next).data
    }

    package static func changes(in entry: Data) throws(RecordError) -> [Change] {
        var reader = try RecordReader(entry, version: format)
        var changes: [Change] = []
        while true {
            guard let kind = Kind(rawValue: try reader.int()) else { throw .damaged }
            switch kind {
            case .end:
                return changes
            case .job:
                changes.append(.job(record: try reader.data()))
            case .removal:
                changes.append(.removal(sequence: try reader.int()))
            case .request, .response:
                let sequence = try reader.int()
                let payload =
                    try reader.bool() ? Payload(encodedHeaders: try reader.data(), inlineBody: try reader.data()) : nil
                changes.append(.payload(payload, kind == .request ? .request : .response, sequence: sequence))
            case .metadata:
                let name = try reader.string()
                changes.append(.metadata(try reader.bool() ? try reader.data() : nil, name: name))
            }
        }
    }
}
