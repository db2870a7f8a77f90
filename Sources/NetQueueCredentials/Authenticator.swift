import NetQueueCore

/// Adds one credential's current secret to a request, and after a 401 refreshes the token and sends again.
/// ``Credential`` uses it for an app, and ``AuthStep`` for the daemon.
struct Authenticator: Middleware {
    /// The credentials, by incarnation, whose refresh closure this task is running.
    @TaskLocal static var refreshing: Set<String> = []

    let handle: CredentialHandle
    let refresher: TokenRefresher
    let awsSigner: AWSSigner
    /// The app's closure, which refreshes a ``Secret/appToken``.
    var refreshAppToken: TokenRefresher.Refresh?
    /// An app's origins, which override the stored ones. If empty, only the request's first origin gets the secret.
    var boundOrigins: [Origin]?

    func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        // Not even a token is fetched for a request that may not use the network.
        try request.checkMaySend()
        // A refresh closure that uses the same client would otherwise wait for itself.
        if let own = handle.initial?.incarnation, Self.refreshing.contains(own) { return try await next.send(request) }
        do {
            return try await exchange(request, next: next)
        } catch var error as RequestError where error.request == nil {
            error.request = request
            throw error
        }
    }

    private func exchange(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        var record = try await handle.load()
        var wasJustRefreshed = false
        func refresh() async throws {
            do {
                let refreshed = try await refresher.refreshed(
                    after: record, in: handle, refresh: refreshOperation(for: request, over: next))
                wasJustRefreshed = refreshed.revision == record.revision
                record = refreshed
            } catch is CancellationError {
                throw request.cancellationBeforeSending
            }
        }

        while true {
            guard try applies(record, to: request) else { return try await next.send(request) }
            if !wasJustRefreshed, record.needsToken(at: handle.time.now) {
                try await refresh()
                continue
            }
            var response = try await send(request, with: record, next: next)
            guard response.isUnauthorized || response.needsLogin, record.secret.kind != .webhookSecret else {
                return response
            }

            do {
                let latest = try await handle.load()
                let wasReplaced = latest.revision != record.revision
                // CookieStep has already added the old cookies, so it is the one to resend, when it sees `needsLogin`.
                if wasReplaced, record.secret.kind != .cookies {
                    record = latest
                    wasJustRefreshed = false
                } else if wasJustRefreshed, !wasReplaced {
                    // The token is new, so the 401 concerns this request alone.
                    return response
                } else if record.secret.isRefreshable {
                    try await refresh()
                } else {
                    response.needsLogin = true
                    return response
                }
            } catch let error as RequestError where error.kind == .loginNeeded {
                response.needsLogin = true
                return response
            }
            guard request.body.isReplayable else { return response }
            try await request.keepCookies?(&response)
        }
    }

    /// Whether to add the secret. For an unbound origin, a redirect goes without it and any other request throws.
    private func applies(_ record: CredentialRecord, to request: RawRequest) throws -> Bool {
        if (boundOrigins ?? record.origins).covers(request.url.origin) { return true }
        if boundOrigins == [], !request.hasLeftOrigin { return true }
        if request.hasLeftOrigin { return false }
        throw handle.loginNeeded("is not bound to \(request.url.origin)")
    }

    /// Adds the secret, and sends the request.
    private func send(_ request: RawRequest, with record: CredentialRecord, next: any Transport) async throws
        -> RawResponse
    {
        var request = request
        switch record.secret {
        case .headers(let headers, _):
            request.headers.removeAll { headers.contains($0.name) }
            for header in headers { request.headers.append(header) }
        case .oauth2, .appToken:
            request.headers[.authorization] = record.token.map { "Bearer " + $0.value }
        case .webhook(let keys) where !request.transfer.connectsOnly:
            try await WebhookSignature.sign(&request, keys: keys, at: handle.time.now)
        case .aws(let key):
            return try await awsSigner.send(request, with: key, time: handle.time, next: next)
        case .webhook, .cookies:
            break
        }
        return try await next.send(request)
    }

    private func refreshOperation(for request: RawRequest, over transport: any Transport) -> TokenRefresher.Refresh {
        { [url = request.url, original = request.transfer] record in
            if case .oauth2(let grant) = record.secret {
                let transfer = handle.tokenTransfer(grant.tokenURL, url, original)
                return try await grant.requestToken(with: transfer, over: transport, at: handle.time.now)
            }
            return try await refreshAppToken?(record) ?? .refused("nothing is set to renew it")
        }
    }
}
