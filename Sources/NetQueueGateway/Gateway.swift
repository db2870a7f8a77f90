import NetQueueCache
import NetQueueCore
import NetQueueCredentials
import NetQueueHTTPServer
import NetQueueJobs
import Synchronization

/// A local reverse proxy for one upstream: reads go through the cache, and writes are queued when they cannot be sent.
///
/// ``Gateways`` calls ``reply(to:through:)`` for each request. The settings never change; a reload creates a new
/// gateway.
final class Gateway: Sendable {
    let upstream: Upstream
    let settings: GatewaySettings
    let dependencies: Gateways.Dependencies
    let queue: GatewayQueue
    let callers: CallerResolver
    let silence: SilenceDetector
    let reachability: Reachability
    let prefetcher: Prefetcher?
    let guards: RequestGuards
    /// Nil unless a route has a `collection`.
    let ledger: CollectionLedger?
    let relay: Relay
    private let rewriter: HeaderRewriter
    private let recentHits = PreparedResponseCache()
    private let recentHeaders = RecentHeaders()

    /// The silence detector is passed in because it outlives a reload.
    init(
        upstream: Upstream, settings: GatewaySettings, address: ListenAddress, callers: CallerResolver,
        silence: SilenceDetector, dependencies: Gateways.Dependencies
    ) {
        self.upstream = upstream
        self.settings = settings
        self.dependencies = dependencies
        self.silence = silence
        self.callers = callers
        queue = GatewayQueue(dependencies.queue, upstream: upstream, onDelivery: silence.recordAnswer)
        relay = Relay(dependencies.relay, upstream: upstream, delivery: upstream.delivery, settings: settings)
        reachability = Reachability(upstream, dependencies: dependencies)
        prefetcher = Prefetcher(
            upstream: upstream, settings: settings, callers: callers, relay: relay, queue: dependencies.queue)
        guards = RequestGuards(address: address, allowedOrigins: settings.allowOrigins)
        rewriter = HeaderRewriter(base: upstream.url)
        ledger =
            settings.routes.contains { $0.collection != nil }
            ? CollectionLedger(queue: queue, upstream: upstream, settings: settings, cache: dependencies.relay.cache)
            : nil
    }

    /// Ends the work that the gateway does in the background.
    func stop() {
        silence.stop()
        prefetcher?.stop()
    }

    /// The path of every request. It runs on the event loop, and answers a fresh hit without a task.
    func reply(to request: ServerRequest, through responder: Responder) -> ServerReply {
        let cache = dependencies.relay.cache
        // Counting pending writes may need the store, so a read that could have some is answered from a task.
        let mayAnswerNow = request.method == .get && request.body.length == 0 && !queue.mayHavePending(for: request)

        // An identical request has just been through all the steps below.
        if mayAnswerNow, let prepared = recentHits.response(to: request, validIn: cache) { return .ready(prepared) }

        let headers: CheckedHeaders
        do {
            headers = try checkedHeaders(of: request)
            try guards.check(request.method, request.target)
        } catch {
            return task(for: request) { throw error }
        }
        if let preflight = guards.preflightResponse(to: request) { return task(for: request) { preflight } }
        if JobsEndpoint.matches(request) {
            return task(for: request) { [self] in
                // Any request can bring the new token that a queued job is waiting for.
                try await respondLocally(to: request, from: callers.resolveEvenIfUnsaved(request.headers))
            }
        }
        let routeKind = settings.routes.longestMatch(for: request.path)?.kind
        let kind = RequestKind(headOf: request, on: routeKind)

        // The caller is not known if it brings new auth headers, which must be checked or saved first.
        guard kind == .read, !involvesCollection(request), let caller = callers.knownCaller(request.headers) else {
            return task(for: request) { try await self.respond(to: request, of: kind, on: routeKind) }
        }
        // The caller is not resolved again later, which would save its login over a newer one that came meanwhile.
        let outgoing = upstreamRequest(for: request, headers: headers.forwarded, from: caller)
        switch mayAnswerNow ? cache.freshHit(for: outgoing) : .notFound {
        case .found(let hit, let validity):
            guard let prepared = PreparedResponse(finished(hit, from: outgoing.url, for: request)) else { break }
            recentHits.insert(prepared, size: hit.body.length ?? 0, for: request.target, headers.incoming, validity)
            return .ready(prepared)
        case .inStorage(let lookup):
            cache.resume(lookup) { [self] hit in
                guard let hit else {
                    return responder.startTask {
                        await self.answer(request) { try await self.read(outgoing, for: request) }
                    }
                }
                let response = finished(hit, from: outgoing.url, for: request)
                responder.send { response }
            }
            return .later(cancelling: nil)
        case .notFound:
            break
        }
        return task(for: request) { try await self.read(outgoing, for: request) }
    }

