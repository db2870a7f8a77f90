import NetQueueCore

extension OAuth2 {
    private static let members = [
        "token_url", "client_id", "client_secret", "refresh_token", "access_token", "scope", "audience", "client_auth",
    ]
    /// What comes along when a token response is pasted in.
    private static let ignoredMembers = ["token_type", "expires_in", "id_token", "grant_type"]

    /// Reads the JSON that `netqueue credential set --oauth2` takes.
    init(json text: String) throws(InputError) {
        let json: JSON
        do {
            json = try JSON(parsing: text)
        } catch {
            throw InputError("an OAuth 2 credential must be a JSON object; the JSON breaks at byte \(error.offset)")
        }
        guard let object = json.object else { throw InputError("an OAuth 2 credential must be a JSON object") }
        var values: [String: String] = [:]
        for (name, value) in object.sorted(by: { $0.key < $1.key }) where !Self.ignoredMembers.contains(name) {
            guard Self.members.contains(name) else {
                let nearest = name.nearest(in: Self.members) ?? ""
                throw InputError("an OAuth 2 credential has no member \(name.quoted); did you mean \(nearest)?")
            }
            guard value.isNull || value.string != nil else { throw InputError("\(name) must be a string") }
            if value.string != "" { values[name] = value.string }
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
}
