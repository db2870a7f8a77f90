import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem
import Synchronization

/// An HTTP cache (RFC 9111) that also answers, with a stale copy if need be, when the server is out of reach.
///
///     let client = try Client("https://shop.example/api") {
///         ResponseCache(storage: try SQLiteStorage(path: "cache.db"))
///     }
///
/// Each identity has entries of its own. A storage that fails or is full never fails a request.
public final class ResponseCache: Middleware {
    /// Which copies are served when the server is out of reach. Later releases may add more.
    public struct OfflineUse: Hashable, Sendable {
        fileprivate let overridesServer: Bool

        /// Those that the server has not forbidden, as it can with `no-store`, `no-cache` and `must-revalidate`.
        public static let ifAllowed = Self(overridesServer: false)
        /// Every success, whatever its `Cache-Control` says. A 502, 503 or 504 also counts as out of reach.
        public static let always = Self(overridesServer: true)
    }

    /// The settings that only the daemon and tests change.
    package struct Options: Sendable {
        package var maxSize = 256 << 20
        /// The size of the memory tier, in bytes.
        package var memorySize = 16 << 20
        /// Whether no other cache uses the storage. The index is then complete, so a miss or a write needs no read.
        package var ownsStorage = false
        package var time: any TimeSource = SystemTime()
        package var onFailure: @Sendable (any Error) -> Void = { _ in }

        package init() {}
    }

    let store: CacheStore
    package let recentWrites: RecentWrites
    let singleFlight = SingleFlight()
    let fallbackTimeout = StaleFallbackTimeout()
    let backgroundFetches = BackgroundFetchLimiter()
    let time: any TimeSource
    /// The rules for every request, or nil if each request carries its own, as in the daemon.
    private let rules: CacheRules?
    package let watchers = ResourceWatchers()
    let knownURLs = Mutex<[Digest: RawURL]>([:])
    let readHolds = Mutex<[ReadHold]>([])

    /// Makes a cache that keeps at most `maxSize` bytes, and drops what was used least recently.
    ///
    /// Callers are told apart by their credential or cookie jar, and by the `Authorization`, `Cookie` and
    /// `identityHeaders` that they write themselves. A cache that `isShared` follows the rules for proxies instead.
    public convenience init(
        storage: any Storage = TransientStorage(), maxSize: Int = 256 << 20, isShared: Bool = false,
        identityHeaders: [Header.Name] = ["X-API-Key"], time: (any TimeSource)? = nil
    ) {
        self.init(
            storage: storage, offline: .ifAllowed, maxSize: maxSize, isShared: isShared,
            identityHeaders: identityHeaders, time: time)
    }

    /// Makes a cache, and says which of its copies are served when the server is out of reach.
    public convenience init(
        storage: any Storage = TransientStorage(), offline: OfflineUse, maxSize: Int = 256 << 20,
        isShared: Bool = false, identityHeaders: [Header.Name] = ["X-API-Key"], time: (any TimeSource)? = nil
    ) {
        var options = Options()
        options.maxSize = maxSize
        options.time = time ?? InheritedClock()
        var rules = CacheRules()
        rules.keepsForOffline = offline.overridesServer
        rules.isShared = isShared
        rules.identityHeaders = identityHeaders
        self.init(storage: storage, options: options, rules: rules)
    }

    package init(storage: any Storage, options: Options, rules: CacheRules? = nil) {
        store = CacheStore(storage: storage, options: options)
        recentWrites = RecentWrites(
            store: store, storage: BestEffortStorage(base: storage, onFailure: options.onFailure), time: options.time)
        time = options.time
        self.rules = rules
    }

    /// Answers a read from the cache if it can, stores what it may, and forgets what a write has changed.
    public func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        var request = request
        if let rules {
            request.cacheRules = rules
            for hold in request.isCacheableRead ? readHolds.withLock({ $0 }) : [] {
                _ = try await hold.released.value(by: hold.until, on: time)
            }
        }
        if let search = SearchRead(request, next: next) { return try await send(search.standIn(), next: search) }
        if request.isCacheableRead, let salt = await store.open() {
            return try await CacheRead(request, next: next, cache: self, salt: salt).response()
        }
        if request.cachePolicy == .offline { throw request.notCached }
        if !request.method.isSafe || request.cacheRules.isWrite { return try await write(request, next: next) }
        var response = try await next.send(request)
        if request.cachePolicy != .bypass {
            response.headers.append(CacheStatus.forwarded(.bypass, isStored: false).header())
        }
        return response
    }

    /// Sends a write, and invalidates what it may have changed (RFC 9111, section 4.4).
    private func write(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        let sent = time.reading
        var response = try await next.send(request)
        if rules != nil {
            await apply(request.changes(given: response))
        } else if let salt = await store.open(), !store.hasNothingToInvalidate {
            for url in Set(request.changes(given: response).map(\.url)) {
                await store.invalidate(resource: CacheKey.resource(of: url, rules: request.cacheRules, salt: salt))
            }
        }

        // The answer to a POST can say that it is also the answer to a GET (RFC 9110, section 9.3.3).
        guard request.method == .post, request.cachePolicy != .bypass, response.status == 200,
            let location = response.headers[.contentLocation], (try? request.url.resolving(location)) == request.url,
            let salt = await store.open()
        else { return response }
        let token = InvalidationTracker.Token(
            for: CacheKey.resource(of: request.url, rules: request.cacheRules, salt: salt), at: request.url,
            in: store.invalidations)
        let answer = OriginAnswer(response: response, sent: sent, token: token)
        if let entry = PendingEntry(answer, to: request, cache: self, salt: salt, flight: nil),
            entry.stored.freshness.isExplicit
        {
            response.body = RawBody(
                stream: CacheWritingStream(response.body, entry: entry), length: response.body.length)
        }
        return response
    }
}