    /// Any request but a plain read by a known caller. Its kind is nil if that depends on its body.
    private func respond(to request: ServerRequest, of kind: RequestKind?, on route: RouteKind?) async throws
        -> RawResponse
    {
        var request = request
        let kind = if let kind { kind } else { await RequestKind(bodyOf: &request, on: route) }
        if kind == .write { return try await write(request) }
        let caller = try await callers.resolveEvenIfUnsaved(request.headers)
        if let response = try await readOwnWrites(&request, of: kind, by: caller) { return response }
        var outgoing = try upstreamRequest(for: request, from: caller)
        outgoing.cacheRules.isSearch = kind == .search
        return try await kind == .passThrough ? forward(outgoing, for: request) : read(outgoing, for: request)
    }

    /// A read that is not a fresh hit, or whose path has queued writes.
    private func read(_ outgoing: RawRequest, for request: ServerRequest) async throws -> RawResponse {
        // Count before the read, since a write that is delivered during it may be missing from the response.
        let pending = await queue.pendingCount(at: request.path)
        var response: RawResponse
        do {
            response = try await forward(outgoing, for: request)
        } catch let error as RequestError {
            response = HTTPProblem.response(toFailedRead: error)
        }
        response.setPendingCount(pending)
        return response
    }

    /// The request to send upstream.
    func upstreamRequest(for request: ServerRequest, from caller: CallerResolver.Caller) throws -> RawRequest {
        upstreamRequest(for: request, headers: try checkedHeaders(of: request).forwarded, from: caller)
    }

    /// Sends `outgoing` through the cache to the upstream, and returns the response for the caller of `request`.
    func forward(_ outgoing: RawRequest, for request: ServerRequest, canBeQueued: Bool = false) async throws
        -> RawResponse
    {
        let response: RawResponse
        do {
            response = try await silence.observe { try await relay.send(outgoing, canBeQueued: canBeQueued) }
        } catch let error as RequestError where error.isOutOfReach && outgoing.cacheRules.isPrefetched {
            guard let copy = await prefetcher?.anonymousCopy(for: outgoing) else { throw error }
            response = copy
        }
        return rewritten(response, from: outgoing.url, for: request)
    }

    /// The response with its `Location` and cookies pointing at the gateway, in place of the upstream.
    func rewritten(_ response: consuming RawResponse, from url: RawURL, for request: ServerRequest) -> RawResponse {
        // Everybody who has no login yet shares one copy, and its cookie would put them all in one session.
        if settings.identitySource != nil, response.source == .cache { response.headers[.setCookie] = nil }
        rewriter.rewrite(response: &response.headers, from: url, gateway: guards.ownOrigin(in: request.headers))
        return response
    }

    /// A hit as its caller gets it.
    private func finished(_ hit: RawResponse, from url: RawURL, for request: ServerRequest) -> RawResponse {
        guards.addingCORSHeaders(to: rewritten(hit, from: url, for: request), for: request)
    }

    private func checkedHeaders(of request: ServerRequest) throws(HTTPProblem) -> CheckedHeaders {
        if let known = recentHeaders.find(request.headers) { return known }
        try guards.check(request.headers)
        var forwarded = Relay.forwardedHeaders(of: request.headers)
        rewriter.rewrite(request: &forwarded, gateway: guards.ownOrigin(in: request.headers))
        let checked = CheckedHeaders(incoming: request.headers, forwarded: forwarded)
        recentHeaders.insert(checked)
        return checked
    }

