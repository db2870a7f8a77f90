import FoundationEssentials
import NetQueueCore

extension OAuth2 {
    private static let maxResponseSize = 1 << 20

    /// Asks the token endpoint for a token. Redirects are not followed: they would take the secret elsewhere.
    func requestToken(with transfer: TransferOptions, over transport: any Transport, at now: Date) async throws
        -> RefreshResult
    {
        let response: RawResponse
        do {
            response = try await transport.send(tokenRequest(with: transfer))
        } catch let error as RequestError {
            let cause = "its token endpoint, \(tokenURL.origin), is out of reach: \(error.message)"
            return .unavailable(.init(cause: cause, wasReached: error.mayHaveBeenSent))
        }
        let body = try await Self.collect(response.body, within: transfer.timeout)
        return RefreshResult(response, body: body, from: tokenURL.origin, at: now)
    }

    /// Reads the answer's body. One that is truncated, too long or slower than `limit` counts as empty. The timeout is
    /// needed because every request with this credential is waiting.
    private static func collect(_ body: RawBody, within limit: Duration) async throws -> Data {
        try await withThrowingTaskGroup { group in
            defer { group.cancelAll() }
            group.addTask { try await body.collect(upTo: maxResponseSize) }
            group.addTask {
                try await SystemTime().sleep(for: limit)
                return Data()
            }
            do {
                return try await group.next() ?? Data()
            } catch is RequestError {
                return Data()
            }
        }
    }

    /// RFC 6749, sections 2.3.1, 4.4.2 and 6.
    private func tokenRequest(with transfer: TransferOptions) -> RawRequest {
        var headers: Headers = [
            .contentType: "application/x-www-form-urlencoded", .accept: "application/json",
            .userAgent: netqueueUserAgent,
        ]
        var form = [
            ("grant_type", refreshToken == nil ? "client_credentials" : "refresh_token"),
            ("refresh_token", refreshToken), ("scope", scope), ("audience", audience),
        ]
        if let clientID, let clientSecret, !sendsSecretInBody {
            let pair = clientID.utf8.percentEncoded() + ":" + clientSecret.utf8.percentEncoded()
            headers[.authorization] = pair.asBasicAuthorization
        } else {
            form += [("client_id", clientID), ("client_secret", clientSecret)]
        }
        let fields = form.compactMap { name, value in value.map { (name: name, value: $0) } }
        let body = (fields.filter { params[$0.name] == nil } + sortedParams).urlEncoded

        var request = RawRequest(.post, tokenURL, headers: headers, body: RawBody(Data(body.utf8)))
        request.transfer = transfer
        request.transfer.onProgress = nil
        request.transfer.pauseSwitch = nil
        request.transfer.connectsOnly = false
        // A refresh token may be single-use, so it must not be lost on a pooled connection that is about to close.
        request.transfer.usesFreshConnection = true
        return request
    }
}

/// The result of asking a token endpoint, or an app's closure, for a new token.
enum RefreshResult: Equatable, Sendable {
    case granted(AccessToken, refreshToken: String?)
    /// Asking again will not help until someone logs in.
    case refused(String)
    /// Neither a token nor a refusal. Requests then fail as offline, and are retried.
    case unavailable(TemporaryFailure)

    struct TemporaryFailure: Equatable, Sendable {
        var cause: String
        /// Whether the endpoint may have had the request, so that asking again adds to its load.
        var wasReached = true
        var retryAfter: Duration?
    }

    /// The error codes that reject the grant or the client: RFC 6749's, OpenID Connect's, then some servers' own.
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

    /// Whether a status reports a problem of the token endpoint itself, and so says nothing about the credential.
    static func isTemporaryFailure(status: Int) -> Bool {
        status >= 500 || RetryPolicy().classify(status: status) == .retryable
    }

    /// Parses a token response (RFC 6749, section 5). Messages quote only known codes, as the body may echo a secret.
    init(_ response: RawResponse, body: Data, from endpoint: Origin, at now: Date) {
        let json = (try? JSON(parsing: body)) ?? .null
        if response.isSuccess, let token = json["access_token"].string, AccessToken.isValid(token) {
            let lifetime = json["expires_in"].double ?? json["expires_in"].string.flatMap(Double.init)
            // The token is refreshed a little early, so that it does not expire in transit.
            let refreshAt = lifetime.flatMap { $0 > 0 ? (now + $0 - min(30, $0 / 10)).milliseconds : nil }
            let rotated = json["refresh_token"].string
            self = .granted(
                AccessToken(value: token, refreshAt: refreshAt), refreshToken: rotated == "" ? nil : rotated)
            return
        }
        let code = (Self.refusalCodes + Self.otherCodes).first { $0 == json["error"].string }
        let cause = "its token endpoint, \(endpoint), answered \(response.status) \(code ?? "without a token")"
        if let code, Self.refusalCodes.contains(code), !Self.isTemporaryFailure(status: response.status) {
            self = .refused(cause)
        } else {
            let retryAfter = RetryPolicy.retryAfter(in: response.headers, now: now)
            self = .unavailable(TemporaryFailure(cause: cause, retryAfter: retryAfter))
        }
    }
}

/// A bearer token that expires and is then refreshed.
struct AccessToken: Equatable, Sendable {
    var value: String
    /// When to stop using it, in milliseconds since 1970. If the clock is wrong, a 401 still refreshes it.
    var refreshAt: Int?

    static func isValid(_ token: String) -> Bool {
        !token.isEmpty && token.utf8.allSatisfy { (0x20..<0x7F).contains($0) }
    }
}
