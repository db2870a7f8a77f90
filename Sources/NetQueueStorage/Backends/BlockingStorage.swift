import FoundationEssentials
import NetQueueSystem

/// What a storage on a disk or a bus must supply. Every call blocks, and is made on one thread.
package protocol BlockingBackend: SendableMetatype {
    func read(_ key: String) throws -> Data?
    /// Called only within ``exclusively(_:)``.
    func write(_ value: Data?, for key: String, durability: Durability) throws
    func entries(withPrefix prefix: String) throws -> [StorageEntry]
    /// Keeps every other writer out, in any process, while `body` runs.
    func exclusively(_ body: () throws -> Void) throws
}

/// Makes a ``Storage`` of a blocking backend, by giving it a thread of its own.
package actor BlockingStorage<Backend: BlockingBackend>: Storage {
    private let backend: Backend
    private let executor: BlockingExecutor

    package nonisolated var unownedExecutor: UnownedSerialExecutor { executor.asUnownedSerialExecutor() }

    package init(opening open: @Sendable () throws -> Backend) throws {
        executor = try StorageError.translating { try BlockingExecutor(name: "netqueue-store") }
        backend = try StorageError.translating(open)
    }

    package func read(_ key: String) throws -> Data? { try StorageError.translating { try backend.read(key) } }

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
