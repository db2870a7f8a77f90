import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// One GET or HEAD on its way through the cache: answered from storage, by another's fetch, or by a fetch of its own.
struct Read: Sendable {
    /// How long a request without a copy to fall back on waits for another's fetch before it makes its own.
    private static let longestFollowing = Duration.seconds(10)

    let cache: ResponseCache
    let request: RawRequest
    let next: any Transport
    let salt: Data
    let key: CacheKey
    let asked: Directives
    private let start: Duration

    init(_ request: RawRequest, next: any Transport, cache: ResponseCache, salt: Data) {
        self.cache = cache
        self.request = request
        self.next = next
        self.salt = salt
        key = CacheKey(request, salt: salt)
        asked = Directives(request: request.headers)
        start = cache.time.uptime
    }

    /// Requests that have the same one can be served by one fetch.
    var flightKey: CacheKey { request.cacheRules.isShared && !request.isAuthorized ? key.common : key }

    /// `hasFollowed` says that another's fetch has been waited for already.
    func response(hasFollowed: Bool = false) async throws -> RawResponse {
        let lookup = await lookUp()
        var reason = request.cachePolicy == .reload ? .request : lookup.miss
        if let copy = lookup.match {
            let reuse = copy.stored.reuse(atAge: age(of: copy), for: asked, policy: request.cachePolicy)
            if case .validate(let why) = reuse {
                reason = why
            } else {
                guard let response = await present(copy, hasFollowed ? .collapsed(.uriMiss) : .hit) else {
                    return try await forward(Lookup(), reason: .uriMiss, hasFollowed: true)
                }
                if reuse == .serveAndRefresh { refreshInBackground(copy) }
                return response
            }
        }
        return try await forward(lookup, reason: reason, hasFollowed: hasFollowed)
    }

    func age(of copy: Copy) -> Int { copy.stored.age(at: cache.time.uptime) }

    /// The copy as a response, or nil if its body turns out to be damaged.
    func present(_ copy: Copy, _ status: CacheStatus, cookies: [Header] = []) async -> RawResponse? {
        var shown = Presentation(of: copy.stored, to: request, age: age(of: copy), status: status, cookies: cookies)
        if copy.stored.body.chunked != nil {
            guard let body = await body(shown.bytes, of: copy) else { return nil }
            shown.response.body = body
        }
        return shown.response
    }

    /// Some of a copy's bytes. If they turn out to be damaged the copy is removed, and the result is nil.
    func body(_ bytes: Range<Int>, of copy: Copy) async -> RawBody? {
        switch copy.stored.body {
        case .inline(let data):
            return RawBody(data.subdata(in: bytes))
        case .chunked(let chunked):
            let body = await ChunkReader.open(bytes, of: chunked, key: copy.key, in: cache.store.chunks)
            if body == nil, !Task.isCancelled { await cache.store.replace(copy, with: nil) }
            return body
        }
    }

    private func lookUp() async -> Lookup {
        var lookup = Lookup()
        guard request.cachePolicy != .reload else { return lookup }
        for key in request.cacheRules.isShared ? [key, key.common] : [key] {
            lookup.consider(await cache.store.record(key), at: key, for: request, salt: salt)
        }
        return lookup
    }

    /// Asked on becoming a leader, since the last one's fetch may have landed after this request looked.
    private func hasFreshCopy() async -> Bool {
        guard let copy = await lookUp().match else { return false }
        return copy.stored.reuse(atAge: age(of: copy), for: asked, policy: request.cachePolicy) == .serve
    }

