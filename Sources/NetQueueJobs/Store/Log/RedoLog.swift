import FoundationEssentials
import Glibc
import NetQueueSystem

/// The new contents of some files, by path within a store. Nil removes the file.
typealias FileChanges = [String: Data?]

/// A log of changes to files, with one frame for each transaction: `marker | length | checked record`.
///
/// The marker is random and is part of the log's name. So frames can be found again after a bad spot, and no
/// request's body can pass for one.
final class RedoLog {
    struct Contents {
        /// The last version of each file.
        var changes: FileChanges = [:]
        /// Whether a bad frame has good ones after it. One at the very end was cut off, and never acknowledged.
        var hasGap = false
    }

    private static let format = 1
    private static let prefix = "log-"
    private static let markerSize = 16
    /// Space that is kept allocated past the last frame, so that removals can be logged on a disk that is quite full.
    private static let headroom = 64 << 10

    private let file: File
    private let marker: Data
    /// Where the last good frame ends.
    private(set) var size = 0

    var path: String { file.path }

    init(in folder: String) throws {
        let existing = try Files.names(in: folder).sorted().first {
            $0.hasPrefix(Self.prefix) && $0.utf8.count == Self.prefix.count + Self.markerSize
        }
        let name = existing ?? Self.prefix + Entropy.bytes(Self.markerSize / 2).hex
        marker = Data(name.utf8.suffix(Self.markerSize))
        file = try File(folder + "/" + name, flags: O_RDWR | O_CREAT)
        if existing == nil { try Files.syncFolder(folder) }
    }

    /// Reads the whole log. Call it before the first append.
    func read() throws -> Contents {
        let data = try file.read(at: 0, count: file.size())
        var contents = Contents()
        var position = 0
        while position < data.count {
            guard let (changes, end) = try frame(at: position, in: data) else {
                position += 1
                position = data[position...].firstRange(of: marker)?.lowerBound ?? data.count
                continue
            }
            if position > size { contents.hasGap = true }
            for (path, image) in changes { contents.changes.updateValue(image, forKey: path) }
            (position, size) = (end, end)
        }
        return contents
    }

    /// Returns once the changes would survive a power cut.
    func append(_ changes: FileChanges, mayUseHeadroom: Bool) throws {
        var writer = RecordWriter(version: Self.format)
        writer.write(changes) { writer, change in
            writer.write(change.key)
            writer.write(change.value != nil)
            if let image = change.value { writer.write(image) }
        }
        let record = writer.checkedData
        let frame = marker + Data(length: record.count) + record
        let needed = size + frame.count + (mayUseHeadroom ? 0 : Self.headroom)
        if try file.size() < needed { try file.allocate(needed) }
        do {
            try systemCall("seek in \(path)") { lseek(file.descriptor, size, SEEK_SET) }
            try file.write(frame)
            try file.sync()
            size += frame.count
        } catch {
            // If this fails too, the next frame overwrites what is left.
            ftruncate(file.descriptor, size)
            throw error
        }
    }

    func empty() throws {
        try systemCall("empty \(path)") { ftruncate(file.descriptor, 0) }
        size = 0
        try file.sync()
    }

    private func frame(at position: Int, in data: Data) throws -> (changes: [(String, Data?)], end: Int)? {
        let start = position + Self.markerSize + Data.lengthSize
        guard data[position...].starts(with: marker), let length = data[(position + Self.markerSize)...].length,
            length <= data.count - start
        else { return nil }
        do {
            var reader = try RecordReader(checked: data[start..<start + length], version: Self.format)
            return (try reader.list { (try $0.string(), try $0.bool() ? try $0.data() : nil) }, start + length)
        } catch RecordError.damaged {
            return nil
        }
    }
}
