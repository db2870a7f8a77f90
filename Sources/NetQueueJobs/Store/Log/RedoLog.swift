import FoundationEssentials
import Glibc
import NetQueueSystem

/// The durable log of the SQLite and File stores. A commit is one entry, and costs one write and one sync.
///
/// The store applies each entry to its database or files without syncing them. When the log ``isFull``, the store syncs
/// those, which is a checkpoint, and the log starts a new lap from its top. After a crash the store replays the latest
/// lap. Replay must be idempotent, since the crash may have come between the checkpoint and the new lap.
///
/// The file grows in steps of zeros and is then reused, so that a sync changes no metadata. See ``LogFormat``.
package final class RedoLog {
    /// Opens the log's file for writing.
    package typealias OpenFile = (_ path: String) throws -> any BlockFile

    static let fileName = "log"
    // These three count blocks.
    private static let smallestSize = 16
    private static let largestStep = 128
    private static let bufferSize = 32

    let path: String
    /// What was wrong with the current lap when the log was opened.
    private(set) var damage: LogContents.Damage?

    private let capacity: Int
    private let openFile: OpenFile
    /// Opened by the first write, so that a store that is refused is left as it was.
    private var openedFile: (any BlockFile)?
    private var lap: UInt64
    /// Whether block 0 is known to hold `lap`. Until it does, the previous lap must not be overwritten.
    private var hasBegunLap = true
    /// The block after the last entry.
    private var end: Int
    private var fileBlocks: Int
    private let buffer = UnsafeMutableRawBufferPointer.allocate(
        byteCount: bufferSize * LogFormat.blockSize, alignment: LogFormat.blockSize)

    /// Finds the end of the folder's log, and writes nothing. The log is full once it holds `capacity` bytes.
    init(in folder: String, capacity: Int, openFile: @escaping OpenFile) throws {
        path = folder + "/" + Self.fileName
        self.capacity = max(Self.smallestSize, capacity / LogFormat.blockSize)
        self.openFile = openFile
        let (data, isWhole) = try Self.read(path, upTo: .max)
        fileBlocks = data.count / LogFormat.blockSize
        let contents = LogContents(parsing: data)
        lap = contents.lap
        end = contents.end
        damage = isWhole ? contents.damage : .lostEntries
    }

    deinit { buffer.deallocate() }

    /// Whether the file is missing, or has nothing of a log in it. Call ``erase()`` before appending to it.
    var isBlank: Bool { lap == 0 }
    var isEmpty: Bool { end == 1 && damage == nil }
    /// How many bytes the current lap takes.
    var size: Int { end * LogFormat.blockSize }
    /// Whether a checkpoint is due. More can still be appended, so an entry of any size fits.
    var isFull: Bool { end >= capacity }

    /// Reads the entries of the current lap, and says whether they are all there.
    func entries() throws -> (entries: [Data], areComplete: Bool) {
        guard end > 1 else { return ([], true) }
        let contents = LogContents(parsing: try Self.read(path, upTo: end * LogFormat.blockSize).data)
        guard contents.lap == lap else { return ([], false) }
        return (contents.entries, contents.end == end && contents.damage != .lostEntries)
    }

    /// Appends an entry and syncs it. This is where a commit becomes durable. If it throws, the entry is withdrawn.
    ///
    /// It fails for lack of space unless `headroom` more bytes are allocated after the entry.
    func append(_ entry: Data, headroom: Int = 0) throws {
        if !hasBegunLap { try beginLap() }
        let label = try label(for: entry, at: end)
        try grow(toHold: label.blocks.upperBound + headroom / LogFormat.blockSize)
        do {
            try write(entry, as: label)
        } catch {
            withdraw(label.blocks)
            throw error
        }
        end = label.blocks.upperBound
    }

    /// Starts a new lap. Call it only once all entries are durable elsewhere.
    func restart() throws {
        lap += 1
        end = 1
        damage = nil
        hasBegunLap = false
        try beginLap()
        // Give back what one very large entry took.
        if fileBlocks > capacity + 2 * Self.largestStep { try truncate(toBlocks: capacity) }
    }

    /// Starts a new lap in a small file that holds nothing of earlier laps, such as the bodies of removed jobs.
    func erase() throws {
        let isNew = isBlank
        try restart()
        if isNew { try Files.syncFolder(Files.folder(of: path)) }
        guard fileBlocks > 1 else { return }
        try truncate(toBlocks: min(fileBlocks, Self.smallestSize))
        try writeZeros(to: 1..<fileBlocks)
        try file().sync()
    }

    private func file() throws -> any BlockFile {
        if let openedFile { return openedFile }
        let file = try openFile(path)
        openedFile = file
        return file
    }

    private func beginLap() throws {
        try write(Data(), as: label(for: Data(), at: 0))
        fileBlocks = max(fileBlocks, 1)
        hasBegunLap = true
    }

    private func label(for entry: Data, at block: Int) throws -> LogFormat.Label {
        guard let length = UInt32(exactly: entry.count) else { throw SystemError("append to \(path)", code: EFBIG) }
        return LogFormat.Label(
            lap: lap, firstBlock: UInt32(block), length: length, tag: UInt32(truncatingIfNeeded: SecureRandom().next()))
    }

    private func write(_ entry: Data, as label: LogFormat.Label) throws {
        try write(label.blocks) { LogFormat.encode(entry, as: label, from: $0, into: $1) }
        try file().sync()
    }

    private func writeZeros(to blocks: Range<Int>) throws {
        try write(blocks) { $1.fillWithZeros() }
    }

    private func write(_ blocks: Range<Int>, fill: (_ block: Int, UnsafeMutableRawBufferPointer) -> Void) throws {
        for block in stride(from: blocks.lowerBound, to: blocks.upperBound, by: Self.bufferSize) {
            let size = min(Self.bufferSize, blocks.upperBound - block) * LogFormat.blockSize
            let part = UnsafeMutableRawBufferPointer(rebasing: buffer[..<size])
            fill(block, part)
            try file().write(UnsafeRawBufferPointer(part), at: block * LogFormat.blockSize)
        }
    }

    /// Destroys an entry whose write or sync failed. It may have reached the disk, and its jobs are being refused.
    ///
    /// If the disk takes neither the zeros nor the truncation, the next entry or lap overwrites it.
    private func withdraw(_ blocks: Range<Int>) {
        do {
            try writeZeros(to: blocks)
            try file().sync()
        } catch {
            try? truncate(toBlocks: blocks.lowerBound)
            try? file().sync()
        }
    }

    /// Extends the file with zeros, which the next entry's sync makes durable.
    private func grow(toHold blocks: Int) throws {
        guard blocks > fileBlocks else { return }
        let step = min(max(fileBlocks, Self.smallestSize), Self.largestStep, max(capacity - fileBlocks, 0))
        let wanted = max(blocks, fileBlocks + step)
        do {
            // The file may have been cut short within the last entry's block, which must not be overwritten.
            try writeZeros(to: max(fileBlocks, end)..<wanted)
            fileBlocks = wanted
        } catch  where error.meansDiskFull {
            fileBlocks = try file().size() / LogFormat.blockSize
            if fileBlocks < blocks { throw error }
        }
    }

    private func truncate(toBlocks count: Int) throws {
        try file().truncate(to: count * LogFormat.blockSize)
        fileBlocks = count
    }

    /// Reads the start of the file. A block that the disk cannot read comes back as zeros.
    private static func read(_ path: String, upTo limit: Int) throws -> (data: Data, isWhole: Bool) {
        guard Files.exists(path) else { return (Data(), true) }
        let file = try File(path)
        let size = min(try file.size(), limit)
        func readIfPossible(at offset: Int, count: Int) throws -> Data? {
            do {
                return try file.read(at: offset, count: count)
            } catch let error as SystemError where error.isUnreadableBlock {
                return nil
            }
        }
        if let data = try readIfPossible(at: 0, count: size) { return (data, true) }
        var data = Data()
        for offset in stride(from: 0, to: size, by: LogFormat.blockSize) {
            data += try readIfPossible(at: offset, count: LogFormat.blockSize) ?? Data(count: LogFormat.blockSize)
        }
        return (data, false)
    }
}
