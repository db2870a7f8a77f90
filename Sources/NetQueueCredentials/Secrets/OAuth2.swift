import FoundationEssentials
import NetQueueCore

/// How to get access tokens from an OAuth 2 server: by a refresh token if there is one, else by client credentials.
public struct OAuth2: Equatable, Sendable, CustomStringConvertible, CustomReflectable {
    /// The token endpoint.
    public var tokenURL: RawURL
    /// The client's id.
    public var clientID: String?
    /// The client's secret, unless it is a public client.
    public var clientSecret: String?
    /// The refresh token to start from.
    public var refreshToken: String?
    /// An access token to use until it is refused.
    public var accessToken: String?
    /// The scopes to ask for, separated by spaces.
    public var scope: String?
    /// The API that the token is for, which some servers require.
    public var audience: String?
    /// More fields for the form of each token request, such as `resource`. One replaces a field of the same name.
    public var params: [String: String] = [:]
    /// Whether the client's secret goes in the form, for servers that do not take it as basic authentication.
    public var sendsSecretInBody = false

    /// Describes a grant.
    public init(
        tokenURL: String, clientID: String? = nil, clientSecret: String? = nil, refreshToken: String? = nil,
        scope: String? = nil
    ) throws {
        self.tokenURL = try RawURL(tokenURL)
        self.clientID = clientID
        self.clientSecret = clientSecret
        self.refreshToken = refreshToken
        self.scope = scope
    }

    var sortedParams: [(name: String, value: String)] { params.sorted { $0.key < $1.key }.map { ($0.key, $0.value) } }

    /// The server, and no secret.
    public var description: String { "OAuth 2 at \(tokenURL.origin)" }
    /// Shows no secret.
    public var customMirror: Mirror { Mirror(self, children: []) }
}