    private func upstreamRequest(for request: ServerRequest, headers: Headers, from caller: CallerResolver.Caller)
        -> RawRequest
    {
        var outgoing = relay.request(
            request, to: upstream.url(for: request.target), headers: headers, path: request.path)
        prefetcher?.note(caller, headers: headers)
        outgoing.identity = caller.identity
        outgoing.cacheRules.trustsIdentityName = caller.isNamed
        if replacesAWSSignature(of: request) { AWSSignature.remove(from: &outgoing) }
        return outgoing
    }

    private func task(for request: ServerRequest, _ respond: @escaping @Sendable () async throws -> RawResponse)
        -> ServerReply
    {
        .task { await self.answer(request, with: respond) }
    }

    /// An error becomes a problem response, and every response gets its CORS headers.
    private func answer(_ request: ServerRequest, with respond: () async throws -> RawResponse) async -> RawResponse {
        let response: RawResponse
        do {
            response = showingOfflinePage(for: try await respond(), to: request)
        } catch {
            response = self.response(to: request, failingWith: error)
        }
        return guards.addingCORSHeaders(to: response, for: request)
    }
}

/// A request's headers that have passed the guards, and what the upstream gets in their place.
private struct CheckedHeaders {
    let incoming: Headers
    let forwarded: Headers
}

/// The last few sets of headers. A client sends the same set to many URLs, so it is checked and rewritten only once.
private final class RecentHeaders: Sendable {
    private static let capacity = 8

    private let newestFirst = Mutex<[CheckedHeaders]>([])

    func find(_ incoming: Headers) -> CheckedHeaders? {
        newestFirst.withLock { $0.first { $0.incoming.hasSameBytes(as: incoming) } }
    }

    func insert(_ headers: CheckedHeaders) {
        newestFirst.withLock { recent in
            if recent.count == Self.capacity { recent.removeLast() }
            recent.insert(headers, at: 0)
        }
    }
}

/// The prepared responses to a gateway's recent cache hits, so that a repeated request costs one lookup.
///
/// An entry is valid until its `Age` header would change, which is within a second, or the cached resource changes.
private final class PreparedResponseCache: Sendable {
    private static let maxBytes = 4 << 20
    private static let maxEntriesPerTarget = 8

    private struct Entry {
        let target: String
        /// All of the request's headers must match, so the guards and the choice of variant would give the same result.
        let headers: Headers
        let response: PreparedResponse
        let validity: ResponseCache.Validity
        let cost: Int

        func answers(_ target: String, _ headers: Headers) -> Bool {
            self.headers.hasSameBytes(as: headers) && self.target.hasSameBytes(as: target)
        }
    }

    private let state = Mutex((byTarget: [String: [Entry]](), bytes: 0))

    func response(to request: ServerRequest, validIn cache: ResponseCache) -> PreparedResponse? {
        state.withLock { state in
            let entry = state.byTarget[request.target]?.first { $0.answers(request.target, request.headers) }
            guard let entry, cache.isStillValid(entry.validity) else { return nil }
            return entry.response
        }
    }

    func insert(
        _ response: PreparedResponse, size: Int, for target: String, _ headers: Headers,
        _ validity: ResponseCache.Validity
    ) {
        let cost = headers.reduce(size + target.utf8.count + 1024) { $0 + $1.value.utf8.count }
        let entry = Entry(target: target, headers: headers, response: response, validity: validity, cost: cost)
        state.withLock { state in
            var entries = state.byTarget.removeValue(forKey: target) ?? []
            let oldest = entries.count == Self.maxEntriesPerTarget ? entries.count - 1 : nil
            if let replaced = entries.firstIndex(where: { $0.answers(target, headers) }) ?? oldest {
                state.bytes -= entries.remove(at: replaced).cost
            }
            // No entry lasts more than a second, so evicting them all loses little.
            if state.bytes > Self.maxBytes {
                state = (byTarget: [:], bytes: 0)
                entries = []
            }
            entries.insert(entry, at: 0)
            state.byTarget[target] = entries
            state.bytes += cost
        }
    }
}
