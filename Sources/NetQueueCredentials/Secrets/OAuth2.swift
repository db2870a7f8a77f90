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

extension OAuth2 {
    private static let members = [
        "token_url", "client_id", "client_secret", "refresh_token", "access_token", "scope", "audience", "client_auth",
        "params",
    ]
    /// Members that show a token response to have been pasted in. Servers add any others that they like to one.
    private static let responseMembers = ["access_token", "token_type", "expires_in", "id_token"]
    /// Form fields that follow from the credential's own members.
    private static let reservedParams = ["grant_type", "refresh_token", "client_id", "client_secret"]

    /// Reads the JSON that `netqueue credential set --oauth2` takes.
    init(json text: String) throws(InputError) {
        let object = try Secret.jsonObject(in: text, called: "an OAuth 2 credential")
        try Self.checkSpelling(in: object)
        var values: [String: String] = [:]
        for name in Self.members where name != "params" {
            guard let value = object[name], !value.isNull else { continue }
            guard let text = value.string ?? (name == "scope" ? Self.scope(listedIn: value) : nil) else {
                throw InputError("\(name) must be a string")
            }
            if text != "" { values[name] = text }
        }

        guard let url = values["token_url"] else { throw InputError("an OAuth 2 credential needs token_url") }
        do {
            try self.init(
                tokenURL: url, clientID: values["client_id"], clientSecret: values["client_secret"],
                refreshToken: values["refresh_token"], scope: values["scope"])
        } catch {
            throw InputError("token_url: \(error)")
        }
        accessToken = values["access_token"]
        audience = values["audience"]
        params = try Self.params(in: object["params"] ?? .null)
        sendsSecretInBody = values["client_auth"] == "body"
        guard [nil, "basic", "body"].contains(values["client_auth"]) else {
            throw InputError("client_auth must be \"basic\" or \"body\"")
        }
        guard refreshToken != nil || (clientID != nil && clientSecret != nil) else {
            throw InputError("an OAuth 2 credential needs refresh_token, or client_id and client_secret")
        }
        guard accessToken.map(AccessToken.isValid) ?? true else {
            throw InputError("access_token has a character that a header cannot hold")
        }
    }

    /// Rejects unknown members. A pasted token response may have any, so there only likely misspellings are rejected.
    private static func checkSpelling(in object: [String: JSON]) throws(InputError) {
        let hasResponse = responseMembers.contains { object[$0] != nil }
        for name in object.keys.sorted() where !(members + responseMembers + ["grant_type"]).contains(name) {
            // Some servers' responses call the scope that.
            if name == "scopes", object["token_type"] != nil { continue }
            let nearest = name.nearest(in: members) ?? ""
            // Two edits can turn a short name into another word ("scope" into "code"), so they count only as a swap.
            let maxEdits = nearest.count > 6 || name.sorted() == nearest.sorted() ? 2 : 1
            if name.spellingDistance(to: nearest) <= maxEdits {
                throw InputError("an OAuth 2 credential has no member \(name.quoted); did you mean \(nearest)?")
            }
            guard hasResponse else {
                throw InputError(
                    "an OAuth 2 credential has no member \(name.quoted); did you mean \(nearest)? "
                        + "Other fields of the token request go under params")
            }
        }
    }

    /// Some servers give the scope as a list.
    private static func scope(listedIn value: JSON) -> String? {
        guard let list = value.array, list.allSatisfy({ $0.string != nil }) else { return nil }
        return list.compactMap(\.string).joined(separator: " ")
    }

    private static func params(in value: JSON) throws(InputError) -> [String: String] {
        if value.isNull { return [:] }
        guard let object = value.object, object.allSatisfy({ !$0.key.isEmpty && $0.value.string != nil }) else {
            throw InputError(#"params must be an object of strings, as in {"resource": "https://api.example"}"#)
        }
        if let name = reservedParams.first(where: { object[$0] != nil }) {
            throw InputError("params may not set \(name), which follows from the credential's own members")
        }
        return object.compactMapValues(\.string)
    }
}
