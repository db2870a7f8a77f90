import NetQueueCore
import NetQueueCredentials
import NetQueueJobs

/// Decides which identity a gateway's request is made as.
///
/// It also saves each named caller's newest auth headers as a credential, with which its queued writes are sent.
struct CallerResolver: Sendable {
    struct Caller {
        /// Nil for an anonymous caller, whose auth headers stay in the request.
        var identity: Identity?
        /// True if the identity is the caller's own name, and false if it is the upstream's `credential`.
        var isNamed = false
    }

    let upstream: Upstream
    let settings: GatewaySettings
    /// The origins of the other upstreams.
    let otherOrigins: Set<Origin>
    let credentials: CredentialStore

    func isSecret(_ name: Header.Name) -> Bool { name.identifiesCaller(besides: settings.identityHeaders) }

    /// The caller, without any I/O. Nil if the headers hold a login that has yet to be saved.
    func knownCaller(_ headers: Headers) -> Caller? {
        guard let login = login(in: headers) else {
            return Caller(identity: upstream.credential.map { credentials[$0]?.identity ?? Identity(name: $0) })
        }
        let saved =
            login.secrets.isEmpty
            ? credentials[login.credential]
            : credentials.alreadyLearned(login.secrets, as: login.credential, origin: upstream.url.origin)
        return saved.map { Caller(identity: $0.identity, isNamed: true) }
    }

    /// The caller, once any new login in the headers is on disk.
    func resolve(_ headers: Headers) async throws -> Caller {
        if let caller = knownCaller(headers) { return caller }
        guard let login = login(in: headers) else { return Caller() }
        let saved = try await credentials.learn(login.secrets, as: login.credential, origin: upstream.url.origin)
        return Caller(identity: saved.identity, isNamed: true)
    }

    /// Like ``resolve(_:)``, but only logs a storage failure, so a request that is not queued works on a full disk.
    func resolveEvenIfUnsaved(_ headers: Headers) async throws -> Caller {
        do {
            return try await resolve(headers)
        } catch let error where !(error is InputError) {
            Log.warning("the gateway for \(upstream.name) could not save a caller's login: \(error)")
            let identity = login(in: headers).flatMap { credentials[$0.credential]?.identity }
            return Caller(identity: identity, isNamed: identity != nil)
        }
    }

    /// A named caller's auth headers, and the credential in which they are saved. Nil if the caller has no name, or if
    /// the upstream's `credential` applies to it.
    private func login(in headers: Headers) -> (credential: String, secrets: Headers)? {
        guard let name = headers[.netqueueIdentity] ?? settings.identity, name != upstream.credential else {
            return nil
        }
        // The upstream's credential replaces a caller's auth headers, unless the caller itself gives a name.
        guard upstream.credential == nil || headers.contains(.netqueueIdentity) else { return nil }
        let login = (credential: credentialName(for: name), secrets: Headers(headers.filter { isSecret($0.name) }))
        let isEmpty = login.secrets.isEmpty && credentials[login.credential] == nil
        return isEmpty && upstream.credential != nil ? nil : login
    }

    /// NAME, or NAME@UPSTREAM if NAME is an operator's credential or belongs to a caller of another upstream, which
    /// this caller must neither use nor overwrite.
    private func credentialName(for name: String) -> String {
        let qualified = "\(name)@\(upstream.name)"
        if credentials[qualified]?.kind == .learned { return qualified }
        guard let existing = credentials[name], !existing.isDamaged else { return name }
        return existing.kind == .learned && otherOrigins.isDisjoint(with: existing.origins) ? name : qualified
    }
}
