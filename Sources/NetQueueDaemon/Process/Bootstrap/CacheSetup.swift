import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueJobs
import NetQueueStorage
import NetQueueSystem
import Synchronization

extension ResponseCache {
    /// The cache's size limit on the transient backend, where it is all in memory, even if `max_size` is larger.
    private static let transientSize = 64 << 20
    private static let quietUntil = Mutex(Duration.zero)

    /// Opens the one cache that the gateways, `fetch` and the queue's deliveries share.
    ///
    /// A daemon whose cache cannot be opened still has jobs to deliver, so it goes on with one in memory.
    static func open(
        _ configuration: Configuration, in stateFolder: String, encryption: StoreEncryption, on disk: BlockingExecutor
    ) async -> ResponseCache {
        var options = Options()
        options.maxSize = size(in: configuration)
        options.ownsStorage = true
        options.onFailure = { logFailure($0) }
        let files = CacheFiles(stateFolder: stateFolder, usesFiles: configuration.storage.backend == .file)
        let storage: any Storage
        do {
            switch configuration.storage.backend {
            case .sqlite, .postgres, .file:
                storage = try await files.open(encryption, on: disk)
            case .transient:
                if encryption.isOn { try await disk.run { try files.remove(sealed: false) } }
                storage = TransientStorage(capacity: 2 * transientSize)
            }
        } catch {
            Log.error("\(error); the cache is in memory until a restart. It is safe to delete its files")
            storage = TransientStorage()
        }
        return ResponseCache(storage: storage, options: options)
    }

    static func size(in configuration: Configuration) -> Int {
        min(configuration.cacheMaxSize, configuration.storage.backend == .transient ? transientSize : .max)
    }

    /// Logs the storage's errors at most once a minute, since a full disk fails every write.
    private static func logFailure(_ error: any Error) {
        let now = SystemTime().uptime
        let isDue = quietUntil.withLock { quietUntil in
            guard now >= quietUntil else { return false }
            quietUntil = now + .seconds(60)
            return true
        }
        if isDue { Log.warning("the cache's storage failed, so some responses will be fetched again: \(error)") }
    }
}

/// The cache's storage in SQLite. Everything in it can be fetched again, so a corrupt file is replaced by an empty one.
final class CacheDatabase: BatchReadingStorage {
    private let path: String
    /// `storage` is nil from when a file is found corrupt until it has been replaced.
    private let current: Mutex<(storage: SQLiteStorage?, generation: Int)>
    private let replacing = KeyedLock<Bool>()

    /// This blocks.
    init(path: String) throws {
        self.path = path
        let storage: SQLiteStorage
        do {
            storage = try SQLiteStorage(path: path)
        } catch  where Self.isCorruption(error) {
            Log.warning("\(error); the cache starts empty")
            storage = try Self.recreate(at: path)
        }
        current = Mutex((storage, 0))
    }

    func read(_ key: String) async throws -> Data? { try await use { try await $0.read(key) } }

    func read<Value: Sendable>(_ keys: [String], decode: @Sendable (Int, Data) -> Value?) async throws -> [Value?] {
        try await use { try await $0.read(keys, decode: decode) }
    }

    func write(_ value: Data?, for key: String, durability: Durability) async throws {
        try await use { try await $0.write(value, for: key, durability: durability) }
    }

    func update(_ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?) async throws {
        try await use { try await $0.update(key, durability: durability, change) }
    }

    func entries(withPrefix prefix: String) async throws -> [StorageEntry] {
        try await use { try await $0.entries(withPrefix: prefix) }
    }

    /// Runs `operation`. Of the operations that find one file corrupt, only the first closes it; the generation number
    /// tells which that is.
    private func use<Value>(_ operation: (SQLiteStorage) async throws -> Value) async throws -> Value {
        let (open, generation) = current.withLock { $0 }
        let storage = if let open { open } else { try await replacement() }
        do {
            return try await operation(storage)
        } catch  where Self.isCorruption(error) {
            let isFirst = current.withLock { current in
                guard current.generation == generation else { return false }
                current = (nil, generation + 1)
                return true
            }
            if isFirst {
                Log.warning("\(error); the cache starts empty")
                _ = try await replacement()
            }
            throw error
        }
    }

    /// Replaces the corrupt file, unless that has been done. If it fails, as on a full disk, the next use tries again.
    private func replacement() async throws -> SQLiteStorage {
        try await replacing.withLock {
            if let storage = current.withLock({ $0.storage }) { return storage }
            let fresh = try await BlockingExecutor.files().run { try Self.recreate(at: self.path) }
            current.withLock { $0.storage = fresh }
            return fresh
        }
    }

    private static func isCorruption(_ error: any Error) -> Bool { (error as? StorageError)?.kind == .damaged }

    private static func recreate(at path: String) throws -> SQLiteStorage {
        for suffix in ["", "-wal", "-shm"] { try Files.remove(path + suffix) }
        return try SQLiteStorage(path: path)
    }
}
