import FoundationEssentials
import Glibc
import NetQueueSystem

/// The new contents of some files, by path within a store. Nil removes the file.
typealias FileChanges = [String: Data?]

/// The write-ahead log of ``LoggedFiles``, with one frame for each transaction: `marker | length | checked record`.
///
/// The marker is random, and is kept in the log's file name. It lets a reader find the next frame after damage, and no
/// request body can imitate it.
final class RedoLog {
    struct Contents {
        /// The last version of each file.
        var changes: FileChanges = [:]
        /// Whether good frames follow a bad one. A bad last frame is only a torn write, which was never acknowledged.
        var hasGap = false
    }

    private static let format = 1
    private static let prefix = "log-"
    private static let markerSize = 16
    /// Space kept allocated after the last frame, so that removals can still be logged on a full disk.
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
        let name = existing ?? Self.prefix + SecureRandom.bytes(Self.markerSize / 2).hex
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
            contents.changes.merge(changes) { $1 }
            position = end
            size = end
        }
        return contents
    }

    /// Appends one frame and fsyncs it. This is where a commit of ``FileJobStore`` becomes durable.
    func append(_ changes: FileChanges, mayUseHeadroom: Bool) throws {
        var writer = RecordWriter(version: Self.format)
        writer.write(changes) { writer, change in
            writer.write(change.key)
            writer.write(change.value != nil)
            if let contents = change.value { writer.write(contents) }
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

    func truncate() throws {
        try systemCall("empty \(path)") { ftruncate(file.descriptor, 0) }
        size = 0
        try file.sync()
    }

    private func frame(at position: Int, in data: Data) throws -> (changes: [(String, Data?)], end: Int)? {
        let start = position + Self.markerSize + Data.lengthSize
        guard data[position...].starts(with: marker), let length = data[(position + Self.markerSize)...].length,
            length <= data.count - start
        else { return nil }
        return try RecordError.nilIfDamaged {
            var reader = try RecordReader(checked: data[start..<start + length], version: Self.format)
            return (try reader.list { (try $0.string(), try $0.bool() ? try $0.data() : nil) }, start + length)
        }
    }
}