    private func forward(_ lookup: Lookup, reason: CacheStatus.Reason, hasFollowed: Bool) async throws -> RawResponse {
        if asked.onlyIfCached { return RawResponse(status: 504, headers: Headers([CacheStatus.unavailable.header()])) }
        let standIn = lookup.standIn(for: request, at: cache.time.uptime)
        if request.cachePolicy == .offline { return try await settle(.failure(request.notCached), standIn: standIn) }

        let patience = cache.patience.allowance(for: request.url.origin, at: start)
        let deadline = start + (standIn == nil ? Self.longestFollowing : patience)
        var fetch = Fetch(
            read: self, copy: lookup.match, beginning: lookup.beginning, reason: reason, hasStandIn: standIn != nil)
        switch hasFollowed || !isCollapsible ? .alone : cache.flights.join(flightKey) {
        case .leader(let flight) where await hasFreshCopy():
            flight.end(.landed)
            return try await response(hasFollowed: true)
        case .leader(let flight):
            fetch.flight = flight
        case .follower(let outcome):
            switch try await outcome.value(by: deadline, on: cache.time) {
            case .abandoned: return try await response()
            case .outOfReach(var error):
                error.request = request
                return try await settle(.failure(error), standIn: standIn)
            case .landed: return try await response(hasFollowed: true)
            case nil:
                if let standIn, let response = await present(standIn, .offline) { return response }
                return try await response(hasFollowed: true)
            }
        case .alone:
            break
        }
        guard let standIn else { return try await fetch.response() }
        return try await race(fetch, against: standIn, until: deadline)
    }

    private func race(_ fetch: Fetch, against standIn: Copy, until deadline: Duration) async throws -> RawResponse {
        let result = Promise<Result<RawResponse, any Error>>()
        let fetching = Task(executorPreference: EventLoop.background) {
            do { result.resolve(.success(try await fetch.response())) } catch { result.resolve(.failure(error)) }
        }
        guard let timely = try? await result.value(by: deadline, on: cache.time) else {
            letFinish(fetching, giving: result)
            try Task.checkCancellation()
            cache.patience.noteSilence(of: request.url.origin, at: cache.time.uptime)
            if let response = await present(standIn, .offline) { return response }
            return try await response(hasFollowed: true)
        }
        return try await settle(timely, standIn: standIn)
    }

    /// Lets a fetch outlive its reader if there is room, so that the copy of a slow server's response is still renewed.
    private func letFinish(_ fetching: Task<Void, Never>, giving result: Promise<Result<RawResponse, any Error>>) {
        guard cache.stragglers.admit(key) else { return fetching.cancel() }
        Task(executorPreference: EventLoop.background) {
            defer {
                fetching.cancel()
                cache.stragglers.dismiss(key)
            }
            let late = try await result.value(by: start + request.transfer.timeout * 2, on: cache.time)
            try await late?.get().body.finishRecording()
        }
    }

    /// Puts the stored copy in the place of a result that shows the server to be out of reach.
    private func settle(_ result: Result<RawResponse, any Error>, standIn: Copy?) async throws -> RawResponse {
        let isOutOfReach =
            switch result {
            case .success(let response):
                request.takesForPortal(response)
                    || standIn?.stored.isKept(inPlaceOf: response.status, rules: request.cacheRules) == true
            case .failure(let error): (error as? RequestError)?.isOutOfReach == true
            }
        if isOutOfReach, let standIn, let response = await present(standIn, .offline) { return response }
        return try result.get()
    }

    private var isCollapsible: Bool {
        request.method == .get && !asked.noCache && !asked.noStore && asked.maxAge != 0
            && request.cachePolicy != .reload && request.cachePolicy != .revalidate && !request.headers.contains(.range)
    }

    private func refreshInBackground(_ copy: Copy) {
        guard request.cachePolicy != .offline, !asked.onlyIfCached else { return }
        cache.flights.note(isShareable: true, flightKey)
        guard case .leader(let flight) = cache.flights.join(flightKey) else { return }
        var whole = request
        whole.method = .get
        whole.transfer.onProgress = nil
        whole.transfer.brake = nil
        whole.headers.removeAll { $0.name == .range || $0.name.hasPrefix("If-") }
        let read = Read(whole, next: next, cache: cache, salt: salt)
        Task(executorPreference: EventLoop.background) {
            if await read.hasFreshCopy() { return flight.end(.landed) }
            let fetch = Fetch(read: read, copy: copy, reason: .stale, hasStandIn: true, flight: flight)
            try await fetch.response().body.finishRecording()
        }
    }
}

extension RawRequest {
    /// Why a request that may not use the network fails.
    var notCached: RequestError { RequestError(.offline, "offline, and no usable copy is cached", request: self) }
}
