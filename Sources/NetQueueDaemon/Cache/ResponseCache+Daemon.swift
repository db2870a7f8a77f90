import NetQueueCache
import NetQueueCore
import NetQueueStorage
import Synchronization

extension ResponseCache {
    /// The most that the transient backend keeps, whatever `max_size` says, since it is all in memory.
    private static let transientSize = 64 << 20

    /// Opens the one cache that the gateways, `fetch` and the queue's deliveries share. This blocks.
    ///
    /// A daemon whose cache cannot be opened still has jobs to deliver, so it goes on with one in memory.
    static func open(_ configuration: Configuration, in stateFolder: String) -> ResponseCache {
        var options = Options()
        options.maxSize = size(in: configuration)
        options.ownsStorage = true
        options.onFailure = Complaints().report
        let storage: any Storage
        do {
            storage =
                switch configuration.storage.backend {
                case .sqlite, .postgres: try CacheDatabase(path: stateFolder + "/cache.db")
                case .file: try FileStorage(path: stateFolder + "/cache")
                case .transient: TransientStorage(capacity: 2 * transientSize)
                }
        } catch {
            Log.error("\(error); the cache is in memory until a restart. It is safe to delete its files")
            storage = TransientStorage()
        }
        return ResponseCache(storage: storage, options: options)
    }

    static func size(in configuration: Configuration) -> Int {
        min(configuration.cacheMaxSize, configuration.storage.backend == .transient ? transientSize : .max)
    }
}

/// A full disk fails every write, and one line a minute says that well enough.
private final class Complaints: Sendable {
    private let quietUntil = Mutex(Duration.zero)

    func report(_ error: any Error) {
        let now = SystemTime().uptime
        let isDue = quietUntil.withLock { quietUntil in
            guard now >= quietUntil else { return false }
            quietUntil = now + .seconds(60)
            return true
        }
        if isDue { Log.warning("the cache's storage failed, so some responses will be fetched again: \(error)") }
    }
}
