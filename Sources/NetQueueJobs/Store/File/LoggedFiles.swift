import FoundationEssentials
import Glibc
import NetQueueSystem

/// The new contents of some files, by path within a store. Nil removes the file.
typealias FileChanges = [String: Data?]

/// The files of a ``FileJobStore``, changed in atomic transactions that cost one fsync each.
///
/// A commit is appended and synced to a ``RedoLog``, and then written to the files without a sync. Once the log is
/// full, a checkpoint syncs the files and restarts it. After a power cut the log is replayed onto the files.
final class LoggedFiles {
    /// Up to this many files are synced one by one. Syncing the whole file system also waits for other programs' data.
    private static let maxIndividualSyncs = 16
    /// Space kept allocated after the log's last entry, so that removals can still be logged on a full disk.
    private static let headroom = 64 << 10
    private static let entryFormat = 2

    let folder: QueueFolder
    private let log: RedoLog
    /// The latest version of each file that is in the log.
    private var logged: FileChanges = [:]
    /// The files whose logged version has not been written to them yet.
    private var unwritten: Set<String> = []

    /// Reads the log. `isNewer` says whether a file is newer than its logged version, which is then not replayed.
    ///
    /// A ``Format1Log`` is checkpointed and removed. `expectsLog` is false for a folder that is new or of that format.
    init(
        in folder: QueueFolder, log: RedoLog, expectsLog: Bool, isNewer: (_ path: String, _ logged: Data) throws -> Bool
    ) throws {
        self.folder = folder
        self.log = log
        var isDamaged = log.damage != nil || (expectsLog && log.isBlank)
        var changes = FileChanges()
        for entry in try log.entries().entries {
            let found = try RecordError.nilIfDamaged {
                var reader = try RecordReader(entry, version: Self.entryFormat)
                return try reader.fileChanges()
            }
            if let found { changes.merge(found) { $1 } } else { isDamaged = true }
        }
        let older = expectsLog ? nil : try Format1Log(in: folder.path)
        changes.merge(older?.changes ?? [:]) { $1 }
        logged = try changes.filter { path, contents in try contents.map { try !isNewer(path, $0) } ?? true }
        unwritten = Set(logged.keys)

        let quarantine = Quarantine(in: folder.path)
        if isDamaged { try quarantine.keep(log.path, as: .log) }
        if log.isBlank { try folder.retryingOnFullDisk(log.erase) }
        guard let older else { return }
        if older.hasGap { try quarantine.keep(older.path, as: .log) }
        try folder.retryingOnFullDisk(checkpoint)
        try Files.remove(older.path)
        try Files.syncFolder(folder.path)
    }

    /// The file names in a subfolder, including changes that are only in the log so far.
    func names(in subfolder: String) throws -> Set<String> {
        var names = Set(try Files.names(in: location(subfolder)))
        for (path, contents) in logged where Files.folder(of: path) == subfolder {
            let name = String(path.dropFirst(subfolder.count + 1))
            if contents == nil { names.remove(name) } else { names.insert(name) }
        }
        return names
    }

    func read(_ path: String) throws -> Data? {
        if let contents = logged[path] { return contents }
        return try Files.read(location(path))
    }

    /// A file's contents if the log has them, in which case the file itself may be behind.
    func loggedContents(of path: String) -> Data? { logged[path] ?? nil }

    func location(_ path: String) -> String { folder.path + "/" + path }

    /// Syncs the changes to the log, and then applies them. If it throws, none was made. Set `mayUseHeadroom` only for
    /// changes that free space or take next to none.
    func commit(_ changes: FileChanges, mayUseHeadroom: Bool) throws {
        do {
            if !unwritten.isEmpty || log.isFull || log.damage != nil { try checkpoint() }
        } catch  where error.meansDiskFull {
            // Carry on, since this commit may be the one that frees space.
            try folder.releaseReserve()
        }
        var entry = RecordWriter(version: Self.entryFormat)
        entry.write(changes)
        do {
            try log.append(entry.data, headroom: mayUseHeadroom ? 0 : Self.headroom)
        } catch  where error.meansDiskFull {
            try folder.releaseReserve()
            try checkpoint()
            throw error
        }
        logged.merge(changes) { $1 }
        unwritten.formUnion(changes.keys)
        // The commit is already durable. If this write fails, the next commit retries it and reports the error.
        try? writePendingFiles()
    }

    /// Syncs every file that the log covers, and then restarts the log.
    private func checkpoint() throws {
        guard !log.isEmpty || !logged.isEmpty else { return }
        do {
            try syncLoggedFiles()
        } catch  where !error.meansDiskFull {
            // `syncfs` also reports, once, an earlier failure of any file on the disk.
            try syncLoggedFiles()
        }
        logged = [:]
        try log.restart()
    }

    private func syncLoggedFiles() throws {
        try writePendingFiles()
        do {
            if logged.count > Self.maxIndividualSyncs {
                try Files.syncFileSystem(at: folder.path)
            } else {
                for (path, contents) in logged where contents != nil { try File(location(path)).sync() }
                for subfolder in Set(logged.keys.map(Files.folder)) { try Files.syncFolder(location(subfolder)) }
            }
        } catch {
            // Linux reports a failed write-back once and then marks the pages clean, so all must be written again.
            unwritten = Set(logged.keys)
            throw error
        }
    }

    /// Checkpoints, and leaves the log empty.
    func close() throws {
        try folder.retryingOnFullDisk(checkpoint)
        try log.erase()
    }

    /// Applies the logged changes to the files, without a sync. Removals come first, since they make room.
    private func writePendingFiles() throws {
        for path in unwritten where loggedContents(of: path) == nil {
            try Files.remove(location(path))
            unwritten.remove(path)
        }
        for path in unwritten {
            guard let contents = loggedContents(of: path) else { continue }
            // Overwriting in place takes no new space, and the log repairs a torn write.
            let file = try File(location(path), flags: O_WRONLY | O_CREAT)
            try file.write(contents)
            try systemCall("truncate \(file.path)") { ftruncate(file.descriptor, contents.count) }
            unwritten.remove(path)
        }
    }
}

extension RecordWriter {
    fileprivate mutating func write(_ changes: FileChanges) {
        write(changes) { writer, change in
            writer.write(change.key)
            writer.write(change.value != nil)
            if let contents = change.value { writer.write(contents) }
        }
    }
}

extension RecordReader {
    mutating func fileChanges() throws -> FileChanges {
        FileChanges(try list { (try $0.string(), try $0.bool() ? try $0.data() : nil) }) { $1 }
    }
}
