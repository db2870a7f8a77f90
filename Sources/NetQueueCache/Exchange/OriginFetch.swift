import NetQueueCore

/// Forwards a ``CacheRead`` to the origin server, and updates the cache from the answer (RFC 9111, sections 3 and 4.3).
struct OriginFetch: Sendable {
    /// With a fallback, this much of a body is buffered first, so that the fallback can replace one that breaks off.
    private static let readAheadWithFallback = 1 << 20

    let read: CacheRead
    /// The stored response to validate.
    var match: CacheCandidate?
    /// A stored 206 to complete, if there is no usable `match`.
    var prefix: CacheCandidate?
    let reason: CacheStatus.Reason
    let hasFallback: Bool
    /// Set if other requests may be waiting for this fetch.
    var flight: SingleFlight.Flight?

    private var request: RawRequest { read.request }
    private var store: CacheStore { read.cache.store }

    func response() async throws -> RawResponse {
        do {
            if let match {
                let isConditional = match.stored.headers.hasValidator && request.method == .get
                let outgoing = isConditional ? match.stored.conditionalRequest(for: request) : plainRequest
                let answer = try await exchange { try await send(outgoing) }
                if let response = await reuse(match, after: answer, isConditional: isConditional) { return response }
                // After a 304, `match` has proved useless and the caller did not ask for a 304, so fetch once more.
                if !isConditional || answer.response.status != 304 { return try await passOn(answer, over: match) }
            }
            return try await passOn(exchange(sendCompletingPrefix), over: nil)
        } catch let error as RequestError where error.isOutOfReach {
            flight?.end(.outOfReach(error))
            throw error
        }
    }

    func result() async -> Result<RawResponse, any Error> {
        do { return .success(try await response()) } catch { return .failure(error) }
    }

    /// The request without the cache's validators. A response that is kept for offline use is also fetched without
    /// the caller's, since a 304 would leave this cache empty.
    private var plainRequest: RawRequest {
        var plain = request
        if plain.cacheRules.keepsForOffline {
            plain.headers.removeAll { $0.name == .ifNoneMatch || $0.name == .ifModifiedSince }
        }
        return plain
    }

    private func exchange(_ send: () async throws -> RawResponse) async throws -> OriginAnswer {
        let token = InvalidationTracker.Token(for: read.key.resource, at: request.url, in: store.invalidations)
        let sent = read.cache.time.reading
        let response = try await send()
        read.cache.fallbackTimeout.recordAnswer(from: request.url.origin)
        return OriginAnswer(response: response, sent: sent, token: token)
    }

    /// Hands cookies to the jar at once, because the reader may have left, or may get a stored response instead.
    private func send(_ outgoing: RawRequest) async throws -> RawResponse {
        let stamp = request.cacheRules.keepsForOffline ? read.cache.recentWrites.stamp : 0
        var response = try await read.next.send(outgoing)
        if request.cacheRules.keepsForOffline {
            response.headers[RecentWrites.stampHeader] = stamp > 0 ? String(stamp) : nil
        }
        if let keep = request.keepCookies, !request.suspectsPortal(response) { try await keep(&response) }
        return response
    }

    /// Sends the plain request, or, if there is a `prefix`, asks only for the missing bytes and combines the two.
    private func sendCompletingPrefix() async throws -> RawResponse {
        guard let prefix, let start = await read.body(0..<prefix.stored.body.length, of: prefix) else {
            return try await send(plainRequest)
        }
        let rest = try await send(prefix.stored.remainderRequest(for: plainRequest))
        if prefix.stored.isCompleted(by: rest) { return prefix.stored.combining(start, with: rest) }
        guard rest.status == 206 || rest.status == 416 else { return rest }
        await store.replace(prefix, with: nil)
        return try await send(plainRequest)
    }

