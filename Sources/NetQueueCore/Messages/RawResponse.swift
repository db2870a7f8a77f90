/// A response as middleware and transports see it. Its body may still be arriving.
public struct RawResponse: Sendable {
    /// Where a response came from. Later releases may add more.
    public struct Source: Hashable, Sendable, CustomStringConvertible {
        /// The source's name.
        public let description: String

        /// The server sent it just now.
        public static let network = Self(description: "network")
        /// The cache had a fresh copy.
        public static let cache = Self(description: "cache")
        /// The cache had a copy, and the server confirmed it.
        public static let revalidated = Self(description: "revalidated")
        /// The cache had only an out-of-date copy, and it was allowed or the server was out of reach.
        public static let stale = Self(description: "stale")
    }

    /// The status code.
    public var status: Int
    /// The header lines.
    public var headers: Headers
    /// The body.
    public var body: RawBody
    /// Where the response came from.
    public var source = Source.network
    /// How long ago the server produced or confirmed the response, if it came from the cache.
    public var age: Duration?

    /// The URL that answered, if redirects were followed to reach it.
    package var redirectedTo: RawURL?
    /// The 1xx responses that came first, other than 100.
    package var interim: [(status: Int, headers: Headers)] = []
    /// Set on a 401 that only a new secret for the request's identity can fix.
    package var needsLogin = false
    /// The first of the request's answer rules that matches.
    package var rule: AnswerRule?
    /// Set on an answer that looks like a captive portal's, once a check has shown that it is not.
    package var isServersOwn = false
    /// Whether this answers the GET by which a write's result was fetched, as after a 303.
    package var followsWrite = false
    /// For a stored copy, the stamp of the latest write that came before it was requested; see `RecentWrites`.
    package var writeStamp = 0
    /// Whether a content coding is taken off the body as it is read, so that its offsets are not the server's.
    package var wasDecoded = false

    /// Makes a response.
    public init(status: Int, headers: Headers = Headers(), body: RawBody = .empty) {
        self.status = status
        self.headers = headers
        self.body = body
    }

    package var isSuccess: Bool { (200..<300).contains(status) }
}
