import FoundationEssentials
import NetQueueSystem

/// The log that a ``FileJobStore`` of format 1 left. It is read once, when the store is migrated.
///
/// It has one frame for each transaction: `marker | length | checked record`. The marker is random, and is the end of
/// the file's name. It lets a reader find the next frame after damage.
struct Format1Log {
    private static let prefix = "log-"
    private static let markerSize = 16

    let path: String
    /// The last version of each file.
    private(set) var changes: FileChanges = [:]
    /// Whether good frames follow a bad one. A bad last frame is only a torn write, which was never acknowledged.
    private(set) var hasGap = false

    /// Reads the folder's log, or returns nil if it has none.
    init?(in folder: String) throws {
        let name = try Files.names(in: folder).sorted().first {
            $0.hasPrefix(Self.prefix) && $0.utf8.count == Self.prefix.count + Self.markerSize
        }
        guard let name, let data = try Files.read(folder + "/" + name) else { return nil }
        path = folder + "/" + name
        let marker = Data(name.utf8.suffix(Self.markerSize))
        var position = 0
        var goodEnd = 0
        while position < data.count {
            guard data[position...].starts(with: marker), let frame = try Self.frame(at: position, in: data) else {
                position = data[(position + 1)...].firstRange(of: marker)?.lowerBound ?? data.count
                continue
            }
            if position > goodEnd { hasGap = true }
            changes.merge(frame.changes) { $1 }
            position = frame.end
            goodEnd = frame.end
        }
    }

    private static func frame(at position: Int, in data: Data) throws -> (changes: FileChanges, end: Int)? {
        let start = position + markerSize + Data.lengthSize
        guard let length = data[(position + markerSize)...].length, length <= data.count - start else { return nil }
        return try RecordError.nilIfDamaged {
            var reader = try RecordReader(checked: data[start..<start + length], version: 1)
            return (try reader.fileChanges(), start + length)
        }
    }
}
