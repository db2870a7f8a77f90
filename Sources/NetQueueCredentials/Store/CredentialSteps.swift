import FoundationEssentials
import NetQueueCore

/// Authenticates a request with the stored credential that its identity names.
struct AuthStep: Middleware {
    let store: CredentialStore

    func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        guard let identity = request.identity else { return try await next.send(request) }
        let authenticator = Authenticator(
            handle: store.handle(for: identity), refresher: store.refresher, awsSigner: store.awsSigner)
        return try await authenticator.send(request, next: next)
    }
}

/// Sends and updates the cookies of a cookie credential. Rejecting a request is left to ``AuthStep``, below the cache.
struct CookieStep: Middleware {
    let store: CredentialStore

    func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        guard let identity = request.identity, let known = store[identity.name],
            known.kind == .cookies || known.isDamaged
        else { return try await next.send(request) }

        let handle = store.handle(for: identity)
        var record: CredentialRecord
        do {
            record = try await handle.load()
        } catch var error as RequestError {
            error.request = request
            throw error
        }
        while case .cookies(let list) = record.secret, record.origins.covers(request.url.origin) {
            var outgoing = list.adding(to: request, at: store.time.now)
            outgoing.keepCookies = { [url = request.url, record] in
                let isRejected = $0.status >= 400 || $0.isUnauthorized
                await save($0.takeSetCookies(), from: url, isRejected: isRejected, for: record, as: identity)
            }
            var response = try await next.send(outgoing)
            try await outgoing.keepCookies?(&response)
            // If the credential cannot be read now, the 401 stands and the next attempt says why.
            guard response.needsLogin, request.body.isReplayable, let latest = try? await handle.load(),
                latest.revision != record.revision
            else { return response }
            record = latest
        }
        return try await next.send(request)
    }

    /// Saves a response's cookies. The server has already acted, so a failure is reported but does not cause a retry.
    private func save(
        _ lines: [Data], from url: RawURL, isRejected: Bool, for sent: CredentialRecord, as identity: Identity
    ) async {
        if lines.isEmpty { return }
        do {
            let saved = try await store.handle(for: identity).modify { [now = store.time.now] record in
                // A response to the previous revision must not overwrite cookies that an operator has set since.
                guard record.revision == sent.revision, case .cookies(var list) = record.secret else { return }
                list.receive(lines, from: url, at: now)
                record.secret = .cookies(list)
            }
            // A 401 often starts an anonymous session, and waking jobs for that would never end.
            if !isRejected, saved.secret != sent.secret {
                store.notify(.changed(Identity(name: identity.name, incarnation: saved.incarnation)))
            }
        } catch {
            store.notify(.cookiesLost(identity, cause: "\(error)"))
        }
    }
}
