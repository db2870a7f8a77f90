import Synchronization

/// Counts the fetches that go on after their reader has left, so that a server which hangs cannot use up the sockets.
final class Stragglers: Sendable {
    private static let mostPerKey = 4
    private static let mostInAll = 128

    private let keys = Mutex<[CacheKey]>([])

    /// Whether there is room for one more, which must then be dismissed when it ends.
    func admit(_ key: CacheKey) -> Bool {
        keys.withLock { keys in
            guard keys.count < Self.mostInAll, keys.count(where: { $0 == key }) < Self.mostPerKey else { return false }
            keys.append(key)
            return true
        }
    }

    func dismiss(_ key: CacheKey) {
        keys.withLock { keys in
            if let position = keys.firstIndex(of: key) { keys.remove(at: position) }
        }
    }
}
