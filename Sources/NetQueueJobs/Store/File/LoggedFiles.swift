import FoundationEssentials
import Glibc
import NetQueueSystem

/// Files in one folder that change together, atomically, for the price of one sync.
///
/// A commit is synced to a ``RedoLog``, and then written to the files without a sync. Once the log is long the files
/// are synced in one go, and it starts again. After a power cut the log brings the files up to date.
final class LoggedFiles {
    /// Up to this many files are synced one by one. Syncing the whole file system also waits for other programs' data.
    private static let mostSingleSyncs = 16

    let folder: QueueFolder
    private let log: RedoLog
    /// What the log holds.
    private var logged: FileChanges = [:]
    /// The files that are behind the log.
    private var unwritten: Set<String> = []

    /// `isNewer` says whether a file is already past the version that the log has for it.
    init(in folder: QueueFolder, isNewer: (_ path: String, _ logged: Data) throws -> Bool) throws {
        self.folder = folder
        log = try RedoLog(in: folder.path)
        let contents = try log.read()
        if contents.hasGap { try Quarantine(in: folder.path).keep(log.path, as: .log) }
        logged = try contents.changes.filter { path, image in try image.map { try !isNewer(path, $0) } ?? true }
        unwritten = Set(logged.keys)
    }

    /// Whether every commit has reached its files.
    var isUpToDate: Bool { unwritten.isEmpty }

    /// The names in a folder within this one.
    func names(in subfolder: String) throws -> Set<String> {
        var names = Set(try Files.names(in: location(subfolder)))
        for (path, image) in logged where Files.folder(of: path) == subfolder {
            let name = String(path.dropFirst(subfolder.count + 1))
            if image == nil { names.remove(name) } else { names.insert(name) }
        }
        return names
    }

    func read(_ path: String) throws -> Data? {
        if let image = logged[path] { return image }
        return try Files.read(location(path))
    }

    /// A file's contents if the log has them, in which case the file itself may be behind.
    func loggedImage(of path: String) -> Data? { logged[path] ?? nil }

    func location(_ path: String) -> String { folder.path + "/" + path }

    /// Returns once the changes would survive a power cut. If it throws, none was made.
    /// Only changes that free space, or take next to none, should be let into the log's headroom.
    func commit(_ changes: FileChanges, mayUseHeadroom: Bool) throws {
        do {
            if !isUpToDate || log.size >= min(folder.logLimit / 2, 4 << 20) { try checkpoint() }
        } catch  where error.meansDiskFull {
            // This very commit may be what frees some space.
            try folder.spendReserve()
        }
        do {
            try log.append(changes, mayUseHeadroom: mayUseHeadroom)
        } catch  where error.meansDiskFull {
            try folder.spendReserve()
            try checkpoint()
            throw error
        }
        logged.merge(changes) { $1 }
        unwritten.formUnion(changes.keys)
        // The commit stands whatever happens here. The next one tries again, and reports the fault.
        try? catchUp()
    }

    /// Makes the files durable, so that the log can be emptied.
    func checkpoint() throws {
        guard log.size > 0 else { return }
        try catchUp()
        do {
            if logged.count > Self.mostSingleSyncs {
                try Files.syncFileSystem(at: folder.path)
            } else {
                for (path, image) in logged where image != nil { try File(location(path)).sync() }
                for subfolder in Set(logged.keys.map(Files.folder)) { try Files.syncFolder(location(subfolder)) }
            }
        } catch {
            // Linux reports a failed write-back once, and then treats those pages as clean.
            unwritten = Set(logged.keys)
            throw error
        }
        try log.empty()
        logged = [:]
    }

    /// Removals come first, since they make room.
    private func catchUp() throws {
        for path in unwritten where loggedImage(of: path) == nil {
            try Files.remove(location(path))
            unwritten.remove(path)
        }
        for path in unwritten {
            guard let image = loggedImage(of: path) else { continue }
            // In place, which takes no new space. The log covers a write that is torn.
            let file = try File(location(path), flags: O_WRONLY | O_CREAT)
            try file.write(image)
            try systemCall("truncate \(file.path)") { ftruncate(file.descriptor, image.count) }
            unwritten.remove(path)
        }
    }
}
