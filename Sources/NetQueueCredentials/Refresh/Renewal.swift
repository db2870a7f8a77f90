import FoundationEssentials
import NetQueueCore

/// What came of asking for a new token.
enum Renewal: Equatable, Sendable {
    case granted(AccessToken, refreshToken: String?)
    /// Asking again will not help until someone logs in.
    case refused(String)
    /// No verdict was had, which counts as being offline.
    case unavailable(Setback)

    /// Why a token endpoint gave no verdict.
    struct Setback: Equatable, Sendable {
        var cause: String
        /// Whether the endpoint may have had the request, so that asking again adds to its load.
        var wasReached = true
        var retryAfter: Duration?
    }

    /// The errors that name the grant or the client: those of RFC 6749, then OpenID Connect's, then some servers' own.
    private static let refusalCodes = [
        "invalid_grant", "invalid_client", "unauthorized_client", "unsupported_grant_type",
        "interaction_required", "login_required", "consent_required",
        "bad_refresh_token", "invalid_refresh_token", "incorrect_client_credentials", "invalid_client_id",
        "bad_client_secret",
    ]
    private static let otherCodes = [
        "invalid_request", "invalid_scope", "invalid_target", "invalid_resource", "access_denied", "server_error",
        "temporarily_unavailable", "slow_down",
    ]

    /// Whether a token endpoint's status tells of its own trouble, and nothing of the credential.
    static func isSetback(status: Int) -> Bool { status >= 500 || RetryPolicy().classify(status: status) == .retryable }

    /// Reads a token endpoint's answer (RFC 6749, section 5). Only known codes are quoted, as it may echo a secret.
    init(_ response: RawResponse, body: Data, from endpoint: Origin, at now: Date) {
        let json = (try? JSON(parsing: body)) ?? .null
        if response.isSuccess, let token = json["access_token"].string, AccessToken.isValid(token) {
            let lifetime = json["expires_in"].double ?? json["expires_in"].string.flatMap(Double.init)
            let rotated = json["refresh_token"].string
            self = .granted(
                AccessToken(token, lifetime: lifetime, at: now), refreshToken: rotated == "" ? nil : rotated)
            return
        }
        let code = (Self.refusalCodes + Self.otherCodes).first { $0 == json["error"].string }
        let cause = "its token endpoint, \(endpoint), answered \(response.status) \(code ?? "without a token")"
        if let code, Self.refusalCodes.contains(code), !Self.isSetback(status: response.status) {
            self = .refused(cause)
        } else {
            let retryAfter = RetryPolicy.retryAfter(in: response.headers, now: now)
            self = .unavailable(Setback(cause: cause, retryAfter: retryAfter))
        }
    }
}

/// A bearer token that will need renewing.
struct AccessToken: Equatable, Sendable {
    var value: String
    /// When to stop using it, in milliseconds since 1970. If the clock is wrong, a 401 still renews it.
    var renewAt: Int?

    static func isValid(_ token: String) -> Bool {
        !token.isEmpty && token.utf8.allSatisfy { (0x20..<0x7F).contains($0) }
    }
}

extension AccessToken {
    /// A token is given up a little early, so that it does not expire on its way.
    init(_ value: String, lifetime: Double?, at now: Date) {
        self.value = value
        if let lifetime, lifetime > 0 { renewAt = (now + lifetime - min(30, lifetime / 10)).milliseconds }
    }
}
