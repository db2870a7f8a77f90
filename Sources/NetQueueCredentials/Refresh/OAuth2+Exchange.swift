import FoundationEssentials
import NetQueueCore

extension OAuth2 {
    private static let longestAnswer = 1 << 20

    /// Asks the token endpoint for a token. Redirects are not followed: they would take the secret elsewhere.
    func exchange(like original: TransferOptions, over transport: any Transport, at now: Date) async throws -> Renewal {
        do {
            let response = try await transport.send(tokenRequest(like: original))
            let body = try await response.body.collect(upTo: Self.longestAnswer)
            return Renewal(status: response.status, body: body, at: now)
        } catch let error as RequestError {
            return .unavailable("its token endpoint, \(tokenURL.origin), is out of reach: \(error.message)")
        }
    }

    /// RFC 6749, sections 2.3.1, 4.4.2 and 6.
    private func tokenRequest(like original: TransferOptions) -> RawRequest {
        var headers: Headers = [.contentType: "application/x-www-form-urlencoded", .accept: "application/json"]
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
        let body = form.compactMap { name, value in value.map { (name: name, value: $0) } }.urlEncoded

        var request = RawRequest(.post, tokenURL, headers: headers, body: RawBody(Data(body.utf8)))
        request.transfer = original
        request.transfer.onProgress = nil
        request.transfer.brake = nil
        request.transfer.connectsOnly = false
        // A refresh token may be good only once, so it must not be lost on a connection that was about to close.
        request.transfer.usesFreshConnection = true
        return request
    }
}
