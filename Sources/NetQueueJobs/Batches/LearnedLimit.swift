import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// What a 413 or a 415 has shown that a destination will not take. It is a row of metadata, so it outlasts a restart.
struct LearnedLimit: Equatable, Sendable {
    /// After this long the route's own settings are tried again, since the server's may have changed.
    fileprivate static let lifetime = Duration.seconds(86400)
    fileprivate static let format = 1

    fileprivate let name: String

    /// The largest joined body that batches for one path may have.
    static func size(at destination: Destination, path: String) -> LearnedLimit {
        LearnedLimit(name: "batch-size-\(Digest(of: Data("\(destination) \(path.cut(at: "?")?.before ?? path)".utf8)))")
    }

    /// It has a value if the destination refuses compressed bodies.
    static func noCompression(at destination: Destination) -> LearnedLimit {
        LearnedLimit(name: "no-gzip-\(Digest(of: Data(destination.description.utf8)))")
    }
}

extension JobStateMachine {
    /// Nil if none is known. One that is damaged is simply learned again.
    func value(of limit: LearnedLimit) throws -> Int? {
        guard let stored = try store.metadata(limit.name) else { return nil }
        let known = try RecordError.nilIfDamaged {
            var reader = try RecordReader(checked: stored, version: LearnedLimit.format)
            return (value: try reader.int(), until: try reader.time())
        }
        return known.flatMap { $0.until > clock.now ? $0.value : nil }
    }

    /// Stores a limit, unless a lower one is known.
    func learn(_ limit: LearnedLimit, is value: Int) throws {
        var writer = RecordWriter(version: LearnedLimit.format)
        writer.write(min(value, try self.value(of: limit) ?? value))
        writer.write((now + LearnedLimit.lifetime).microseconds)
        try store.setMetadata(writer.checkedData, for: limit.name)
    }
}
