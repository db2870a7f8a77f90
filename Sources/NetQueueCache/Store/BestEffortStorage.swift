import FoundationEssentials
import NetQueueStorage

/// A storage whose errors go to `onFailure` instead of being thrown, because the cache must never fail a request.
struct BestEffortStorage: Sendable {
    let base: any Storage
    let onFailure: @Sendable (any Error) -> Void

    /// Returns the operation's result, or nil if it failed.
    @discardableResult
    func attempt<Value>(_ operation: (any Storage) async throws -> Value?) async -> Value? {
        do {
            return try await operation(base)
        } catch {
            onFailure(error)
            return nil
        }
    }

    /// Writes or removes an item without an fsync, and returns whether that succeeded.
    @discardableResult
    func write(_ value: Data?, for name: String) async -> Bool {
        await attempt { try await $0.write(value, for: name, durability: .expendable) } != nil
    }
}
