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
        package let isFresh: Bool
        package let isUsableOffline: Bool
    }

    /// Removes every response, and returns their number.
    @discardableResult
    public func removeAll() async -> Int { await remove { _, _ in true } }

    /// Reads the storage's index, which otherwise the first request would wait for.
    package func open() async { _ = await store.open() }

    /// Notes which responses were used most recently, so that the next run evicts the right ones.
    package func saveOrderOfUse() async { await store.saveOrder() }

    /// The number of URLs stored, once for each identity, and the bytes that they take. Zero until it is open.
    package var totals: (count: Int, bytes: Int) { store.totals }

    package func setMaxSize(_ bytes: Int) async { await store.setLimit(bytes) }

    package var maxSize: Int { store.limit }

    /// The responses of up to `limit` URLs, and the cursor from which more follow. Listing does not count as a use.
    package func entries(after cursor: String? = nil, limit: Int = .max) async -> (entries: [Entry], next: String?) {
        guard await store.open() != nil else { return ([], nil) }
        var keys = await store.keys()
        if case .record(let last) = cursor.flatMap(CacheItem.init) { keys.removeAll { $0 <= last } }
        let page = keys.sorted().prefix(limit)
        var entries: [Entry] = []
        for key in page {
            guard let record = await store.peek(key) else { continue }
            entries += record.variants.map { stored in
                let age = stored.age(at: time.uptime)
                return Entry(
                    url: record.url, identity: record.identity, status: stored.status, size: stored.body.length,
                    storedAt: Date(milliseconds: stored.arrival.wall), isFresh: stored.ttl(atAge: age) > 0,
                    isUsableOffline: stored.isUsableOffline(atAge: age, keepsForOffline: stored.isKeptForOffline))
            }
        }
        return (entries.sorted { $0.url < $1.url }, page.count < keys.count ? page.last?.itemName : nil)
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
