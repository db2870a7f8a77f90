import FoundationEssentials
import NetQueueSystem

/// The synchronous half of a storage: files, SQLite, the keyring or PostgreSQL. All calls are made on one thread.
package protocol BlockingBackend: SendableMetatype {
    func read(_ key: String) throws -> Data?
    /// Called only within ``exclusively(_:)``.
    func write(_ value: Data?, for key: String, durability: Durability) throws
    func entries(withPrefix prefix: String) throws -> [StorageEntry]
    /// Runs `body` under a lock that excludes every other writer, in any process.
    func exclusively(_ body: () throws -> Void) throws
    /// Runs `body`, which makes several reads, so that they can share the cost of locking.
    func groupingReads<Value>(_ body: () throws -> Value) throws -> Value
}

extension BlockingBackend {
    package func groupingReads<Value>(_ body: () throws -> Value) throws -> Value { try body() }
}

/// Adapts a blocking backend to the async ``Storage`` protocol, by running it on a dedicated thread.
package actor BlockingStorage<Backend: BlockingBackend>: BatchReadingStorage {
    private let backend: Backend
    private let executor: BlockingExecutor

    package nonisolated var unownedExecutor: UnownedSerialExecutor { executor.asUnownedSerialExecutor() }

    package init(opening open: @Sendable () throws -> Backend) throws {
        executor = try StorageError.translating { try BlockingExecutor(name: "netqueue-store") }
        backend = try StorageError.translating(open)
    }

    package func read(_ key: String) throws -> Data? { try StorageError.translating { try backend.read(key) } }

    package func read<Value: Sendable>(_ keys: [String], decode: @Sendable (Int, Data) -> Value?) throws -> [Value?] {
        let values = try StorageError.translating { try backend.groupingReads { try keys.map(backend.read) } }
        return values.enumerated().map { position, value in value.flatMap { decode(position, $0) } }
    }

    package func write(_ value: Data?, for key: String, durability: Durability) throws {
        try StorageError.translating {
            try backend.exclusively { try backend.write(value, for: key, durability: durability) }
        }
    }

    package func update(_ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?) throws {
        try StorageError.translating {
            try backend.exclusively {
                let old = try backend.read(key)
                let new = change(old)
                if new != old { try backend.write(new, for: key, durability: durability) }
            }
        }
    }

    package func entries(withPrefix prefix: String) throws -> [StorageEntry] {
        try StorageError.translating { try backend.entries(withPrefix: prefix) }
    }
}

extension Files {
    /// Makes a storage's path absolute, so that a later change of working directory does not affect it.
    static func absolute(_ path: String) throws -> String {
        guard !path.isEmpty, !path.utf8.contains(0) else {
            throw StorageError(.unavailable, "a storage's path cannot be empty or hold a NUL")
        }
        return path.utf8.first == UInt8(ascii: "/") ? path : FileManager.default.currentDirectoryPath + "/" + path
    }
}
