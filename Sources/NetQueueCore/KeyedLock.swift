import Synchronization

/// Lets the tasks that name the same key run one at a time, in the order that they came.
///
/// An actor does not do this: it lets others in at each `await`.
package final class KeyedLock<Key: Hashable & Sendable>: Sendable {
    /// A key is present while it is held.
    private let waiting = Mutex<[Key: [CheckedContinuation<Void, Never>]]>([:])

    package init() {}

    package func withLock<Value>(_ key: Key, _ body: () async throws -> Value) async rethrows -> Value {
        await withCheckedContinuation { continuation in
            let isFree = waiting.withLock { waiting in
                let isFree = waiting[key] == nil
                if isFree { waiting[key] = [] } else { waiting[key]?.append(continuation) }
                return isFree
            }
            if isFree { continuation.resume() }
        }
        defer {
            waiting.withLock { waiting in
                if waiting[key]?.isEmpty == false { return waiting[key]?.removeFirst() }
                waiting[key] = nil
                return nil
            }?.resume()
        }
        return try await body()
    }
}

extension KeyedLock<Bool> {
    /// Takes turns where there is only one thing to guard.
    package func withLock<Value>(_ body: () async throws -> Value) async rethrows -> Value {
        try await withLock(true, body)
    }
}
