import FoundationEssentials
import NetQueueCore

/// The sorts of credential. The raw values are stored, and shown to operators.
package enum CredentialKind: String, Sendable, CaseIterable {
    case bearer, basic, header, cookies, oauth2
    case webhookSecret = "webhook_secret"
    /// The newest auth headers that a gateway saw from one caller.
    case learned
}

/// What a credential proves itself with.
package enum Secret: Equatable, Sendable {
    /// Headers that go out as they are.
    case headers(Headers, kind: CredentialKind)
    case cookies(Cookies)
    case oauth2(OAuth2)
    /// Signing keys. There are several while a secret is being rotated.
    case webhook(keys: [Data])
    /// A bearer token that an app's closure renews.
    case appToken

    package var kind: CredentialKind {
        switch self {
        case .headers(_, let kind): kind
        case .cookies: .cookies
        case .oauth2: .oauth2
        case .webhook: .webhookSecret
        case .appToken: .bearer
        }
    }

    /// Whether requests carry a token that can be renewed.
    var isRenewable: Bool {
        switch self {
        case .oauth2, .appToken: true
        case .headers, .cookies, .webhook: false
        }
    }

    static func bearer(_ token: String) -> Secret { .headers([.authorization: "Bearer " + token], kind: .bearer) }

    static func basic(_ userAndPassword: String) -> Secret {
        .headers([.authorization: userAndPassword.asBasicAuthorization], kind: .basic)
    }
}
