import NetQueueCore
import Synchronization

/// How long a ``CacheRead`` waits for the server before it serves a stale response instead.
///
/// After a timeout, an origin gets a shorter one until it answers, so that a page does not wait 3 s for each resource.
final class StaleFallbackTimeout: Sendable {
    private static let normal = Duration.seconds(3)
    private static let shortened = Duration.milliseconds(500)
    private static let shortenedFor = Duration.seconds(30)

    private let timedOutAt = Mutex<[Origin: Duration]>([:])

    func duration(for origin: Origin, at now: Duration) -> Duration {
        timedOutAt.withLock { $0[origin].map { now - $0 < Self.shortenedFor } == true ? Self.shortened : Self.normal }
    }

    func recordTimeout(of origin: Origin, at now: Duration) {
        timedOutAt.withLock { timedOutAt in
            timedOutAt = timedOutAt.filter { now - $0.value < Self.shortenedFor }
            timedOutAt[origin] = now
        }
    }

    func recordAnswer(from origin: Origin) { timedOutAt.withLock { $0[origin] = nil } }
}

/// Limits the fetches that outlive their reader, so that a server which hangs cannot use up the sockets.
final class BackgroundFetchLimiter: Sendable {
    private static let maxPerKey = 4
    private static let maxTotal = 128

    private let keys = Mutex<[CacheKey]>([])

    /// Returns whether one more fetch may continue. If so, the caller must call `release` when it ends.
    func acquire(_ key: CacheKey) -> Bool {
        keys.withLock { keys in
            guard keys.count < Self.maxTotal, keys.count(where: { $0 == key }) < Self.maxPerKey else { return false }
            keys.append(key)
            return true
        }
    }

    func release(_ key: CacheKey) {
        keys.withLock { keys in
            if let position = keys.firstIndex(of: key) { keys.remove(at: position) }
        }
    }
}
