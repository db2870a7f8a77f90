/// The steps that a client's parts chose. `RequestExecutor` puts them in order.
struct Pipeline: Sendable {
    /// The steps that are live objects, which no stored job can hold.
    struct Route: Sendable {
        var middleware: [any Middleware] = []
        var cookies: CookieJar?
        var cache: (any Middleware)?
        var auth: (any Middleware)?
        var identity: Identity?
        var answerRules: [AnswerRule] = []
        var transport: any Transport = CurlTransport()

        mutating func use(_ credential: Credential?, at origin: Origin?) {
            auth = credential?.step(defaultOrigin: origin)
            identity = credential?.identity
        }
    }

    var route = Route() {
        didSet { routeVersion = Version() }
    }
    /// The same object for as long as the route is untouched.
    private(set) var routeVersion: Version?
    var retry: RetryPolicy?
    var retriers: [any Retrier] = []
    var followsRedirects = true
    var bodyLimit = Limits.responseInMemory
    var clock: any TimeSource = SystemTime()

    final class Version: Sendable {}

    func makeExecutor(streaming: Bool = false) -> RequestExecutor {
        let policy = retry ?? (retriers.isEmpty ? nil : RetryPolicy(attempts: 3))
        let step = policy.map {
            RetryStep(policy: $0, retriers: retriers, bodyLimit: streaming ? nil : bodyLimit, clock: clock)
        }
        return makeExecutor(retry: step, redirects: followsRedirects ? .browsing : nil)
    }

    func makeExecutor(retry: RetryStep?, redirects: RedirectPolicy?) -> RequestExecutor {
        RequestExecutor(
            middleware: route.middleware, retry: retry, redirects: redirects, decompression: Decompression(),
            cookies: route.cookies, cache: route.cache, auth: route.auth,
            transport: route.transport)
    }
}