extension RawRequest {
    /// The error for a request that may not use the network and has no usable stored response.
    var notCached: RequestError { RequestError(.offline, "offline, and no usable copy is cached", request: self) }

    /// Only the origin server can evaluate `If-Match`, `If-Unmodified-Since` (RFC 9111, section 4.3.2) or a body.
    var isCacheableRead: Bool {
        (method == .get || method == .head) && cachePolicy != .bypass && body.length == 0 && !transfer.connectsOnly
            && !headers.contains(.ifMatch) && !headers.contains(.ifUnmodifiedSince) && !cacheRules.isWrite
    }
}

extension ResponseCache {
    /// One stored response, as `netqueue cache list` shows it.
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

    /// Takes a client's clock, unless the cache was given one of its own.
    package func inherit(_ clock: any TimeSource) {
        // Records are converted to the present boot's uptime as they are read from the storage.
        if (time as? InheritedClock)?.follow(clock) == true { store.emptyMemoryTier() }
    }

    /// Loads the index ahead of time, so that the first request does not wait for it.
    package func open() async { _ = await store.open() }

    /// Saves the LRU order, so that the next run evicts the right responses.
    package func saveLRUOrder() async { await store.saveOrder() }

    /// The number of URLs stored, once for each identity, and the bytes that they take. Zero until it is open.
    package var totals: (count: Int, bytes: Int) { store.totals }

    package func setMaxSize(_ bytes: Int) async { await store.setLimit(bytes) }

    package var maxSize: Int { store.limit }

    /// How long ago the server sent or confirmed the success that `request` would get in an outage, if there is one.
    package func timeSinceStored(_ request: RawRequest) async -> Duration? {
        guard let salt = await store.open() else { return nil }
        var lookup = CacheLookup(for: request, key: CacheKey(request, salt: salt))
        while let key = lookup.nextKey { lookup.add(await store.peek(key), for: request, salt: salt) }
        guard let stored = lookup.fallback(for: request, at: time.uptime)?.stored, stored.status < 300 else {
            return nil
        }
        return .milliseconds(max(0, time.reading.uptime - stored.arrival.uptime))
    }

    /// The responses of up to `limit` URLs, and the cursor from which more follow. Listing does not count as a use.
    package func entries(after cursor: String? = nil, limit: Int = .max) async -> (entries: [Entry], next: String?) {
        guard await store.open() != nil else { return ([], nil) }
        let keys = await store.keys()
        let last: CacheKey? = if case .record(let key) = cursor.flatMap(CacheItem.init) { key } else { nil }
        let select: @Sendable () -> (keys: [CacheKey], hasMore: Bool) = { keys.smallest(limit, after: last) }
        let (page, hasMore) = (try? await BlockingExecutor.compute(select)) ?? select()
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
        return (entries.sorted { $0.url < $1.url }, hasMore ? page.last?.itemName : nil)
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
        guard let salt = await store.open() else { return 0 }
        store.invalidations.invalidateAll()
        await recentWrites.remove { url, identity in
            let key = CacheKey(RawRequest(.get, url), salt: salt)
            return matches(key, CacheRecord(url: url.description, identity: identity))
        }
        var count = 0
        for key in await store.keys() {
            await store.modify(key) { record in
                guard let found = record, matches(key, found) else { return false }
                count += found.variants.count
                record = nil
                return true
            }
            // Records in memory are read without suspending, so the task yields to other requests.
            await Task.yield()
        }
        return count
    }
}

extension [CacheKey] {
    /// The first `count` keys after `last`, in order, and whether more follow. It sorts only a few pages' worth.
    fileprivate func smallest(_ count: Int, after last: CacheKey?) -> (keys: [CacheKey], hasMore: Bool) {
        var kept: [CacheKey] = []
        var bound: CacheKey?
        for key in self where last.map({ $0 < key }) ?? true && bound.map({ key < $0 }) ?? true {
            kept.append(key)
            guard kept.count / 2 > count else { continue }
            kept.sort()
            bound = kept[count]
            kept.removeLast(kept.count - count)
        }
        return (Array(kept.sorted().prefix(count)), bound != nil || kept.count > count)
    }
}
