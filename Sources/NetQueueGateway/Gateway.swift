import NetQueueCache
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import Synchronization

/// A local reverse proxy for one upstream: reads go through the cache, and writes are queued when they cannot be sent.
///
/// ``Gateways`` calls ``reply(to:)`` for each request. The settings never change; a reload creates a new gateway.
final class Gateway: Sendable {
    let upstream: Upstream
    let settings: GatewaySettings
    let dependencies: Gateways.Dependencies
    let queue: GatewayQueue
    let callers: CallerResolver
    let silence: SilenceDetector
    private let relay: Relay
    private let guards: RequestGuards
    private let rewriter: HeaderRewriter
    private let recentHits = PreparedResponseCache()

    /// `origins` are those of all upstreams. The silence detector is passed in because it outlives a reload.
    init(
        upstream: Upstream, settings: GatewaySettings, address: ListenAddress, origins: Set<Origin>,
        silence: SilenceDetector, dependencies: Gateways.Dependencies
    ) {
        self.upstream = upstream
        self.settings = settings
        self.dependencies = dependencies
        self.silence = silence
        queue = GatewayQueue(dependencies.queue, upstream: upstream, onDelivery: silence.recordAnswer)
        callers = CallerResolver(
            upstream: upstream, settings: settings, otherOrigins: origins.subtracting([upstream.url.origin]),
            credentials: dependencies.relay.credentials)
        relay = Relay(dependencies.relay, upstream: upstream, delivery: upstream.delivery, settings: settings)
        guards = RequestGuards(address: address, allowedOrigins: settings.allowOrigins)
        rewriter = HeaderRewriter(base: upstream.url)
    }

    /// The path of every request. It runs on the event loop, and answers a fresh hit in memory without a task.
    func reply(to request: ServerRequest) -> ServerReply {
        let cache = dependencies.relay.cache
        // Counting pending writes may need the store, so a read that could have some is answered from a task.
        let mayAnswerNow = request.method == .get && request.body.length == 0 && !queue.mayHavePending(for: request)

        // An identical request has just been through all the steps below.
        if mayAnswerNow, let prepared = recentHits.response(to: request, validIn: cache) { return .ready(prepared) }

        do { try guards.check(request) } catch { return task(for: request) { throw error } }
        if let preflight = guards.preflightResponse(to: request) { return task(for: request) { preflight } }
        if JobsEndpoint.matches(request) {
            return task(for: request) { [self] in
                // Any request can bring the new token that a queued job is waiting for.
                _ = try await callers.resolveEvenIfUnsaved(request.headers)
                return try await JobsEndpoint(queue: queue, jobRoutes: dependencies.jobRoutes).respond(to: request)
            }
        }
        guard request.method.isSafe else { return task(for: request) { try await self.write(request) } }

        // A read. This is nil if the caller brings new auth headers, which must be saved first.
        let known = callers.knownCaller(request.headers).map { upstreamRequest(for: request, from: $0) }
        if mayAnswerNow, let known, let (hit, validity) = cache.freshHit(for: known) {
            let response = guards.addingCORSHeaders(to: rewritten(hit, from: known.url, for: request), for: request)
            if let prepared = PreparedResponse(response) {
                recentHits.insert(prepared, size: response.body.length ?? 0, for: request, validity: validity)
                return .ready(prepared)
            }
        }
        return task(for: request) { [self] in
            let outgoing = if let known { known } else { try await upstreamRequest(for: request) }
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
    }

    /// The request to send upstream, once any new auth headers of its caller have been saved.
    func upstreamRequest(for request: ServerRequest) async throws -> RawRequest {
        upstreamRequest(for: request, from: try await callers.resolveEvenIfUnsaved(request.headers))
    }

    /// Sends `outgoing` through the cache to the upstream, and returns the response for the caller of `request`.
    func forward(_ outgoing: RawRequest, for request: ServerRequest, canBeQueued: Bool = false) async throws
        -> RawResponse
    {
        let response = try await silence.observe { try await relay.send(outgoing, canBeQueued: canBeQueued) }
        return rewritten(response, from: outgoing.url, for: request)
    }

    /// The response with its `Location` and cookies pointing at the gateway, in place of the upstream.
    func rewritten(_ response: consuming RawResponse, from url: RawURL, for request: ServerRequest) -> RawResponse {
        rewriter.rewrite(response: &response.headers, from: url, gateway: guards.ownOrigin(in: request.headers))
        return response
    }

    private func upstreamRequest(for request: ServerRequest, from caller: CallerResolver.Caller) -> RawRequest {
        var outgoing = relay.request(request, to: upstream.url(for: request.target), path: request.path)
        rewriter.rewrite(request: &outgoing.headers, gateway: guards.ownOrigin(in: request.headers))
        outgoing.identity = caller.identity
        outgoing.cacheRules.trustsIdentityName = caller.isNamed
        return outgoing
    }

    /// Answers from a task. An error becomes a problem response, and every response gets its CORS headers.
    private func task(for request: ServerRequest, _ respond: @escaping @Sendable () async throws -> RawResponse)
        -> ServerReply
    {
        .task { [guards] in
            let response: RawResponse
            do {
                response = try await respond()
            } catch let error as RequestError {
                response = HTTPProblem(fromRelay: error).response
            } catch {
                response = HTTPProblem(fromQueue: error).response
            }
            return guards.addingCORSHeaders(to: response, for: request)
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
        /// All of the request's headers must match, so the guards and the choice of variant would give the same result.
        let headers: Headers
        let response: PreparedResponse
        let validity: ResponseCache.Validity
    }

    private let state = Mutex((byTarget: [String: [Entry]](), bytes: 0))

    func response(to request: ServerRequest, validIn cache: ResponseCache) -> PreparedResponse? {
        state.withLock { state in
            let entry = state.byTarget[request.target]?.first { $0.headers == request.headers }
            guard let entry, cache.isStillValid(entry.validity) else { return nil }
            return entry.response
        }
    }

    func insert(_ response: PreparedResponse, size: Int, for request: ServerRequest, validity: ResponseCache.Validity) {
        let cost = request.headers.reduce(size + request.target.utf8.count + 1024) { $0 + $1.value.utf8.count }
        let entry = Entry(headers: request.headers, response: response, validity: validity)
        state.withLock { state in
            // No entry lasts more than a second, so evicting them all loses little.
            if state.bytes > Self.maxBytes { state = (byTarget: [:], bytes: 0) }
            state.bytes += cost
            let others = state.byTarget[request.target]?.filter { $0.headers != request.headers } ?? []
            state.byTarget[request.target] = [entry] + others.prefix(Self.maxEntriesPerTarget - 1)
        }
    }
}