    /// Serves `match` if the answer confirms it, or is an error that `stale-if-error` covers. Otherwise returns nil.
    private func reuse(_ match: CacheCandidate, after answer: OriginAnswer, isConditional: Bool) async -> RawResponse? {
        let status = answer.response.status
        if isConditional, status == 304, match.stored.isConfirmed(byNotModified: answer.response.headers) {
            return await freshen(match, with: answer)
        }
        if request.method == .head, status == 200, match.stored.status == 200 {
            if match.stored.isConfirmed(byHead: answer.response.headers) { return await freshen(match, with: answer) }
            // Section 4.3.5 makes it stale. It stays as a fallback, in case the server becomes unreachable.
            var outdated = match.stored
            outdated.isFallbackOnly = true
            if !match.stored.isFallbackOnly { await store.replace(match, with: outdated) }
            return nil
        }
        guard match.stored.allowsStaleIfError(status, atAge: read.age(of: match), for: read.directives),
            let response = await read.serve(match, .consulted(reason, status: status))
        else { return nil }
        flight?.end(.completed)
        return response
    }

    /// Updates `match` from the answer that confirmed it (section 4.3.4), and serves it. Nil if its body is damaged.
    private func freshen(_ match: CacheCandidate, with answer: OriginAnswer) async -> RawResponse? {
        var request = request
        if let range = match.stored.requestedRange { request.headers[.range] = range }
        let headers = match.stored.headers(updatedBy: answer.response.headers)
        let merged = RawResponse(status: match.stored.status, headers: headers)
        let storability = Storability(of: merged, to: request)
        let now = read.cache.time.reading
        var stored = StoredResponse(merged, to: request, sent: answer.sent, arrival: now, salt: read.salt)
        stored.body = match.stored.body
        stored.requestedRange = match.stored.requestedRange
        stored.isFallbackOnly = storability == .fallbackOnly

        let status = CacheStatus.consulted(reason, status: answer.response.status)
        let cookies = answer.response.headers.filter { $0.name == .setCookie }
        let freshened = CacheCandidate(key: match.key, stored: stored)
        guard var response = await read.serve(freshened, status, cookies: cookies) else {
            await store.replace(match, with: nil)
            return nil
        }
        let mayStay = storability != .notStorable && (storability == .allCallers || !match.key.isForAllCallers)
        if answer.token.isValid { await store.replace(match, with: mayStay ? stored : nil, token: answer.token) }
        read.cache.singleFlight.record(isShareable: mayStay && stored.isFreshOnArrival, read.flightKey)
        flight?.end(.completed)
        response.interim = answer.response.interim
        return response
    }

    /// Returns the server's own response. If it may be stored, its body is written to the cache as it is read.
    private func passOn(_ answer: OriginAnswer, over match: CacheCandidate?) async throws -> RawResponse {
        var response = answer.response
        var entry: PendingEntry?
        var isShareable = false
        // A 5xx must not replace a good response that readers can fall back on.
        if request.method == .get, response.status < 500 || match.map({ $0.stored.status >= 500 }) ?? true {
            entry = PendingEntry(answer, to: request, cache: read.cache, salt: read.salt, flight: flight)
            isShareable = entry?.stored.isFreshOnArrival == true
            if response.isSuccess { read.cache.singleFlight.record(isShareable: isShareable, read.flightKey) }
        }
        if request.cacheRules.keepsForOffline { response.takeWriteStamp() }
        // Followers wait for the body only if they can use it. The entry then ends the flight.
        if !isShareable { flight?.end(.completed) }
        response.headers.append(CacheStatus.forwarded(reason, isStored: entry != nil).header())

        // A small body is read now, so that it is stored even if the caller ignores it, as it does a redirect's.
        let isSmall = response.body.length.map { $0 <= CachedBody.inlineLimit } ?? !response.isSuccess
        if entry != nil || (hasFallback && response.body.length != nil) {
            var readAhead = hasFallback ? Self.readAheadWithFallback : isSmall ? CachedBody.inlineLimit : 0
            if request.isStreamed, response.isSuccess { readAhead = 0 }
            response.body = try await CacheWritingStream(response.body, entry: entry).body(readingAhead: readAhead)
        }
        return response
    }
}
