import Glibc
import NetQueueSystem

/// Another process owns the store.
package struct StoreInUse: Error, CustomStringConvertible {
    package let path: String
    package let owner: String

    package var description: String { "the queue in \(path) is in use by \(owner)" }
}

/// The folder of a SQLite or File store, with the `flock` that makes this process its only owner, and reserved space.
///
/// Recording a delivery needs disk space too. The reserve is a preallocated file that is deleted when the disk fills,
/// so that the backlog can still drain. No job is accepted until it has been allocated again.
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

    /// How many bytes the store's log holds between checkpoints. A lap can add that much to SQLite's journal, and
    /// its checkpoint as much to the data. The reserve covers both, and the log's own growth.
    var logCapacity: Int { max(reserveSize / 4, 64 << 10) }

    var reservePath: String { path + "/reserve" }

    /// How much more free space the disk would need to take `size` bytes and keep the reserve.
    func spaceMissing(for size: Int) throws -> Int {
        let space = try Files.space(at: path)
        return space.total == 0 ? 0 : max(0, size + (hasReserve ? 0 : reserveSize) - space.free)
    }

    func releaseReserve() throws {
        hasReserve = false
        try Files.remove(reservePath)
    }

    /// Runs `work`. If that finds the disk full, releases the reserve and runs it once more.
    func retryingOnFullDisk<Value>(_ work: () throws -> Value) throws -> Value {
        do {
            return try work()
        } catch  where error.meansDiskFull {
            try releaseReserve()
            return try work()
        }
    }

    /// Allocates the reserve again if there is room for it and for some jobs, and returns whether it is held.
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
