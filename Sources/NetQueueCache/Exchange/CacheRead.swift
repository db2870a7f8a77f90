import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// One GET or HEAD on its way through ``ResponseCache``. It is answered by a stored response, by another request's
/// fetch, or by an ``OriginFetch`` of its own. Start at ``response()``.
struct CacheRead: Sendable {
    private enum ForwardResult {
        case response(RawResponse)
        /// Another request's fetch finished or took too long, or the fallback's body was damaged.
        case lookAgain
        /// The request whose fetch this one waited for was cancelled, or failed for a reason of its own.
        case leaderAbandoned
    }

    /// How long a request that has no fallback waits for another request's fetch before it makes its own.
    private static let maxCoalescingWait = Duration.seconds(10)
    /// A read seldom looks twice. More lookups take a series of cancelled leaders or of damaged responses.
    private static let maxLookups = 64
    private static let maxAbandonedLeaders = 32

    let cache: ResponseCache
    let request: RawRequest
    let next: any Transport
    let salt: Data
    let key: CacheKey
    let directives: Directives
    private let start: Duration

    init(_ request: RawRequest, next: any Transport, cache: ResponseCache, salt: Data) {
        self.cache = cache
        self.request = request
        self.next = next
        self.salt = salt
        key = CacheKey(request, salt: salt)
        directives = Directives(request: request.headers)
        start = cache.time.uptime
    }

    /// Requests with the same flight key can be coalesced into one fetch.
    var flightKey: CacheKey { request.cacheRules.isShared && !request.isAuthorized ? key.forAllCallers : key }

    /// Looks the request up, serves a stored response if that is allowed, and otherwise forwards the request.
    func response() async throws -> RawResponse {
        // A read that has waited does not coalesce again, so that requests never queue up behind each other.
        var hasWaited = false
        for pass in 1...Self.maxLookups {
            var lookup = await lookUp()
            var reason = CacheStatus.Reason.uriMiss
            let strategy = strategy(for: lookup)
            if case .forward(let why) = strategy {
                reason = why
            } else if let match = lookup.match, let hit = await serve(match, hasWaited ? .collapsed(.uriMiss) : .hit) {
                if strategy == .serveAndRefresh { refreshInBackground(match) }
                return hit
            } else {
                // The match's body is damaged, so go straight to the server as if nothing were stored.
                lookup = CacheLookup(for: request, key: key)
                hasWaited = true
            }

            switch try await forward(lookup, reason: reason, coalescing: !hasWaited && isCoalescible) {
            case .response(let response): return response
            case .lookAgain: hasWaited = true
            case .leaderAbandoned: hasWaited = pass > Self.maxAbandonedLeaders
            }
        }
        return try await OriginFetch(read: self, reason: .uriMiss, hasFallback: false).response()
    }

    func age(of candidate: CacheCandidate) -> Int { candidate.stored.age(at: cache.time.uptime) }

    /// Builds the caller's response from a stored one. Returns nil if its body is damaged.
    func serve(_ candidate: CacheCandidate, _ status: CacheStatus, cookies: [Header] = []) async -> RawResponse? {
        var constructed = ConstructedResponse(
            from: candidate.stored, for: request, age: age(of: candidate), status: status, cookies: cookies)
        if candidate.stored.body.inlineData == nil {
            guard let body = await body(constructed.bytes, of: candidate) else { return nil }
            constructed.response.body = body
        }
        return constructed.response
    }

    /// Opens a range of a stored body. If the range is damaged, removes the stored response and returns nil.
    func body(_ bytes: Range<Int>, of candidate: CacheCandidate) async -> RawBody? {
        if let data = candidate.stored.body.inlineData { return RawBody(data.subdata(in: bytes)) }
        let body = await ChunkReader.open(bytes, of: candidate.stored.body, key: candidate.key, in: cache.store.chunks)
        if body == nil, !Task.isCancelled { await cache.store.replace(candidate, with: nil) }
        return body
    }

    private func lookUp() async -> CacheLookup {
        var lookup = CacheLookup(for: request, key: key)
        while let key = lookup.nextKey { lookup.add(await cache.store.record(key), for: request, salt: salt) }
        return lookup
    }

    private func strategy(for lookup: CacheLookup) -> CacheStrategy {
        lookup.strategy(for: directives, policy: request.cachePolicy, at: cache.time.uptime)
    }

    /// A new leader checks this, because the previous leader may have stored its response since the first lookup.
    private func canServeNow() async -> Bool { strategy(for: await lookUp()) == .serve }

    private var isCoalescible: Bool {
        request.method == .get && !directives.noCache && !directives.noStore && directives.maxAge != 0
            && request.cachePolicy != .reload && !request.cachePolicy.alwaysValidates
            && !request.headers.contains(.range)
            && !request.isStreamed
    }

