import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import Synchronization

/// A key-value store of bytes. Caches, cookie jars and credentials can use any storage.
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

/// A storage that reads several values in one trip to its thread.
package protocol BatchReadingStorage: Storage {
    /// What `decode` makes of each key's value, or nil for a key that has none. `decode` runs on the storage's thread,
    /// and is given the key's position. It is not called at all if this throws.
    func read<Value: Sendable>(_ keys: [String], decode: @Sendable (Int, Data) -> Value?) async throws -> [Value?]
}

/// How much it matters that a write is kept. No release will add a case.
public enum Durability: Sendable {
    /// The write is synced before it returns, and the value stays until it is removed.
    case durable
    /// The value can be recreated. A power cut may undo or damage the write, and a bounded storage may evict it.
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

extension Storage {
    /// Replaces a key's value durably.
    public func write(_ value: Data, for key: String) async throws {
        try await write(value, for: key, durability: .durable)
    }

    /// Removes a key durably, if it is there.
    public func remove(_ key: String) async throws { try await write(nil, for: key, durability: .durable) }

    /// Edits a key's value atomically and returns what `edit` returns. If it throws, nothing changes.
    @discardableResult
    public func modify<Value: Sendable>(
        _ key: String, durability: Durability = .durable, _ edit: @escaping @Sendable (inout Data?) throws -> Value
    ) async throws -> Value {
        let outcome = Mutex<Result<Value, any Error>?>(nil)
        try await update(key, durability: durability) { old in
            var new = old
            let result = Result { try edit(&new) }
            outcome.withLock { $0 = result }
            return if case .success = result { new } else { old }
        }
        guard let result = outcome.withLock({ $0 }) else {
            throw StorageError(.unavailable, "\(Self.self) returned from an update without making it")
        }
        return try result.get()
    }
}

extension NonThrowingStorage {
    /// Replaces a key's value durably.
    public func write(_ value: Data, for key: String) async { await write(value, for: key, durability: .durable) }

    /// Removes a key durably, if it is there.
    public func remove(_ key: String) async { await write(nil, for: key, durability: .durable) }
}

/// Why a storage could not do what was asked. Its description holds no value.
public struct StorageError: Error, CustomStringConvertible {
    /// The kinds of failure. Later releases may add more.
    public struct Kind: Hashable, Sendable, CustomStringConvertible {
        /// The kind's name.
        public let description: String

        /// A value exists but is corrupt. Overwriting or removing its key clears the error.
        public static let damaged = Self(description: "damaged")
        /// The encryption key is not usable, or not the one that the values were written with.
        public static let wrongKey = Self(description: "wrong key")
        /// The storage cannot be used, as when the disk is full or the keyring is locked.
        public static let unavailable = Self(description: "unavailable")
    }

    /// What went wrong.
    public let kind: Kind
    /// What failed, and on what.
    public let description: String

    /// Makes an error, as a storage does.
    public init(_ kind: Kind, _ description: String) {
        self.kind = kind
        self.description = description
    }

    package init(_ error: RecordError, key: String) {
        self.init(error == .damaged ? .damaged : .unavailable, "cannot read \(key.quoted): \(error)")
    }

    /// Runs a backend's work, and converts any other error that it throws to a `StorageError`.
    package static func translating<Value>(_ work: () throws -> Value) throws -> Value {
        do {
            return try work()
        } catch let error as StorageError {
            throw error
        } catch {
            throw StorageError((error as? SQLiteError)?.isCorrupt == true ? .damaged : .unavailable, "\(error)")
        }
    }
}

extension StorageError: LocalizedError {
    /// The same as ``description``.
    public var errorDescription: String? { description }
}
