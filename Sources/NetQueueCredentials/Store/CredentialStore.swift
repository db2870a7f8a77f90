import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem
import Synchronization

/// The daemon's named credentials, in any storage. `request.identity` selects one in ``authStep`` and ``cookieStep``.
package final class CredentialStore: Sendable {
    package enum Event: Sendable {
        /// There is a new secret or new cookies, so requests that needed a login may now succeed.
        case changed(Identity)
        case removed(Identity)
        /// A response was passed on although its cookies could not be saved.
        case cookiesLost(Identity, cause: String)
    }

    private static let recordPrefix = "credential/"
    private static let maxLearned = 10_000

    private let storage: any Storage
    private let index: CredentialIndex
    private let leases: any Storage
    let time: any TimeSource
    let refresher = TokenRefresher()
    let awsSigner = AWSSigner()
    private let lock = KeyedLock<Bool>()
    /// Keyed by the name's bytes, as the storage is. Learned headers are cached so that seeing them again needs no I/O.
    private let cached = Mutex<[Data: (summary: CredentialSummary, learned: Headers?)]>([:])
    /// The names that have been bound to each person. A lookup leaves out those that no longer are.
    private let namesByPerson = Mutex<[Digest: Set<String>]>([:])
    private let tokenTransfer = Mutex<TokenTransfer>({ _, _, original in original })
    private let listeners = Mutex<[@Sendable (Event) -> Void]>([])

    /// Opens the credentials in a storage, and throws if its encryption key is wrong.
    ///
    /// Unless it `isShared` with other processes, leases are kept in memory, so a refresh that cannot reach its token
    /// endpoint writes nothing. If the ``CredentialIndex`` has a storage of its own, each credential is reported as
    /// damaged even when all of `storage` is lost.
    package init(
        storage: any Storage, indexStorage: (any Storage)? = nil, isShared: Bool = true,
        time: any TimeSource = SystemTime()
    ) async throws {
        self.storage = storage
        index = CredentialIndex(storage: indexStorage ?? storage)
        self.time = time
        leases = isShared ? storage : TransientStorage()
        try await reload(afterEach: { WatchdogProgress.advance() })
    }

    /// The step for an executor's `auth` slot. A request without an identity passes untouched.
    package var authStep: any Middleware { AuthStep(store: self) }

    /// The step for an executor's `cookies` slot. It acts only for an identity whose credential is cookies.
    package var cookieStep: any Middleware { CookieStep(store: self) }

    /// Looks a name up in memory.
    package subscript(name: String) -> CredentialSummary? { cached.withLock { $0[Data(name.utf8)]?.summary } }

    /// Every credential, by name, from memory.
    package var all: [CredentialSummary] { cached.withLock { $0.values.map(\.summary) }.sorted { $0.name < $1.name } }

    /// The credentials whose ``CallerBinding`` names a person, by name, from memory.
    package func all(ofPerson person: Digest) -> [CredentialSummary] {
        namesByPerson.withLock { index in
            let found = (index[person] ?? []).sorted().compactMap { self[$0] }.filter { $0.binding?.person == person }
            if found.count != index[person]?.count ?? 0 { index[person] = Set(found.map(\.name)) }
            return found
        }
    }

    /// Calls `listener`, on any thread, after each change has been stored.
    package func observe(_ listener: @escaping @Sendable (Event) -> Void) { listeners.withLock { $0.append(listener) } }

    /// Sets how token endpoints are reached. At first, a token request takes the options of the request that needs it.
    package func routeTokenRequests(by choose: @escaping TokenTransfer) { tokenTransfer.withLock { $0 = choose } }

    /// Reads the storage again, to detect damage and other processes' changes.
    package func reload(afterEach: @Sendable () -> Void = {}) async throws {
        try await lock.withLock {
            let known = cached.withLock { Array($0.keys) }
            let names = try await known + storage.names(after: Self.recordPrefix) + index.names()
            for name in Set(names) {
                try await reloadSummary(String(decoding: name, as: UTF8.self))
                afterEach()
            }
        }
    }

    /// Reloads a storage key that another process has written, or every key if it is nil, and notifies the listeners of
    /// changes. Returns the names of the credentials that were removed.
    package func catchUp(with key: String?) async throws -> [String] {
        let name = key.map { String(decoding: $0.utf8.dropFirst(Self.recordPrefix.utf8.count), as: UTF8.self) }
        guard key?.utf8.starts(with: Self.recordPrefix.utf8) ?? true else { return [] }
        let summaries = { name.map { [self[$0]].compactMap(\.self) } ?? self.all }
        let before = Dictionary(summaries().map { ($0.name, $0) }) { first, _ in first }
        if let name { _ = try await lock.withLock { try await reloadSummary(name) } } else { try await reload() }
        for summary in summaries() where summary != before[summary.name] { notify(.changed(summary.identity)) }
        let removed = before.values.filter { self[$0.name]?.incarnation != $0.incarnation }
        for summary in removed { notify(.removed(summary.identity)) }
        return removed.map(\.name)
    }

    /// Stores a secret durably. A name that is already set keeps its incarnation.
    @discardableResult
    package func set(_ name: String, to secret: Secret, origins: [Origin]) async throws -> CredentialSummary {
        try await lock.withLock { try await save(name, secret: secret, origins: origins) }
    }

    /// The credential of that name, if it has learned all of these headers already. It looks only in memory.
    package func alreadyLearned(_ headers: Headers, as name: String, origin: Origin) -> CredentialSummary? {
        guard let known = learned(as: name, origin: origin) else { return nil }
        return headers.allSatisfy { known.headers.contains($0) } ? known.summary : nil
    }

    /// Stores a gateway caller's auth headers if they have changed. It never overwrites an operator's credential.
    ///
    /// A request with only some of the headers, such as an image's with cookies but no token, keeps the others.
    @discardableResult
    package func learn(_ headers: Headers, as name: String, origin: Origin) async throws -> CredentialSummary {
        if let known = alreadyLearned(headers, as: name, origin: origin) { return known }
        return try await lock.withLock {
            try await checkMayLearn(name)
            if let known = alreadyLearned(headers, as: name, origin: origin) { return known }
            let old = learned(as: name, origin: origin)?.headers ?? Headers()
            let kept = headers.allSatisfy { old.contains($0.name) } ? old.filter { !headers.contains($0.name) } : []
            return try await save(name, secret: .headers(Headers(kept + headers), kind: .learned), origins: [origin])
        }
    }

    /// Stores a gateway caller's auth headers, in place of any others, with whose they are.
    package func bind(_ headers: Headers, as name: String, origin: Origin, _ binding: CallerBinding) async throws {
        try await lock.withLock {
            try await checkMayLearn(name)
            _ = try await save(name, secret: .headers(headers, kind: .learned), origins: [origin], binding: binding)
        }
    }

    /// The auth headers that a gateway has saved under a name, from memory.
    package func learnedHeaders(of name: String, origin: Origin) -> Headers? {
        learned(as: name, origin: origin)?.headers
    }

    /// The key with which gateways hash their callers' logins. It is made at the first use, and again if it is damaged.
    package func loginHashKey() async throws -> Data {
        let key = "login-hash-key"
        let fresh = SecureRandom.bytes(32)
        do {
            if let stored = try await storage.read(key) { return stored }
        } catch let error where error.isDamage {
            try await storage.remove(key)
        }
        return try await storage.modify(key) { stored in
            stored = stored ?? fresh
            return stored ?? fresh
        }
    }

    /// Removes a credential with its tokens and cookies. Returns what it was, or nil if there was none.
    @discardableResult
    package func remove(_ name: String) async throws -> CredentialSummary? {
        try await lock.withLock {
            guard let summary = try await reloadSummary(name) else { return nil }
            try await index.remove(name)
            try await storage.remove(Self.recordPrefix + name)
            cached.withLock { $0[Data(name.utf8)] = nil }
            notify(.removed(summary.identity))
            return summary
        }
    }

    /// The cookies that a credential holds now, without access to their values.
    package func cookies(of name: String) async throws -> [Cookie] {
        guard case .cookies(let list) = try await handle(for: Identity(name: name)).load().secret else { return [] }
        return list.cookies.filter { !$0.isExpired(at: time.now) }
    }

    func handle(for identity: Identity) -> CredentialHandle {
        CredentialHandle(
            title: "the credential \(identity.name.quoted)", key: Self.recordPrefix + identity.name, storage: storage,
            leases: leases, time: time, incarnation: identity.incarnation,
            isLost: self[identity.name]?.isDamaged == true, tokenTransfer: tokenTransfer.withLock { $0 })
    }

    func notify(_ event: Event) {
        for listener in listeners.withLock({ $0 }) { listener(event) }
    }

    /// Ignores headers that were learned for another origin, so that they are never sent to this one.
    private func learned(as name: String, origin: Origin) -> (summary: CredentialSummary, headers: Headers)? {
        guard let (summary, headers) = cached.withLock({ $0[Data(name.utf8)] }), summary.origins == [origin] else {
            return nil
        }
        return headers.map { (summary, $0) }
    }

    private func checkMayLearn(_ name: String) async throws {
        let existing = try await reloadSummary(name)
        guard existing?.kind == nil || existing?.kind == .learned else {
            throw InputError("\(name.quoted) is the name of a credential that an operator set")
        }
        guard existing != nil || cached.withLock({ $0.count }) < Self.maxLearned else {
            throw InputError("there are already \(Self.maxLearned) identities; remove some that are not in use")
        }
    }

    private func save(_ name: String, secret: Secret, origins: [Origin], binding: CallerBinding? = nil) async throws
        -> CredentialSummary
    {
        guard (1...Limits.name).contains(name.utf8.count), name == name.printable, name == name.trimmed else {
            throw InputError(
                "a credential's name must have 1 to \(Limits.name) bytes, and no control character or outer space")
        }
        guard !origins.isEmpty else {
            throw InputError("a credential needs at least one origin that it may be sent to")
        }
        let existing = try await reloadSummary(name)
        var fresh = CredentialRecord(
            incarnation: existing?.incarnation ?? SecureRandom.bytes(8).hex, origins: origins, secret: secret,
            setAt: time.now.milliseconds)
        fresh.binding = binding
        var record = fresh
        if existing?.isDamaged == true {
            try await storage.write(record.data, for: Self.recordPrefix + name)
        } else {
            record = try await storage.modify(Self.recordPrefix + name) { [fresh] data in
                var record = fresh
                // Another process may have set the name first.
                record.incarnation = try data.map(CredentialRecord.init)?.incarnation ?? fresh.incarnation
                data = record.data
                return record
            }
        }
        let summary = cache(record, as: name)
        defer { notify(.changed(summary.identity)) }
        try await index.add(name, incarnation: record.incarnation)
        return summary
    }

    /// Reads one credential from the storage and updates its cached summary.
    @discardableResult
    private func reloadSummary(_ name: String) async throws -> CredentialSummary? {
        var isDamaged = false
        do {
            if let data = try await storage.read(Self.recordPrefix + name) {
                return cache(try CredentialRecord(data), as: name)
            }
        } catch let error where error.isDamage {
            isDamaged = true
        } catch let error as RecordError {
            throw StorageError(error, key: Self.recordPrefix + name)
        }
        // An indexed name without a record means that the record was lost, since a removal deletes the name first.
        let listed = try await index.incarnation(of: name)
        let incarnation = listed ?? (isDamaged ? self[name]?.incarnation ?? SecureRandom.bytes(8).hex : nil)
        let summary = incarnation.map { CredentialSummary(name: name, incarnation: $0, kind: nil, origins: []) }
        cached.withLock { $0[Data(name.utf8)] = summary.map { ($0, nil) } }
        return summary
    }

    private func cache(_ record: CredentialRecord, as name: String) -> CredentialSummary {
        var summary = CredentialSummary(
            name: name, incarnation: record.incarnation, kind: record.secret.kind, origins: record.origins,
            setAt: Date(milliseconds: record.setAt))
        if case .headers(let headers, .header) = record.secret { summary.header = headers.map(\.name).first }
        let learned: Headers? = if case .headers(let headers, .learned) = record.secret { headers } else { nil }
        summary.binding = record.binding
        cached.withLock { $0[Data(name.utf8)] = (summary, learned) }
        if let person = record.binding?.person { namesByPerson.withLock { _ = $0[person, default: []].insert(name) } }
        return summary
    }
}

/// A named credential as listings and status show it. It holds no secret.
package struct CredentialSummary: Equatable, Sendable {
    package let name: String
    package let incarnation: String
    /// Nil if the credential is damaged, and must be set again.
    package let kind: CredentialKind?
    /// Empty if the credential is damaged.
    package let origins: [Origin]
    /// When its secret was last set.
    package var setAt: Date?
    /// The header that a credential of the kind `header` is sent in.
    package var header: Header.Name?
    package var binding: CallerBinding?

    package var identity: Identity { Identity(name: name, incarnation: incarnation) }
    package var isDamaged: Bool { kind == nil }
}
