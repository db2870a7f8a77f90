import FoundationEssentials
import Synchronization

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
