import NetQueueCore
import NetQueueJobs
import NetQueueSystem

/// The folder that holds everything a daemon stores. These calls block.
enum StateFolder {
    /// Creates the folder, and makes this process its one owner for as long as the result is kept.
    static func lock(_ folder: String) throws -> FileLock {
        try Files.createFolder(folder)
        let lock = try FileLock(path: folder + "/netqueued.lock")
        guard try lock.tryLock() else {
            throw InputError("another netqueued is already running on \(folder): \(lock.owner)")
        }
        return lock
    }

    static func openJobStore(_ storage: Configuration.Storage, in folder: String) throws -> sending any JobStore {
        switch storage.backend {
        case .sqlite: return try SQLiteJobStore(folder: folder + "/queue")
        case .transient: return try SQLiteJobStore.inMemory()
        case .file, .postgres: throw InputError("this build has no \(storage.backend) backend")
        }
    }
}
