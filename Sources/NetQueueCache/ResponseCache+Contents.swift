import FoundationEssentials
import NetQueueCore

extension ResponseCache {
    /// One stored response, as people see it.
    package struct Entry: Sendable {
        /// With the values of its query masked.
        package let url: String
        package let identity: String?
        package let status: Int
        package let size: Int
        package let storedAt: Date
        package let age: Duration
        package let isFresh: Bool
        package let isUsableOffline: Bool
    }

    /// Removes every response, and returns their number.
    @discardableResult
    public func removeAll() async -> Int { await remove { _, _ in true } }

    /// Reads the storage's index, which otherwise the first request would wait for.
    package func open() async { _ = await store.open() }

    /// The number of URLs stored, once for each identity, and the bytes that they take. Zero until it is open.
    package var totals: (count: Int, bytes: Int) { store.totals }

    package func setMaxSize(_ bytes: Int) async { await store.setLimit(bytes) }

    /// The responses that were used most recently, up to about `limit`.
    package func entries(limit: Int = .max) async -> [Entry] {
        guard await store.open() != nil else { return [] }
        var entries: [Entry] = []
        for key in await store.keys().reversed() where entries.count < limit {
            guard let record = await store.peek(key) else { continue }
            entries += record.variants.map { stored in
                let age = stored.age(at: time.uptime)
                return Entry(
                    url: record.url, identity: record.identity, status: stored.status, size: stored.body.length,
                    storedAt: Date(milliseconds: stored.arrival.wall), age: .seconds(age),
                    isFresh: stored.ttl(atAge: age) > 0,
                    isUsableOffline: stored.isUsableOffline(atAge: age, keepsForOffline: stored.isKeptForOffline))
            }
        }
        return entries
    }

    /// Removes the responses for `url`, and for everything beneath it unless it has a query. Returns their number.
    @discardableResult
    package func remove(under url: RawURL) async -> Int {
        guard let salt = await store.open() else { return 0 }
        let resource = CacheKey.resource(of: url, salt: salt)
        return await remove { key, record in
            key.resource == resource || (url.query == nil && (try? RawURL(record.url))?.isUnder(url) == true)
        }
    }

    /// Removes what was fetched as an identity. Returns the number of responses.
    @discardableResult
    package func remove(identity: String) async -> Int { await remove { $1.identity == identity } }

    private func remove(where matches: (CacheKey, CacheRecord) -> Bool) async -> Int {
        guard await store.open() != nil else { return 0 }
        store.tickets.voidAll()
        var count = 0
        for key in await store.keys() {
            await store.modify(key) { record in
                guard let found = record, matches(key, found) else { return false }
                count += found.variants.count
                record = nil
                return true
            }
        }
        return count
    }
}
