import FoundationEssentials
import NetQueueCore
import NetQueueSystem

extension OAuth2 {
    private static let longestAnswer = 1 << 20

    /// Asks the token endpoint for a token. Redirects are not followed: they would take the secret elsewhere.
    func exchange(with transfer: TransferOptions, over transport: any Transport, at now: Date) async throws -> Renewal {
        let response: RawResponse
        do {
            response = try await transport.send(tokenRequest(with: transfer))
        } catch let error as RequestError {
            let cause = "its token endpoint, \(tokenURL.origin), is out of reach: \(error.message)"
            return .unavailable(.init(cause: cause, wasReached: error.mayHaveBeenSent))
        }
        let body = try await Self.collect(response.body, within: transfer.timeout)
        return Renewal(response, body: body, from: tokenURL.origin, at: now)
    }

    /// A body that breaks off, is too long or trickles in for longer than `limit` counts as empty. Every request of
    /// the credential waits for it, so it cannot be given for ever.
    private static func collect(_ body: RawBody, within limit: Duration) async throws -> Data {
        try await withThrowingTaskGroup { group in
            defer { group.cancelAll() }
            group.addTask { try await body.collect(upTo: longestAnswer) }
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
        request.transfer.brake = nil
        request.transfer.connectsOnly = false
        // A refresh token may be good only once, so it must not be lost on a connection that was about to close.
        request.transfer.usesFreshConnection = true
        return request
    }
}
