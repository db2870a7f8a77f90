import Synchronization

/// An async mutex for each key: tasks that use the same key run one at a time, first in, first out.
///
/// An actor cannot do this, because it is reentrant at each `await`.
package final class KeyedLock<Key: Hashable & Sendable>: Sendable {
    /// The tasks that wait for each key. A key is present while its lock is held.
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
    /// Uses the lock as a single mutex, with no key.
    package func withLock<Value>(_ body: () async throws -> Value) async rethrows -> Value {
        try await withLock(true, body)
    }
}
