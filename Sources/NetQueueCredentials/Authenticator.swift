import FoundationEssentials
import NetQueueCore

/// Sends a request with one credential as it is at that moment, and mends a 401 if it can.
struct Authenticator: Middleware {
    /// What to do about a 401.
    enum Remedy: Equatable {
        /// The secret was set anew while the request was out.
        case resend
        case renew
        case needsLogin
        /// The credential is good, so the 401 is about this request alone.
        case none
    }

    let slot: CredentialSlot
    let refresher: Refresher
    /// Renews a ``Secret/appToken``.
    var renewAppToken: Refresher.Renew?
    /// An app's origins, which come from its code and not the stored record. None means where the caller sent it.
    var boundOrigins: [Origin]?

    static func remedy(sent: CredentialRecord, latest: CredentialRecord, wasJustRenewed: Bool) -> Remedy {
        // The cookie step, above, has already put the old cookies in, and sends again itself.
        if latest.revision != sent.revision { return sent.secret.kind == .cookies ? .needsLogin : .resend }
        if wasJustRenewed { return .none }
        return sent.secret.isRenewable ? .renew : .needsLogin
    }

    func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        do {
            return try await exchange(request, next: next)
        } catch var error as RequestError where error.request == nil {
            error.request = request
            throw error
        }
    }

    private func exchange(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        var record = try await slot.load()
        var wasJustRenewed = false
        func renew() async throws {
            let renewed = try await refresher.record(after: record, in: slot, renew: renewal(for: request, over: next))
            wasJustRenewed = renewed.revision == record.revision
            record = renewed
        }

        while true {
            guard try applies(record, to: request) else { return try await next.send(request) }
            if !wasJustRenewed, record.needsToken(at: slot.time.now) {
                try await renew()
                continue
            }
            var response = try await next.send(await authorize(request, with: record))
            guard response.isUnauthorized, record.secret.kind != .webhookSecret else { return response }

            do {
                let latest = try await slot.load()
                switch Self.remedy(sent: record, latest: latest, wasJustRenewed: wasJustRenewed) {
                case .none:
                    return response
                case .needsLogin:
                    response.needsLogin = true
                    return response
                case .resend:
                    (record, wasJustRenewed) = (latest, false)
                case .renew:
                    try await renew()
                }
            } catch let error as RequestError where error.kind == .loginNeeded {
                response.needsLogin = true
                return response
            }
            guard request.body.isReplayable else { return response }
            try await request.keepCookies?(&response)
        }
    }

    /// Whether the request may have the secret. One that was meant to, and may not, is not sent at all.
    private func applies(_ record: CredentialRecord, to request: RawRequest) throws -> Bool {
        if (boundOrigins ?? record.origins).covers(request.url.origin) { return true }
        if boundOrigins == [], !request.hasLeftOrigin { return true }
        if request.hasLeftOrigin { return false }
        throw slot.loginNeeded("is not bound to \(request.url.origin)")
    }

    private func authorize(_ request: RawRequest, with record: CredentialRecord) async throws -> RawRequest {
        var request = request
        switch record.secret {
        case .headers(let headers, _):
            request.headers.removeAll { headers.contains($0.name) }
            for header in headers { request.headers.append(header) }
        case .oauth2, .appToken:
            request.headers[.authorization] = record.token.map { "Bearer " + $0.value }
        case .webhook(let keys) where !request.transfer.connectsOnly:
            try await WebhookSignature.sign(&request, keys: keys, at: slot.time.now)
        case .webhook, .cookies:
            break
        }
        return request
    }

    private func renewal(for request: RawRequest, over transport: any Transport) -> Refresher.Renew {
        { [url = request.url, original = request.transfer] record in
            if case .oauth2(let grant) = record.secret {
                let transfer = slot.tokenTransfer(grant.tokenURL, url, original)
                return try await grant.exchange(with: transfer, over: transport, at: slot.time.now)
            }
            return try await renewAppToken?(record) ?? .refused("nothing is set to renew it")
        }
    }
}
