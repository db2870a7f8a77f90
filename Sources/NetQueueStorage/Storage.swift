import FoundationEssentials

/// A place that keeps bytes under keys. Caches, cookie jars and credentials live in any of them.
///
///     let storage = try SQLiteStorage(path: "app.db")
///     try await storage.write(Data("dark".utf8), for: "theme")
///
/// Any text is a valid key, and keys are compared byte for byte. `StorageConformance`, in `NetQueueTesting`, checks
/// a storage of your own.
public protocol Storage: Sendable {
    /// The value under a key, or nil if there is none. A value that is there but cannot be read is an error.
    func read(_ key: String) async throws -> Data?

    /// Replaces a key's value, even a damaged one. Nil removes it.
    func write(_ value: Data?, for key: String, durability: Durability) async throws

    /// Replaces a key's value with what `change` makes of it, with no other write in between, from any process.
    ///
    /// `change` may be called more than once, and its last result counts. An unchanged value is not written.
    func update(_ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?) async throws

    /// The keys that start with `prefix`, in no order. Values are not loaded.
    func entries(withPrefix prefix: String) async throws -> [StorageEntry]
}

/// A storage that cannot fail, so that its callers need no `try`.
public protocol NonThrowingStorage: Storage {
    /// The value under a key, or nil if there is none.
    func read(_ key: String) async -> Data?
    /// Replaces a key's value. Nil removes it.
    func write(_ value: Data?, for key: String, durability: Durability) async
    /// Replaces a key's value with what `change` makes of it, with no other write in between.
    func update(_ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?) async
    /// The keys that start with `prefix`, in no order.
    func entries(withPrefix prefix: String) async -> [StorageEntry]
}

/// How much it matters that a write is kept. No release will add a case.
public enum Durability: Sendable {
    /// The write is synced before it returns, and the value stays until it is removed.
    case durable
    /// The value can be had again. A power cut may undo or damage the write, and a bounded storage may drop it.
    case expendable
}

/// A key in a storage, and the size of its value.
public struct StorageEntry: Hashable, Sendable {
    /// The key.
    public let key: String
    /// The number of bytes in the value.
    public let size: Int

    /// Makes an entry, as a storage does.
    public init(key: String, size: Int) {
        self.key = key
        self.size = size
    }
}
