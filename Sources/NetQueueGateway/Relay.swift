import NetQueueCache
import NetQueueCore
import NetQueueCredentials
import NetQueueHTTPServer
import NetQueueJobs

/// Sends a local caller's request to its server and hands back the answer as it is: no retry, redirect or decoding.
package struct Relay: Sendable {
    /// What every relay is made from.
    package struct Dependencies: Sendable {
        package let cache: ResponseCache
        package let credentials: CredentialStore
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
    private let withCredential: RequestExecutor
    /// For a caller whose identity only names it: it brings its own secrets.
    private let asWritten: RequestExecutor

    package init(_ parts: Dependencies, upstream: Upstream?, delivery: DeliverySettings, settings: GatewaySettings) {
        self.upstream = upstream
        self.delivery = delivery
        self.settings = settings
        let cache = parts.cache
        transport = parts.transport
        withCredential = RequestExecutor(
            cookies: parts.credentials.cookieStep, cache: cache, auth: parts.credentials.authStep, transport: transport)
        asWritten = RequestExecutor(cache: cache, transport: transport)
    }

    /// The request for the server. `path` is the one that `offline_paths` are compared with.
    package func request(_ incoming: ServerRequest, to url: RawURL, path: String) -> RawRequest {
        var request = RawRequest(incoming.method, url, headers: incoming.headers, body: incoming.body)
        request.headers.removeHopByHop()
        request.headers.removeAll {
            $0.name == .host || $0.name == .expect || $0.name == .contentLength
                || $0.name.hasPrefix(JobOption.headerPrefix)
        }
        request.transfer = delivery.transfer
        request.answerRules = incoming.method.isSafe ? rulesForReads : delivery.answerRules
        request.cachePolicy = settings.cache == .off ? .bypass : .standard
        request.cacheRules.isShared = settings.cache == .shared
        request.cacheRules.identityHeaders = settings.identityHeaders
        request.cacheRules.keepsForOffline = settings.offlinePaths.cover(path)
        request.cacheRules.redirectOrigins = delivery.redirectOrigins
        request.cacheRules.isProbed = upstream?.probe != nil
        return request
    }

    /// Only `offline` and `login` change what a read gets, so no body is held back for the rules after the last of them.
    private var rulesForReads: [AnswerRule] {
        let last = delivery.answerRules.lastIndex { $0.means == .offline || $0.means == .login }
        return last.map { Array(delivery.answerRules[...$0]) } ?? []
    }

    /// Throws a `RequestError` if there is no answer, or if the answer is a captive portal's.
    ///
    /// An error page that a rule calls `offline` is passed on when no copy stands in for it, unless the request
    /// `canBeQueued`.
    package func send(_ request: RawRequest, canBeQueued: Bool = false) async throws -> RawResponse {
        var response: RawResponse
        do {
            response = try await (request.cacheRules.trustsIdentityName ? asWritten : withCredential).send(request)
        } catch let error as RequestError {
            guard !canBeQueued, let page = error.response, page.rule != nil, page.status >= 400 else { throw error }
            response = page
        }
        if request.takesForPortal(response) {
            guard response.status != 511, await deservesRedirect(request) else {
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

    /// Whether a redirect that could be a portal's is passed on all the same.
    ///
    /// A person at a browser can tell a login page from what they asked for, and a program cannot. For a program, the
    /// server's base URL is asked: a portal redirects that too, and a server that sends files to a CDN does not.
    private func deservesRedirect(_ request: RawRequest) async -> Bool {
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
