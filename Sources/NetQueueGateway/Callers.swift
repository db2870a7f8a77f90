import NetQueueCache
import NetQueueCore
import NetQueueCredentials
import NetQueueJobs

/// Works out who a gateway's request is made as, and keeps each named caller's newest auth headers as a credential.
struct Callers: Sendable {
    enum Standing {
        /// Whatever secrets it has are in its headers, and stay there.
        case anonymous
        /// The upstream's own credential.
        case device(Identity)
        case named(Identity)
    }

    /// A caller that gave a name, or was given one by the settings.
    private struct Claim {
        let credential: String
        let secrets: Headers
    }

    private let upstream: Upstream
    private let settings: GatewaySettings
    private let otherOrigins: Set<Origin>
    private let credentials: CredentialStore

    init(upstream: Upstream, settings: GatewaySettings, otherOrigins: Set<Origin>, credentials: CredentialStore) {
        self.upstream = upstream
        self.settings = settings
        self.otherOrigins = otherOrigins.subtracting([upstream.url.origin])
        self.credentials = credentials
    }

    func isSecret(_ name: Header.Name) -> Bool { name.identifiesCaller(besides: settings.identityHeaders) }

    /// Who sent these headers, or nil if there is something to learn from them first.
    func knownStanding(of headers: Headers) -> Standing? {
        guard let claim = claim(in: headers) else {
            return upstream.credential.map { .device(credentials[$0]?.identity ?? Identity(name: $0)) } ?? .anonymous
        }
        let known =
            claim.secrets.isEmpty
            ? credentials[claim.credential]
            : credentials.knowing(claim.secrets, as: claim.credential, origin: upstream.url.origin)
        return known.map { .named($0.identity) }
    }

    /// Who sent these headers, once any new secrets in them are on disk.
    func standing(of headers: Headers) async throws -> Standing {
        if let standing = knownStanding(of: headers) { return standing }
        guard let claim = claim(in: headers) else { return .anonymous }
        return try await .named(
            credentials.learn(claim.secrets, as: claim.credential, origin: upstream.url.origin).identity)
    }

    /// The same for a request that needs nothing stored, and so goes ahead when the disk is full.
    func standingEvenIfUnsaved(of headers: Headers) async throws -> Standing {
        do {
            return try await standing(of: headers)
        } catch let error where !(error is InputError) {
            Log.warning("the gateway for \(upstream.name) could not save a caller's login: \(error)")
            return claim(in: headers).flatMap { credentials[$0.credential] }.map { .named($0.identity) } ?? .anonymous
        }
    }

    private func claim(in headers: Headers) -> Claim? {
        guard let name = headers[.netqueueIdentity] ?? settings.identity, name != upstream.credential else {
            return nil
        }
        // The device speaks for all of its callers, so their own headers are no login.
        guard upstream.credential == nil || headers.contains(.netqueueIdentity) else { return nil }
        let claim = Claim(credential: credentialName(for: name), secrets: Headers(headers.filter { isSecret($0.name) }))
        let hasNoLogin = claim.secrets.isEmpty && credentials[claim.credential] == nil
        return hasNoLogin && upstream.credential != nil ? nil : claim
    }

    /// A caller can neither use nor overwrite an operator's credential, or a namesake's at another server.
    private func credentialName(for name: String) -> String {
        let qualified = "\(name)@\(upstream.name)"
        if credentials[qualified]?.kind == .learned { return qualified }
        guard let existing = credentials[name], !existing.isDamaged else { return name }
        return existing.kind == .learned && otherOrigins.isDisjoint(with: existing.origins) ? name : qualified
    }
}

extension RawRequest {
    mutating func act(as standing: Callers.Standing) {
        switch standing {
        case .anonymous:
            break
        case .device(let identity):
            self.identity = identity
        case .named(let identity):
            self.identity = identity
            cacheRules.trustsIdentityName = true
        }
    }
}
