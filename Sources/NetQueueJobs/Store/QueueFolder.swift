import Glibc
import NetQueueSystem

/// Another process owns the store.
package struct StoreInUse: Error, CustomStringConvertible {
    package let path: String
    package let owner: String

    package var description: String { "the queue in \(path) is in use by \(owner)" }
}

/// The folder of a store on disk: the lock that makes this process its one owner, and a reserve of space.
///
/// Recording a delivery needs space too. The reserve is a file that is given up when the disk fills, so that the
/// backlog can still drain. No job is accepted until it can be taken again.
final class QueueFolder {
    let path: String
    private let lock: FileLock
    private let reserveSize: Int
    private var hasReserve = false

    init(path: String) throws {
        try Files.createFolder(path)
        self.path = path
        lock = try FileLock(path: path + "/lock")
        guard try lock.tryLock() else { throw StoreInUse(path: path, owner: lock.owner) }
        let diskSize = try Files.space(at: path).total
        reserveSize = diskSize == 0 ? 16 << 20 : min(16 << 20, diskSize / 8)
        hasReserve = (try? File(reservePath).size()) == reserveSize
        _ = restoreReserve()
    }

    /// How long SQLite's log may grow. A checkpoint can add that much to the database, and the reserve must cover it.
    var logLimit: Int { reserveSize / 2 }

    private var reservePath: String { path + "/reserve" }

    /// Frees the reserve, and empties the log so that its space can be used again.
    func spendReserve(checkpointing database: SQLiteConnection? = nil) throws {
        hasReserve = false
        try Files.remove(reservePath)
        do {
            try database?.execute("PRAGMA wal_checkpoint(RESTART)")
        } catch  where error.isDiskFull {
            // The write that found the disk full is the one that reports it.
        }
    }

    /// Takes the reserve again if there is room for it and for some jobs, and returns whether it is held.
    func restoreReserve() -> Bool {
        if hasReserve { return true }
        guard let space = try? Files.space(at: path), space.total == 0 || space.free >= reserveSize * 5 / 4 else {
            return false
        }
        do {
            try File(reservePath, flags: O_WRONLY | O_CREAT).allocate(reserveSize)
            hasReserve = true
        } catch {
            unlink(reservePath)
            // Any other fault will show, with its real cause, in the write that follows.
            return !error.isDiskFull
        }
        return true
    }
}
