import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueJobs

/// Decides which identity a gateway's request is made as: the name that it gives or, under `identity_from`, the one that
/// the ``IdentityDirectory`` has for its login.
///
/// It also saves each named caller's newest auth headers as a credential, with which its queued writes are sent.
struct CallerResolver: Sendable {
    struct Caller {
        /// Nil for an anonymous caller, whose auth headers stay in the request. Its name is that of the credential
        /// which the caller's new jobs get.
        var identity: Identity?
        /// True if the identity is the caller's own name, and false if it is the upstream's `credential`.
        var isNamed = false
        /// Whether the caller is kept from other identities' jobs, as it is under `identity_from`.
        var isIsolated = false
        /// The credentials that the caller's logins had before they joined its name. Their jobs are the caller's too.
        var formerNames: [String] = []
        var login: Login?
        /// Whether the server has accepted the login for the name that it claims.
        var hasJoinedName = false

        /// The credentials of all the caller's jobs, where nil stands for none. The one for new jobs is last.
        var credentialNames: [String?] { formerNames + [identity?.name] }

        /// Whether the caller may see and change one of the gateway's jobs.
        func mayAccess(_ job: QueuedJob) -> Bool {
            !isIsolated || credentialNames.contains(job.partition.identity?.name)
        }
    }

    private let upstream: Upstream
    private let settings: GatewaySettings
    /// The origins of the other upstreams.
    private let otherOrigins: Set<Origin>
    private let credentials: CredentialStore
    private let directory: IdentityDirectory
    private let verifier: LoginVerifier?
    private let hashKey: Data

    /// `origins` are those of all upstreams.
    init(upstream: Upstream, settings: GatewaySettings, origins: Set<Origin>, dependencies: Gateways.Dependencies)
        async throws
    {
        self.upstream = upstream
        self.settings = settings
        otherOrigins = origins.subtracting([upstream.url.origin])
        credentials = dependencies.relay.credentials
        directory = IdentityDirectory(upstream: upstream, credentials: credentials, queue: dependencies.queue)
        hashKey = settings.identitySource == nil ? Data() : try await credentials.loginHashKey()
        if let source = settings.identitySource, let path = settings.identityCheck {
            let transport = dependencies.relay.transport
            let check = IdentityCheck(path: path, source: source, upstream: upstream, transport: transport)
            verifier = LoginVerifier(check: check, directory: directory)
        } else {
            verifier = nil
            return
        }
        // Logins that came during an outage before the last restart have yet to be checked.
        for name in (try? await directory.namesWithJobs()) ?? [] where credentials[name]?.binding?.person == nil {
            let secrets = credentials.learnedHeaders(of: name, origin: upstream.url.origin)
            if let login = secrets.flatMap(sourcedLogin) { verifier?.verifyLater(login) }
        }
    }

    /// A caller with no name and no login.
    var anonymous: Caller {
        Caller(
            identity: upstream.credential.map { credentials[$0]?.identity ?? Identity(name: $0) },
            isIsolated: settings.identitySource != nil)
    }

    func isSecret(_ name: Header.Name) -> Bool { name.identifiesCaller(besides: settings.identityHeaders) }

    /// The caller, without any I/O. Nil if the headers hold a login that has yet to be checked or saved.
    func knownCaller(_ headers: Headers) -> Caller? {
        if let login = sourcedLogin(in: headers) {
            return verifier?.isDue(login) == true || directory.needsRenewal(login) ? nil : directory.caller(with: login)
        }
        guard let login = login(in: headers) else { return anonymous }
        let saved =
            login.secrets.isEmpty
            ? credentials[login.credential]
            : credentials.alreadyLearned(login.secrets, as: login.credential, origin: upstream.url.origin)
        return saved.map { Caller(identity: $0.identity, isNamed: true) }
    }

    /// The caller, once any new login in the headers is on disk.
    func resolve(_ headers: Headers) async throws -> Caller {
        if let caller = knownCaller(headers) { return caller }
        if let login = sourcedLogin(in: headers) {
            try await verifier?.verify(login)
            try await directory.renew(login)
            return directory.caller(with: login)
        }
        guard let login = login(in: headers) else { return anonymous }
        let saved = try await credentials.learn(login.secrets, as: login.credential, origin: upstream.url.origin)
        return Caller(identity: saved.identity, isNamed: true)
    }

    /// Like ``resolve(_:)``, but only logs a storage failure, so a request that is not queued works on a full disk.
    func resolveEvenIfUnsaved(_ headers: Headers) async throws -> Caller {
        do {
            return try await resolve(headers)
        } catch let error where !(error is InputError || error is CancellationError) {
            Log.warning("the gateway for \(upstream.name) could not save a caller's login: \(error)")
            if let login = sourcedLogin(in: headers) { return directory.caller(with: login) }
            let identity = login(in: headers).flatMap { credentials[$0.credential]?.identity }
            return Caller(identity: identity, isNamed: identity != nil)
        }
    }

