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
    package var identity: Identity?
    /// The headers as they were before a cookie jar added its own, if one did. They identify the caller.
    package var callerHeaders: Headers?
    /// Saves a response's cookies to the request's jar. A step that might not return the response calls this first.
    package var keepCookies: (@Sendable (inout RawResponse) async throws -> Void)?
    /// Rules that classify the server's responses, where the status alone would mislead.
    package var answerRules: [AnswerRule] = []
    /// Set for a request that would be sent again after a captive portal has answered it.
    package var portalCheck: PortalCheck?
    /// Whether a redirect led away from the origin that the caller named.
    package var hasLeftOrigin = false
    /// Whether the caller wants each piece of the response's body as it arrives, so that no step may read ahead.
    package var isStreamed = false
    package var writeEffects: WriteEffects?

    /// Makes a request.
    public init(_ method: HTTPMethod, _ url: RawURL, headers: Headers = Headers(), body: RawBody = .empty) {
        self.method = method
        self.url = url
        self.headers = headers
        self.body = body
    }

    /// Marks a GET that changes something. The cache never answers it, and it gets a connection of its own, since libcurl
    /// sends a GET again by itself when a reused one closes.
    package mutating func markAsWrite() {
        cacheRules.isWrite = true
        transfer.usesFreshConnection = true
    }

    /// Throws if the request may not use the network. A cache answers such a request itself, so there is none.
    package func checkMaySend() throws(RequestError) {
        guard cachePolicy.kind == .offline else { return }
        throw RequestError(.offline, "its cache policy is offline, and the client has no ResponseCache", request: self)
    }

    /// Throws unless the method, target and headers are valid, so that none can inject anything into the request.
    package func validate() throws(InputError) {
        guard method.rawValue.isToken else { throw InputError("\(method.rawValue.quoted) is not a valid method") }
        try RawURL.validate(target: url.target)
        for header in headers { try header.validate() }
    }
}

/// A request's method. Any token is allowed, and case matters (RFC 9110, section 9.1).
public struct HTTPMethod: RawRepresentable, Hashable, Sendable, Codable, CustomStringConvertible {
    /// The method as it goes on the wire.
    public let rawValue: String

    /// Makes a method that has no constant here, such as `PROPFIND`.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `GET`.
    public static let get = Self(rawValue: "GET")
    /// `HEAD`.
    public static let head = Self(rawValue: "HEAD")
    /// `POST`.
    public static let post = Self(rawValue: "POST")
    /// `PUT`.
    public static let put = Self(rawValue: "PUT")
    /// `PATCH`.
    public static let patch = Self(rawValue: "PATCH")
    /// `DELETE`.
    public static let delete = Self(rawValue: "DELETE")
    /// `OPTIONS`.
    public static let options = Self(rawValue: "OPTIONS")

    /// The method as it goes on the wire.
    public var description: String { rawValue }

    /// Whether the method only reads (RFC 9110, section 9.2.1).
    package var isSafe: Bool { self == .get || self == .head || self == .options || rawValue == "TRACE" }

    /// Whether sending it twice has the effect of sending it once (RFC 9110, section 9.2.2).
    package var isIdempotent: Bool { isSafe || self == .put || self == .delete }
}

/// The credential or cookie jar that a request is made with. It holds the name, never the secret.
package struct Identity: Hashable, Sendable {
    package var name: String
    /// Distinguishes a credential from a removed one that had the same name. Nil matches whichever exists now.
    package var incarnation: String?

    package init(name: String, incarnation: String? = nil) {
        self.name = name
        self.incarnation = incarnation
    }
}
