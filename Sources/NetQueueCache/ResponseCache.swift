import FoundationEssentials
import NetQueueCore
import NetQueueStorage

/// An HTTP cache (RFC 9111) that also answers, with a stale copy if need be, when the server is out of reach.
///
///     let client = try Client("https://shop.example/api") {
///         ResponseCache(storage: try SQLiteStorage(path: "cache.db"))
///     }
///
/// Each identity has entries of its own. A storage that fails or is full never fails a request.
public final class ResponseCache: Middleware {
    /// The settings that only the daemon and tests change.
    package struct Options: Sendable {
        package var maxSize = 256 << 20
        /// The size of the tier in memory.
        package var memorySize = 16 << 20
        /// Whether no other cache uses the storage, so that a miss or a write costs no look at it.
        package var ownsStorage = false
        package var time: any TimeSource = SystemTime()
        package var onFailure: @Sendable (any Error) -> Void = { _ in }

        package init() {}
    }

    let store: CacheStore
    let flights = Flights()
    let patience = Patience()
    let stragglers = Stragglers()
    let time: any TimeSource
    /// Nil if each request brings its own.
    private let rules: CacheRules?

    /// Makes a cache that keeps at most `maxSize` bytes, and drops what was used least recently.
    ///
    /// Callers are told apart by their credential or cookie jar, and by the `Authorization`, `Cookie` and
    /// `identityHeaders` that they write themselves. A cache that `isShared` follows the rules for proxies instead.
    public convenience init(
        storage: any Storage = TransientStorage(), maxSize: Int = 256 << 20, isShared: Bool = false,
        identityHeaders: [Header.Name] = ["X-API-Key"], time: (any TimeSource)? = nil
    ) {
        var options = Options()
        options.maxSize = maxSize
        options.time = time ?? options.time
        var rules = CacheRules()
        rules.isShared = isShared
        rules.identityHeaders = identityHeaders
        self.init(storage: storage, options: options, rules: rules)
    }

    package init(storage: any Storage, options: Options, rules: CacheRules? = nil) {
        store = CacheStore(storage: storage, options: options)
        time = options.time
        self.rules = rules
    }

    /// Answers a read from the cache if it can, stores what it may, and forgets what a write has changed.
    public func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        var request = request
        if let rules { request.cacheRules = rules }
        if request.isCacheableRead, let salt = await store.open() {
            return try await Read(request, next: next, cache: self, salt: salt).response()
        }
        if request.cachePolicy == .offline { throw request.notCached }
        if !request.method.isSafe { return try await write(request, next: next) }
        var response = try await next.send(request)
        if request.cachePolicy != .bypass {
            response.headers.append(CacheStatus.forwarded(.bypass, isStored: false).header())
        }
        return response
    }

    /// Sends a write, and invalidates what it may have changed (RFC 9111, section 4.4).
    private func write(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        let sent = time.moment
        var response = try await next.send(request)
        guard (200..<400).contains(response.status), !request.takesForPortal(response), let salt = await store.open()
        else { return response }

        let described = response.headers[.contentLocation].flatMap { try? request.url.resolving($0) }
        if !store.isIdle {
            let located = response.headers[.location].flatMap { try? request.url.resolving($0) }
            for url in Set([request.url, located, described]) {
                if let url, url.origin == request.url.origin {
                    await store.invalidate(resource: CacheKey.resource(of: url, salt: salt))
                }
            }
        }

        // The answer to a POST can say that it is also the answer to a GET (RFC 9110, section 9.3.3).
        guard request.method == .post, request.cachePolicy != .bypass, described == request.url, response.status == 200
        else { return response }
        let ticket = store.tickets.issue(for: CacheKey.resource(of: request.url, salt: salt))
        if let admission = Admission(of: response, to: request, sent: sent, ticket: ticket, cache: self, salt: salt),
            admission.stored.freshness.isExplicit
        {
            let recorded = RecordedBody(response.body, recording: admission.recording())
            response.body = RawBody(stream: recorded, length: response.body.length)
        }
        return response
    }
}

extension RawRequest {
    /// Only the origin can judge `If-Match` and `If-Unmodified-Since` (RFC 9111, section 4.3.2), or a body.
    var isCacheableRead: Bool {
        (method == .get || method == .head) && cachePolicy != .bypass && body.length == 0 && !transfer.connectsOnly
            && !headers.contains(.ifMatch) && !headers.contains(.ifUnmodifiedSince)
    }
}
