import NetQueueCore
import NetQueueJobs
import NetQueuePostgres
import NetQueueSystem

/// Locks the folder that holds everything a daemon stores, and opens the job store in it. These calls block.
enum StateFolder {
    private typealias Backend = Configuration.StorageSettings.Backend

    /// Creates the folder and locks it against other daemons, for as long as the result is retained.
    static func lock(_ folder: String) throws -> FileLock {
        try Files.createFolder(folder)
        let lock = try FileLock(path: folder + "/netqueued.lock")
        guard try lock.tryLock() else {
            throw InputError("another netqueued is already running on \(folder): \(lock.owner)")
        }
        return lock
    }

    static func openJobStore(
        _ storage: Configuration.StorageSettings, in folder: String, database: PostgresDatabase?,
        encryption: StoreEncryption
    )
        throws -> sending any JobStore
    {
        for other in [Backend.sqlite, .file] where other != storage.backend {
            try checkNothingIsLeft(on: other, in: folder, for: storage.backend, encryption: encryption)
        }
        switch storage.backend {
        case .sqlite, .file: return try openOnDisk(storage.backend, in: folder, encryption: encryption)
        case .transient: return try SQLiteJobStore.inMemory()
        case .postgres:
            return try PostgresJobStore(
                database.orThrow(InputError("no url is set")), lease: storage.lease, encryption: encryption)
        }
    }

    /// If encryption is being turned on or off, opens the job store once, which converts it. The queue can refuse that
    /// change, and the cache must then stay as it is.
    static func convertQueueBeforeCache(
        _ storage: Configuration.StorageSettings, in folder: String, database: PostgresDatabase?,
        encryption: StoreEncryption
    ) throws {
        guard CacheFiles.keyring(in: folder).exists != encryption.isOn else { return }
        try openJobStore(storage, in: folder, database: database, encryption: encryption).close()
    }

    /// The folders of the backends that have been used here.
    static func queueFolders(in folder: String) -> [String] {
        [Backend.sqlite, .file].map { queueFolder(of: $0, in: folder) }.filter(Files.exists)
    }

    private static func queueFolder(of backend: Backend, in folder: String) -> String {
        folder + (backend == .file ? "/queue-files" : "/queue")
    }

    private static func openOnDisk(_ backend: Backend, in folder: String, encryption: StoreEncryption) throws
        -> sending any JobStore
    {
        let path = queueFolder(of: backend, in: folder)
        do {
            if backend == .file { return try FileJobStore(folder: path, encryption: encryption) }
            return try SQLiteJobStore(folder: path, encryption: encryption)
        } catch let error as RecordError {
            throw InputError("cannot open the queue in \(path): \(error). It was left unchanged")
        }
    }

    /// Throws if a backend that is no longer configured has unfinished jobs, since they would silently never be sent.
    /// Opening it also encrypts or decrypts the jobs that have ended there.
    private static func checkNothingIsLeft(
        on other: Backend, in folder: String, for chosen: Backend, encryption: StoreEncryption
    ) throws {
        guard Files.exists(queueFolder(of: other, in: folder)) else { return }
        let store = try openOnDisk(other, in: folder, encryption: encryption)
        let count = try store.jobCounts().backlogs.values.reduce(0) { $0 + $1.unfinished.count }
        try store.close()
        guard count > 0 else { return }
        throw InputError(
            "the \(other) backend in \(folder) has \(count.counting("unfinished job")), which the "
                + "\(chosen) backend would never send. Start with backend = \"\(other)\" again, and let them finish "
                + "or move them: run `netqueue pause`, `netqueue export -o jobs.jsonl`, `netqueue remove --all` and "
                + "`netqueue resume`; then start with backend = \"\(chosen)\" and run `netqueue import jobs.jsonl`")
    }
}