    /// Fetches from the server, or waits for an identical fetch. Serves the fallback if the server is out of reach.
    private func forward(_ lookup: CacheLookup, reason: CacheStatus.Reason, coalescing: Bool) async throws
        -> ForwardResult
    {
        if directives.onlyIfCached {
            return .response(RawResponse(status: 504, headers: Headers([CacheStatus.unavailable.header()])))
        }
        let fallback = lookup.fallback(for: request, at: cache.time.uptime)
        if request.cachePolicy == .offline { return try await resolve(.failure(request.notCached), fallback: fallback) }

        let timeout = cache.fallbackTimeout.duration(for: request.url.origin, at: start)
        let deadline = start + (fallback == nil ? Self.maxCoalescingWait : timeout)
        var fetch = OriginFetch(
            read: self, match: lookup.match, prefix: lookup.prefix, reason: reason, hasFallback: fallback != nil)
        switch coalescing ? cache.singleFlight.join(flightKey) : .uncoalesced {
        case .leader(let flight) where await canServeNow():
            flight.end(.completed)
            return .lookAgain
        case .leader(let flight):
            fetch.flight = flight
        case .follower(let outcome):
            switch try await outcome.value(by: deadline, on: cache.time) {
            case .completed: return .lookAgain
            case .abandoned: return .leaderAbandoned
            case nil: return await serveAfterTimeout(fallback)
            case .outOfReach(var error):
                error.request = request
                return try await resolve(.failure(error), fallback: fallback)
            }
        case .uncoalesced:
            break
        }
        guard let fallback else { return .response(try await fetch.response()) }
        if request.cachePolicy == .refresh { return try await resolve(fetch.result(), fallback: fallback) }
        guard let result = try await run(fetch, until: deadline) else { return await serveAfterTimeout(fallback) }
        return try await resolve(result, fallback: fallback)
    }

    /// Runs a fetch in a task of its own. Returns nil if it misses the deadline.
    private func run(_ fetch: OriginFetch, until deadline: Duration) async throws -> Result<RawResponse, any Error>? {
        let result = SharedFuture<Result<RawResponse, any Error>>()
        let task = Task { result.resolve(await fetch.result()) }
        if let timely = try? await result.value(by: deadline, on: cache.time) { return timely }

        // The fetch outlives its reader if the limiter allows, so that a slow server's response is still stored.
        // That of a stream does not, since its body may never end.
        if !request.isStreamed, cache.backgroundFetches.acquire(key) {
            Task {
                defer {
                    task.cancel()
                    cache.backgroundFetches.release(key)
                }
                let limit = min(request.transfer.timeout, .longest) * 2
                let late = try await result.value(by: start + limit, on: cache.time)
                try await late?.get().body.drainIntoCache()
            }
        } else {
            task.cancel()
        }
        try Task.checkCancellation()
        cache.fallbackTimeout.recordTimeout(of: request.url.origin, at: cache.time.uptime)
        return nil
    }

    private func serveAfterTimeout(_ fallback: CacheCandidate?) async -> ForwardResult {
        guard let fallback, let response = await serve(fallback, .offline) else { return .lookAgain }
        return .response(response)
    }

    /// Returns a fetch's result, or the fallback if that result shows the server to be out of reach.
    private func resolve(_ result: Result<RawResponse, any Error>, fallback: CacheCandidate?) async throws
        -> ForwardResult
    {
        let isOutOfReach =
            switch result {
            case .success(let response):
                request.suspectsPortal(response)
                    || fallback?.stored.replacesGatewayError(response.status, rules: request.cacheRules) == true
            case .failure(let error): (error as? RequestError)?.isOutOfReach == true
            }
        if isOutOfReach, let fallback, let response = await serve(fallback, .offline) { return .response(response) }
        return .response(try result.get())
    }

    /// Starts the fetch that `stale-while-revalidate` calls for, unless one is in flight already.
    private func refreshInBackground(_ match: CacheCandidate) {
        guard request.cachePolicy != .offline, !directives.onlyIfCached else { return }
        cache.singleFlight.record(isShareable: true, flightKey)
        guard case .leader(let flight) = cache.singleFlight.join(flightKey) else { return }
        var whole = request
        whole.method = .get
        whole.transfer.onProgress = nil
        whole.transfer.pauseSwitch = nil
        whole.headers.removeAll { $0.name == .range || $0.name.hasPrefix("If-") }
        let read = CacheRead(whole, next: next, cache: cache, salt: salt)
        Task {
            if await read.canServeNow() { return flight.end(.completed) }
            let fetch = OriginFetch(read: read, match: match, reason: .stale, hasFallback: true, flight: flight)
            try await fetch.response().body.drainIntoCache()
        }
    }
}
