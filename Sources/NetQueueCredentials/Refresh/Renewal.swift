import FoundationEssentials
import NetQueueCore

/// What came of asking for a new token.
enum Renewal: Equatable, Sendable {
    case granted(AccessToken, refreshToken: String?)
    /// Asking again will not help until someone logs in.
    case refused(String)
    /// No verdict was had, which counts as being offline.
    case unavailable(String)

    private static let errorCodes = [
        "invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type",
        "invalid_scope", "access_denied",
    ]

    /// Whether a token endpoint's status tells of its own trouble, and nothing of the credential.
    static func isSetback(status: Int) -> Bool { status >= 500 || RetryPolicy().classify(status: status) == .retryable }

    /// Reads a token endpoint's answer (RFC 6749, section 5). Only known codes are quoted, as it may echo a secret.
    init(status: Int, body: Data, at now: Date) {
        let json = (try? JSON(parsing: body)) ?? .null
        let isSuccess = (200..<300).contains(status)
        if isSuccess, let token = json["access_token"].string, AccessToken.isValid(token) {
            let lifetime = json["expires_in"].double ?? json["expires_in"].string.flatMap(Double.init)
            let rotated = json["refresh_token"].string
            self = .granted(
                AccessToken(token, lifetime: lifetime, at: now), refreshToken: rotated == "" ? nil : rotated)
        } else if isSuccess ? json["error"].string != nil : status >= 400 && !Self.isSetback(status: status) {
            let code = Self.errorCodes.first { $0 == json["error"].string }
            self = .refused("its token endpoint answered \(status)\(code.map { " " + $0 } ?? "")")
        } else {
            self = .unavailable("its token endpoint answered \(status) without a token")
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