    /// The caller of a write that is to be queued, once the credential for its job is on disk.
    func stored(_ caller: Caller, _ headers: Headers) async throws -> Caller {
        guard let login = caller.login else { return try await resolve(headers) }
        defer { verifier?.verifyLater(login) }
        return try await directory.storedCaller(with: login)
    }

    /// The lanes that a caller's writes may be waiting in. The last is the one that they take if all are empty.
    func lanes(of caller: Caller) -> [String] {
        guard caller.login != nil else { return [upstream.name] }
        return caller.credentialNames.map { "\(upstream.name):\($0 ?? "")" }
    }

    /// Whether a request has cookies, and nothing that `identity_from` or an auth header marks as a login.
    func hasOnlyStrayCookies(_ headers: Headers) -> Bool {
        sourcedLogin(in: headers).map { !$0.hasClaim && $0.secrets.allSatisfy { $0.name == .cookie } } ?? false
    }

    /// The named callers whose logins were saved since a date, oldest first, with their auth headers.
    func savedCallers(since date: Date) -> [(caller: Caller, secrets: Headers)] {
        let recent = credentials.all.filter { $0.setAt ?? date > date }.sorted { $0.setAt ?? date < $1.setAt ?? date }
        return recent.compactMap { credential in
            guard let secrets = credentials.learnedHeaders(of: credential.name, origin: upstream.url.origin),
                credential.binding?.upstream == (settings.identitySource == nil ? nil : upstream.name)
            else { return nil }
            let caller = sourcedLogin(in: secrets).map(directory.caller)
            return (caller ?? Caller(identity: credential.identity, isNamed: true), secrets)
        }
    }

    /// A caller that was seen earlier as it is now, with its newest auth headers. Nil if it no longer has that identity.
    func current(_ caller: Caller, secrets: Headers) -> (caller: Caller, secrets: Headers)? {
        guard caller.isNamed, let identity = caller.identity else {
            return sourcedLogin(in: secrets) == nil ? (anonymous, secrets) : nil
        }
        let saved = credentials.learnedHeaders(of: identity.name, origin: upstream.url.origin)
        let now = sourcedLogin(in: saved ?? secrets).map { directory.caller(with: $0).identity }
        return (now ?? credentials[identity.name]?.identity) == identity ? (caller, saved ?? secrets) : nil
    }

    /// A request's login under `identity_from`. Nil if it has none, or if the upstream's `credential` applies to it.
    private func sourcedLogin(in headers: Headers) -> Login? {
        guard let source = settings.identitySource else { return nil }
        let secrets = Headers(headers.filter { isSecret($0.name) })
        let login = Login(secrets, source: source, upstream: upstream.name, key: hashKey)
        return upstream.credential == nil || login?.hasClaim == true ? login : nil
    }

    /// A named caller's auth headers, and the credential in which they are saved. Nil if the caller has no name, or if
    /// the upstream's `credential` applies to it.
    private func login(in headers: Headers) -> (credential: String, secrets: Headers)? {
        guard settings.identitySource == nil, let name = headers[.netqueueIdentity] ?? settings.identity,
            name != upstream.credential
        else { return nil }
        // The upstream's credential replaces a caller's auth headers, unless the caller itself gives a name.
        guard upstream.credential == nil || headers.contains(.netqueueIdentity) else { return nil }
        let login = (credential: credentialName(for: name), secrets: Headers(headers.filter { isSecret($0.name) }))
        let isEmpty = login.secrets.isEmpty && credentials[login.credential] == nil
        return isEmpty && upstream.credential != nil ? nil : login
    }

    /// NAME, or NAME@UPSTREAM if NAME is an operator's credential or belongs to a caller of another upstream, which
    /// this caller must neither use nor overwrite.
    private func credentialName(for name: String) -> String {
        func isBoundElsewhere(_ name: String) -> Bool {
            credentials[name]?.binding.map { $0.upstream != upstream.name } ?? false
        }
        var qualified = "\(name)@\(upstream.name)"
        while isBoundElsewhere(qualified) { qualified += "@\(upstream.name)" }
        if credentials[qualified]?.kind == .learned || isBoundElsewhere(name) { return qualified }
        guard let existing = credentials[name], !existing.isDamaged else { return name }
        return existing.kind == .learned && otherOrigins.isDisjoint(with: existing.origins) ? name : qualified
    }
}
