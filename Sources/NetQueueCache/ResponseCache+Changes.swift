import FoundationEssentials
import NetQueueCore
import NetQueueSystem

// What an app's cache does when a resource changes. It keeps the outdated copies for offline use, whereas the daemon's
// cache keeps only those under `offline_paths`; see `CacheStore.invalidate(resource:)`.
extension ResponseCache {
    /// Up to this many URLs are looked up one by one. For more, one listing of the storage is cheaper.
    private static let maxSeparateLookups = 4
    /// How long reads wait for ``holdReads()``, so that a daemon which hangs cannot stop them.
    private static let longestHold = Duration.seconds(2)

    /// Outdates or removes the copies that the changes cover, and then tells the watchers.
    package func apply(_ changes: [ResourceChange]) async {
        if changes.isEmpty { return }
        store.invalidations.invalidate { url in changes.contains { $0.covers(url) } }
        await apply(past: Dictionary(changes.map { ($0, .distantFuture) }) { first, _ in first })
        watchers.notify(of: changes)
    }

    /// Applies changes that happened at known times, to the copies that arrived before then. It tells no watcher.
    package func apply(past changes: [ResourceChange: Date]) async {
        guard !changes.isEmpty, let salt = await store.open() else { return }
        let exact = Dictionary(grouping: changes.keys.filter { !$0.coversDescendants }) {
            CacheKey.resource(of: $0.url, salt: salt)
        }
        let prefixes = Dictionary(grouping: changes.keys.filter(\.coversDescendants)) { $0.url.ancestry.last }
        var keys: [CacheKey] = []
        if prefixes.isEmpty, exact.count <= Self.maxSeparateLookups {
            for resource in exact.keys { keys += await store.keys(of: resource) }
        } else {
            keys = await store.keys()
        }
        let urls = prefixes.isEmpty ? [:] : await urls(of: keys)
        for key in keys {
            let above = urls[key.resource]?.ancestry.flatMap { prefixes[$0] ?? [] } ?? []
            for change in (exact[key.resource] ?? []) + above {
                let time = (changes[change] ?? .distantFuture).milliseconds
                // A record that cannot be read now is removed, so that it is not served as fresh later.
                await store.modify(key) { $0?.outdate(arrivedBy: time, removing: change.isRemoval) ?? true }
            }
        }
    }

    /// The URL of each key's resource. A key is a hash, so the first call reads every record; later ones only the new.
    private func urls(of keys: [CacheKey]) async -> [Digest: RawURL] {
        let known = knownURLs.withLock { $0 }
        var urls: [Digest: RawURL] = [:]
        for key in keys where urls[key.resource] == nil {
            if let url = known[key.resource] {
                urls[key.resource] = url
            } else if let record = await store.peek(key) {
                urls[key.resource] = try? RawURL(record.url)
            }
        }
        knownURLs.withLock { $0 = urls }
        return urls
    }

    /// Makes reads wait until the returned function is called, while the caller finds out what has changed.
    package func holdReads() -> @Sendable () -> Void {
        let hold = ReadHold(until: time.uptime + Self.longestHold)
        readHolds.withLock { $0.append(hold) }
        return {
            self.readHolds.withLock { $0.removeAll { $0.released === hold.released } }
            hold.released.resolve(())
        }
    }

    struct ReadHold {
        let until: Duration
        let released = SharedFuture<Void>()
    }
}

extension RawURL {
    /// The server, and then each longer start of the path, up to the whole. Empty segments and the query do not count.
    fileprivate var ancestry: [String] {
        path.fields(separatedBy: "/").filter { !$0.isEmpty }.reduce(into: [origin.description]) { ancestry, segment in
            ancestry.append(ancestry[ancestry.count - 1] + "/" + segment)
        }
    }
}
