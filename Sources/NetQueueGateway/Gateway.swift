import NetQueueCache
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs

/// A local stand-in for one upstream: reads go through the cache, and writes are queued when they cannot be sent.
///
/// It holds the settings of one moment. A reload makes a new one.
final class Gateway: Sendable {
    let upstream: Upstream
    let settings: GatewaySettings
    let queue: GatewayQueue
    let callers: Callers
    /// Where bodies are copied while they are sent.
    let scratchFolder: String
    let silence: SilenceDetector
    private let cache: ResponseCache
    private let relay: Relay
    private let guards: Guards
    private let rewriter: Rewriter
    private let ready: ReadyReplies
    private let jobRoutes: Gateways.JobRouteHandler

    init(
        upstream: Upstream, settings: GatewaySettings, address: ListenAddress, others: Set<Origin>,
        silence: SilenceDetector, parts: Gateways.Dependencies
    ) {
        self.upstream = upstream
        self.settings = settings
        self.silence = silence
        queue = GatewayQueue(parts.queue, upstream: upstream, onDelivery: silence.noteAnswer)
        callers = Callers(
            upstream: upstream, settings: settings, otherOrigins: others, credentials: parts.relay.credentials)
        scratchFolder = parts.scratchFolder
        cache = parts.relay.cache
        jobRoutes = parts.jobRoutes
        relay = Relay(parts.relay, upstream: upstream, delivery: upstream.delivery, settings: settings)
        guards = Guards(address: address, allowedOrigins: settings.allowOrigins)
        rewriter = Rewriter(base: upstream.url)
        ready = ReadyReplies(cache: cache)
    }

    func reply(to request: ServerRequest) async -> RawResponse {
        var response: RawResponse
        do {
            try guards.check(request)
            response = try await route(request)
        } catch let error as RequestError {
            response = HTTPProblem(unrelayed: error).response
        } catch {
            response = HTTPProblem(fromQueue: error).response
        }
        if let page = guards.allowedOrigin(in: request.headers) { CrossOrigin.grant(&response.headers, to: page) }
        return response
    }

    /// What ``reply(to:)`` would give for a fresh hit in memory, without waiting; nil for anything else.
    func immediateReply(to request: ServerRequest) -> PreparedResponse? {
        guard request.method == .get, request.body.length == 0, !queue.mayHavePending(at: request.target) else {
            return nil
        }
        if let reply = ready.reply(to: request) { return reply }
        guard (try? guards.check(request)) != nil, !OwnJobs.claims(request.target),
            let standing = callers.knownStanding(of: request.headers)
        else { return nil }
        let outgoing = outgoing(request, as: standing)
        guard let (hit, validity) = cache.freshHit(for: outgoing) else { return nil }
        var response = rewritten(hit, from: outgoing.url, for: request)
        if let page = guards.allowedOrigin(in: request.headers) { CrossOrigin.grant(&response.headers, to: page) }
        guard let reply = PreparedResponse(response) else { return nil }
        ready.keep(reply, size: response.body.length ?? 0, for: request, while: validity)
        return reply
    }

    /// The request as it goes to the server.
    func outgoing(_ request: ServerRequest, as standing: Callers.Standing) -> RawRequest {
        var outgoing = relay.request(request, to: upstream.url(for: request.target), path: request.target.withoutQuery)
        rewriter.rewrite(request: &outgoing.headers, gateway: guards.ownOrigin(in: request.headers))
        outgoing.act(as: standing)
        return outgoing
    }

    /// The server's answer as it goes to the caller of `request`.
    func pass(_ outgoing: RawRequest, for request: ServerRequest, canBeQueued: Bool = false) async throws -> RawResponse
    {
        let response = try await silence.observe { try await relay.send(outgoing, canBeQueued: canBeQueued) }
        return rewritten(response, from: outgoing.url, for: request)
    }

    /// The response with the gateway's names in place of the upstream's.
    func rewritten(_ response: RawResponse, from url: RawURL, for request: ServerRequest) -> RawResponse {
        var response = response
        rewriter.rewrite(response: &response.headers, from: url, gateway: guards.ownOrigin(in: request.headers))
        return response
    }

    private func route(_ request: ServerRequest) async throws -> RawResponse {
        if guards.allowedOrigin(in: request.headers) != nil, let response = CrossOrigin.preflightResponse(to: request) {
            return response
        }
        if OwnJobs.claims(request.target) {
            // A job that waits for a login needs no other request to come by.
            _ = try await callers.standingEvenIfUnsaved(of: request.headers)
            return try await OwnJobs(queue: queue, jobRoutes: jobRoutes).reply(to: request)
        }
        return try await request.method.isSafe ? read(request) : write(request)
    }

    private func read(_ request: ServerRequest) async throws -> RawResponse {
        let standing = try await callers.standingEvenIfUnsaved(of: request.headers)
        // Counted first: a write that is delivered during the read may be missing from its answer.
        let pending = await queue.pendingCount(at: request.target)
        var response: RawResponse
        do {
            response = try await pass(outgoing(request, as: standing), for: request)
        } catch let error as RequestError {
            response = HTTPProblem.response(toFailedRead: error)
        }
        response.setPendingCount(pending)
        return response
    }
}

extension RawResponse {
    /// Says how many queued writes the response to a read may lack.
    package mutating func setPendingCount(_ count: Int) { headers[.netqueuePending] = count > 0 ? String(count) : nil }
}
