import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem
import Synchronization

/// The cache's SQLite file. All in it can be fetched again, so when it is found corrupt it is replaced by an empty one.
final class CacheDatabase: Storage {
    private let path: String
    private let current: Mutex<(storage: SQLiteStorage?, generation: Int)>

    /// This blocks.
    init(path: String) throws {
        self.path = path
        let storage: SQLiteStorage
        do {
            storage = try SQLiteStorage(path: path)
        } catch  where Self.isCorruption(error) {
            storage = try Self.startAfresh(at: path, after: error)
        }
        current = Mutex((storage, 0))
    }

    func read(_ key: String) async throws -> Data? { try await use { try await $0.read(key) } }

    func write(_ value: Data?, for key: String, durability: Durability) async throws {
        try await use { try await $0.write(value, for: key, durability: durability) }
    }

    func update(_ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?) async throws {
        try await use { try await $0.update(key, durability: durability, change) }
    }

    func entries(withPrefix prefix: String) async throws -> [StorageEntry] {
        try await use { try await $0.entries(withPrefix: prefix) }
    }

    private func use<Value>(_ operation: (SQLiteStorage) async throws -> Value) async throws -> Value {
        let (storage, generation) = current.withLock { $0 }
        guard let storage else { throw InputError("\(path) is being replaced") }
        do {
            return try await operation(storage)
        } catch  where Self.isCorruption(error) {
            let isFirst = current.withLock { current in
                guard current.generation == generation else { return false }
                current = (nil, generation + 1)
                return true
            }
            if isFirst {
                let fresh = try await BlockingExecutor.files().run { try Self.startAfresh(at: self.path, after: error) }
                current.withLock { $0.storage = fresh }
            }
            throw error
        }
    }

    private static func isCorruption(_ error: any Error) -> Bool { (error as? StorageError)?.kind == .damaged }

    private static func startAfresh(at path: String, after error: any Error) throws -> SQLiteStorage {
        Log.warning("\(error); the cache starts empty")
        for suffix in ["", "-wal", "-shm"] { try Files.remove(path + suffix) }
        return try SQLiteStorage(path: path)
    }
}
