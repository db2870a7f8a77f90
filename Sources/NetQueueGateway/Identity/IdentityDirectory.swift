import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueJobs
import NetQueueSystem

/// Says which identity a ``Login`` belongs to under `identity_from`, and keeps that in the credential store.
///
/// A login starts as an identity of its own, which gets a credential once it has a write to queue. When the server has
/// accepted it, it joins the name that it claims. Its jobs are not moved: their credential becomes one of that person's,
/// and all of a person's credentials hold the same, newest, login.
struct IdentityDirectory: Sendable {
    private static let maxLogins = 16
    /// With this many credentials, those that no longer serve anything are removed.
    private static let pruningThreshold = 200
    private static let shortestLife = Duration.seconds(3600)
    /// Changes are rare, and must not interleave even across a reload, which makes a new directory.
    private static let lock = KeyedLock<Bool>()

    /// A name that at least one login has joined.
    struct Person {
        /// The credential that new jobs get.
        let name: String
        let logins: [Digest]
        /// The credentials that logins had before they joined.
        let formerNames: [String]

        var names: [String] { formerNames + [name] }
    }

    let upstream: Upstream
    let credentials: CredentialStore
    let queue: JobQueue

    private var origin: Origin { upstream.url.origin }

    /// The person whose name `login` has joined.
    func person(of login: Login) -> Person? {
        login.person.flatMap(person(withHash:)).flatMap { $0.logins.contains(login.id) ? $0 : nil }
    }

    /// The caller that a login is now. It does no I/O.
    func caller(with login: Login) -> CallerResolver.Caller {
        let person = person(of: login)
        // The cache's key holds the hash in place of an incarnation, so that reads need no credential.
        let hash = login.person ?? login.id
        let identity = Identity(name: person?.name ?? ownName(of: login), incarnation: hash.description)
        return CallerResolver.Caller(
            identity: identity, isNamed: true, isIsolated: true, formerNames: person?.formerNames ?? [], login: login,
            hasJoinedName: person != nil)
    }

    /// Whether a login is in use for stored jobs, and has brought cookies that are not stored yet.
    func needsRenewal(_ login: Login) -> Bool {
        let person = person(of: login)
        let name = person?.name ?? ownName(of: login)
        guard credentials[name]?.binding != nil, person?.logins.last ?? login.id == login.id else { return false }
        return credentials.alreadyLearned(login.secrets, as: name, origin: origin) == nil
    }

    func renew(_ login: Login) async throws {
        try await Self.lock.withLock {
            guard needsRenewal(login) else { return }
            for name in person(of: login)?.names ?? [ownName(of: login)] {
                guard let binding = credentials[name]?.binding else { continue }
                try await credentials.bind(login.secrets, as: name, origin: origin, binding)
            }
        }
    }

    /// The caller that a login is, once it has a credential for its jobs.
    func storedCaller(with login: Login) async throws -> CallerResolver.Caller {
        try await renew(login)
        return try await Self.lock.withLock {
            let name = ownName(of: login)
            if person(of: login) == nil, credentials[name]?.kind == nil {
                try await prune()
                try await credentials.bind(login.secrets, as: name, origin: origin, .init(upstream: upstream.name))
            }
            return caller(with: login)
        }
    }

    /// Makes a login that the server has accepted the one with which its person's jobs are sent.
    func join(_ login: Login) async throws {
        guard let hash = login.person else { return }
        try await Self.lock.withLock {
            let known = person(withHash: hash)
            let own = credentials[ownName(of: login)].flatMap { $0.binding == nil ? nil : $0.name }
            // A person who first appeared offline keeps that credential, and with it the lane and the copies.
            let name = known?.name ?? own ?? freeName(for: login)
            var binding = CallerBinding(upstream: upstream.name, person: hash)
            if known == nil { try await prune() }
            // The list of logins is written last, so that a crash leaves the login to be checked and joined again.
            for former in Set(credentials.all(ofPerson: hash).map(\.name) + [own ?? name]) where former != name {
                try await credentials.bind(login.secrets, as: former, origin: origin, binding)
            }
            binding.logins = ((known?.logins ?? []).filter { $0 != login.id } + [login.id]).suffix(Self.maxLogins)
            try await credentials.bind(login.secrets, as: name, origin: origin, binding)
        }
    }

    /// Takes an earlier login, which the server now refuses, away from its name.
    func remove(_ login: Login) async throws {
        try await Self.lock.withLock {
            guard let person = person(of: login), person.logins.last != login.id,
                let headers = credentials.learnedHeaders(of: person.name, origin: origin)
            else { return }
            let remaining = person.logins.filter { $0 != login.id }
            let binding = CallerBinding(upstream: upstream.name, person: login.person, logins: remaining)
            try await credentials.bind(headers, as: person.name, origin: origin, binding)
        }
    }

    /// Whether a person's jobs are waiting because the server refused the login in use.
    func needsLogin(_ person: Person) -> Bool {
        let partitions = person.names.map {
            Partition(base: .upstream(upstream.name), upstream: upstream.name, identity: credentials[$0]?.identity)
        }
        return queue.activity(of: partitions).blocks.values.contains(where: \.needsLogin)
    }

    /// The logins whose check matters to stored jobs: their own, or those of the name that they claim.
    func withJobs(among logins: [Login]) async -> [Login] {
        guard !logins.isEmpty, let used = try? await namesWithJobs() else { return logins }
        return logins.filter { login in
            credentials[ownName(of: login)] != nil
                || login.person.flatMap(person(withHash:))?.names.contains(where: used.contains) == true
        }
    }

    /// The credentials that have unfinished or failed jobs.
    func namesWithJobs() async throws -> Set<String> {
        Set(try await queue.backlogs(at: .upstream(upstream.name)).compactMap(\.partition.identity?.name))
    }

    private func person(withHash hash: Digest) -> Person? {
        let all = credentials.all(ofPerson: hash)
        guard let main = all.first(where: { $0.binding?.logins.isEmpty == false }) else { return nil }
        let formerNames = all.map(\.name).filter { $0 != main.name }
        return Person(name: main.name, logins: main.binding?.logins ?? [], formerNames: formerNames)
    }

    /// A login that has joined a name and left it again must not get the credential that it brought along.
    private func ownName(of login: Login) -> String {
        var name = login.ownName
        while credentials[name]?.binding?.person != nil { name += "~" }
        return name
    }

    private func freeName(for login: Login) -> String {
        let choices = [login.name, "\(login.name)@\(upstream.name)"]
        return choices.first { credentials[$0] == nil && $0 != upstream.credential } ?? ownName(of: login)
    }

    /// Removes the credentials of ended sessions, which would otherwise fill the store. A person's own one stays.
    private func prune() async throws {
        let oldest = Date() - Self.shortestLife.seconds
        let candidates = credentials.all.filter {
            $0.binding?.upstream == upstream.name && $0.binding?.logins.isEmpty == true && $0.setAt ?? oldest < oldest
        }
        guard candidates.count >= Self.pruningThreshold else { return }
        let used = try await namesWithJobs()
        for credential in candidates.filter({ !used.contains($0.name) }).prefix(2) {
            try await credentials.remove(credential.name)
        }
    }
}
