/// A request as middleware and transports see it: what will go on the wire, and how to send it.
public struct RawRequest: Sendable {
    /// The method.
    public var method: HTTPMethod
    /// Where it goes.
    public var url: RawURL
    /// The header lines. The transport adds only `Host`, if it is missing, and the body's framing.
    public var headers: Headers
    /// The body.
    public var body: RawBody
    /// Timeouts, TLS and the proxy.
    public var transfer = TransferOptions()
    /// How the response cache is used, if there is one.
    public var cachePolicy = CachePolicy.standard

    package var cacheRules = CacheRules()
    /// The named credential or cookie jar that the request is made with.
    package var identity: Identity?
    /// The headers from before a cookie jar added its own, if one did. Identities are told apart by these.
    package var callerHeaders: Headers?
    /// Moves a response's cookies into the request's jar. A step that may not pass a response on calls it first.
    package var keepCookies: (@Sendable (inout RawResponse) async throws -> Void)?
    /// What the server's answers mean, where their statuses alone would mislead.
    package var answerRules: [AnswerRule] = []
    /// Set for a request that would be sent again after a captive portal has answered it.
    package var portalCheck: PortalCheck?
    /// Whether a redirect led away from the origin that the caller named.
    package var hasLeftOrigin = false

    /// Makes a request.
    public init(_ method: HTTPMethod, _ url: RawURL, headers: Headers = Headers(), body: RawBody = .empty) {
        self.method = method
        self.url = url
        self.headers = headers
        self.body = body
    }

    /// Throws unless every part can go on the wire as exactly that part.
    package func validate() throws(InputError) {
        guard method.rawValue.isToken else { throw InputError("\(method.rawValue.quoted) is not a valid method") }
        try RawURL.validate(target: url.target)
        for header in headers { try header.validate() }
    }
}
