import NetQueueCache
import NetQueueCore
import NetQueueCredentials
import NetQueueHTTPServer
import NetQueueJobs

/// Forwards a local caller's request through the cache to its server, with no retry, redirect or decoding. The gateways
/// and `/v1/fetch` use it.
package struct Relay: Sendable {
    /// The daemon's services that all relays share.
    package struct Dependencies: Sendable {
        let cache: ResponseCache
        let credentials: CredentialStore
        let transport: any Transport

        package init(cache: ResponseCache, credentials: CredentialStore, transport: any Transport) {
            self.cache = cache
            self.credentials = credentials
            self.transport = transport
        }
    }

    private let upstream: Upstream?
    private let delivery: DeliverySettings
    private let settings: GatewaySettings
    private let transport: any Transport
    private let cache: ResponseCache
    private let withCredential: RequestExecutor
    /// For a named caller, whose request carries its own auth headers. Its identity only selects its cache entries.
    private let withoutCredential: RequestExecutor

    package init(
        _ dependencies: Dependencies, upstream: Upstream?, delivery: DeliverySettings, settings: GatewaySettings
    ) {
        self.upstream = upstream
        self.delivery = delivery
        self.settings = settings
        transport = dependencies.transport
        cache = dependencies.cache
        withCredential = RequestExecutor(
            cookies: dependencies.credentials.cookieStep, cache: dependencies.cache,
            auth: dependencies.credentials.authStep, transport: transport)
        withoutCredential = RequestExecutor(cache: dependencies.cache, transport: transport)
    }

    /// A caller's headers, without those that are meant for the daemon or for its connection.
    package static func forwardedHeaders(of incoming: Headers) -> Headers {
        var headers = incoming
        headers.removeHopByHop()
        headers.removeAll {
            $0.name == .host || $0.name == .expect || $0.name == .contentLength
                || $0.name.hasPrefix(JobOption.headerPrefix)
        }
        return headers
    }

    /// The request for the server. `path` is the one that `offline_paths` are compared with.
    package func request(_ incoming: ServerRequest, to url: RawURL, headers: Headers, path: @autoclosure () -> String)
        -> RawRequest
    {
        configured(RawRequest(incoming.method, url, headers: headers, body: incoming.body), path: path())
    }

    /// A request with the upstream's settings for a path.
    func configured(_ request: consuming RawRequest, path: @autoclosure () -> String) -> RawRequest {
        request.transfer = delivery.transfer
        if isAlwaysPermitted(path) { request.transfer.linkUse = .always }
        request.answerRules = delivery.answerRules
        request.cachePolicy = settings.cache == .off ? .bypass : .standard
        request.cacheRules.isShared = settings.cache == .shared
        request.cacheRules.identityHeaders = settings.identityHeaders
        request.cacheRules.keepsForOffline = !settings.offlinePaths.isEmpty && settings.offlinePaths.cover(path())
        if let route = settings.routes.longestMatch(for: path()) {
            request.cacheRules.ignoredQuery = route.ignoredQuery
            if route.kind == .read || route.kind == .graphql { request.cacheRules.keepsForOffline = true }
        }
        if settings.prefetch.contains(where: { ($0.cut(at: "?")?.before ?? $0) == path() }) {
            request.cacheRules.keepsForOffline = true
            request.cacheRules.isPrefetched = true
        }
        request.cacheRules.redirectOrigins = delivery.redirectOrigins
        request.cacheRules.isProbed = upstream?.probe != nil
        if !settings.routes.isEmpty, settings.collection(at: path()) != nil {
            request.cacheRules.keepsForOffline = true
            // The gateway may have to read the response, to apply a write to it.
            Decompression.offerOnlyDecodable(in: &request.headers)
        }
        return request
    }

    /// Throws a `RequestError` if there is no response, or if it comes from a captive portal.
    ///
    /// If a rule classes an error response as `offline` and the cache has no copy, that response is returned. With
    /// `canBeQueued` it is thrown, so that the write is queued.
    package func send(_ request: RawRequest, canBeQueued: Bool = false) async throws -> RawResponse {
        var response: RawResponse
        do {
            let executor = request.cacheRules.trustsIdentityName ? withoutCredential : withCredential
            response = try await executor.send(request)
        } catch let error as RequestError {
            guard !canBeQueued, let page = error.response, page.rule != nil, page.status >= 400 else { throw error }
            response = page
        }
        if request.suspectsPortal(response) {
            guard response.status != 511, await shouldPassOnRedirect(request) else {
                let hint = response.status == 511 ? "" : " (if the server itself redirects, set redirect_origins)"
                throw RequestError(.portal, "a captive portal seems to answer\(hint)", request: request)
            }
            response.headers[.cacheControl] = "no-store"
        }
        response.headers.removeHopByHop()
        if request.method.isSafe, request.cachePolicy == .bypass {
            response.headers.append(CacheStatus.forwarded(.bypass, isStored: false).header())
        }
        return response
    }

    /// How long ago the server sent or confirmed the success that `request` would get in an outage, if there is one.
    func timeSinceStored(_ request: RawRequest) async -> Duration? { await cache.timeSinceStored(request) }

    /// Whether a request goes even past the link's budget. A login must, or the jobs that may go would have no token.
    private func isAlwaysPermitted(_ path: () -> String) -> Bool {
        if !settings.neverQueue.isEmpty, settings.neverQueue.cover(path()) { return true }
        return upstream?.routes.longestMatch(for: path())?.metered ?? delivery.metered == .always
    }

    /// Whether to return a redirect that could be a captive portal's.
    ///
    /// A browser's navigation gets it, since a person can recognise a login page. For a program, the server's base URL
    /// is probed: a portal redirects that too, and a server that sends files to a CDN does not.
    private func shouldPassOnRedirect(_ request: RawRequest) async -> Bool {
        if request.headers["Sec-Fetch-Mode"] == "navigate" { return true }
        let base = upstream?.url(for: "/") ?? RawURL(origin: request.url.origin, target: "/")
        guard base != request.url || !request.method.isSafe else { return false }
        do {
            return try await PortalCheck.ask(base, like: request, over: RequestExecutor(transport: transport)) == nil
        } catch {
            return false
        }
    }
}

extension RawResponse {
    /// Sets `Netqueue-Pending`, the number of queued writes that the response to a read may not reflect.
    package mutating func setPendingCount(_ count: Int) { headers[.netqueuePending] = count > 0 ? String(count) : nil }
}
