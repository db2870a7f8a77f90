import FoundationEssentials
import NetQueueCore

extension CredentialStore {
    /// The step for an executor's `auth` slot. A request without an identity passes untouched.
    package var authStep: any Middleware { AuthStep(store: self) }

    /// The step for an executor's `cookies` slot. It acts only for an identity whose credential is cookies.
    package var cookieStep: any Middleware { CookieStep(store: self) }
}

private struct AuthStep: Middleware {
    let store: CredentialStore

    func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        guard let identity = request.identity else { return try await next.send(request) }
        return try await Authenticator(slot: store.slot(for: identity), refresher: store.refresher)
            .send(request, next: next)
    }
}

/// Whether a request may go at all is left to the auth step, below the cache.
private struct CookieStep: Middleware {
    let store: CredentialStore

    func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        guard let identity = request.identity, let known = store[identity.name],
            known.kind == .cookies || known.isDamaged
        else { return try await next.send(request) }

        let slot = store.slot(for: identity)
        var record: CredentialRecord
        do {
            record = try await slot.load()
        } catch var error as RequestError {
            error.request = request
            throw error
        }
        while case .cookies(let list) = record.secret, record.origins.covers(request.url.origin) {
            var outgoing = list.adding(to: request, at: store.time.now)
            outgoing.keepCookies = { [url = request.url, record] in
                let isRefusal = $0.status >= 400 || $0.isUnauthorized
                await keep($0.takeSetCookies(), from: url, isRefusal: isRefusal, for: record, as: identity)
            }
            var response = try await next.send(outgoing)
            try await outgoing.keepCookies?(&response)
            // If the credential cannot be read now, the 401 stands and the next attempt says why.
            guard response.needsLogin, request.body.isReplayable, let latest = try? await slot.load(),
                latest.revision != record.revision
            else { return response }
            record = latest
        }
        return try await next.send(request)
    }

    /// The server has acted by now, so a failure to save is reported and does not make the request go again.
    private func keep(
        _ lines: [Data], from url: RawURL, isRefusal: Bool, for sent: CredentialRecord, as identity: Identity
    ) async {
        if lines.isEmpty { return }
        do {
            let saved = try await store.slot(for: identity).modify { [now = store.time.now] record in
                // An answer to the old login must not overwrite cookies that were set anew meanwhile.
                guard record.revision == sent.revision, case .cookies(var list) = record.secret else { return }
                list.receive(lines, from: url, at: now)
                record.secret = .cookies(list)
            }
            // A 401 often starts an anonymous session, and waking jobs for that would never end.
            if !isRefusal, saved.secret != sent.secret {
                store.announce(.changed(Identity(name: identity.name, incarnation: saved.incarnation)))
            }
        } catch {
            store.announce(.cookiesLost(identity, cause: "\(error)"))
        }
    }
}
