import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem
import Synchronization

/// Credentials by name, in any storage. `request.identity` picks one in ``authStep`` and ``cookieStep``.
package final class CredentialStore: Sendable {
    package enum Event: Sendable {
        /// There is a new secret or new cookies, so requests that needed a login may now succeed.
        case changed(Identity)
        case removed(Identity)
        /// A response was passed on although its cookies could not be saved.
        case cookiesLost(Identity, cause: String)
    }

    private static let recordPrefix = "credential/"
    private static let mostLearned = 10_000

    private let storage: any Storage
    private let roster: Roster
    private let leases: any Storage
    let time: any TimeSource
    let refresher = Refresher()
    private let turns = KeyedLock<Bool>()
    /// By the bytes of the name, as the storage goes. Learned headers are here so that seeing them again is free.
    private let index = Mutex<[Data: (summary: CredentialSummary, learned: Headers?)]>([:])
    private let tokenTransfer = Mutex<TokenTransfer>({ _, _, original in original })
    private let listeners = Mutex<[@Sendable (Event) -> Void]>([])

    /// Opens the credentials in a storage, and throws if its encryption key is wrong.
    ///
    /// Unless it `isShared` with other processes, refreshes are agreed on in memory, and so one that finds its token
    /// endpoint out of reach writes nothing. With the names in a separate `roster`, even the loss of the whole
    /// storage is reported name by name.
    package init(
        storage: any Storage, roster: (any Storage)? = nil, isShared: Bool = true, time: any TimeSource = SystemTime()
    ) async throws {
        self.storage = storage
        self.roster = Roster(storage: roster ?? storage)
        self.time = time
        leases = isShared ? storage : TransientStorage()
        try await reload(afterEach: { LongWork.advance() })
    }

    /// Looks a name up in memory.
    package subscript(name: String) -> CredentialSummary? { index.withLock { $0[Data(name.utf8)]?.summary } }

    /// Every credential, by name, from memory.
    package var all: [CredentialSummary] { index.withLock { $0.values.map(\.summary) }.sorted { $0.name < $1.name } }

    /// Calls `listener`, on any thread, after each change has been stored.
    package func observe(_ listener: @escaping @Sendable (Event) -> Void) { listeners.withLock { $0.append(listener) } }

    /// Sets how token endpoints are reached. At first, a token request takes the options of the request that needs it.
    package func routeTokenRequests(by choose: @escaping TokenTransfer) { tokenTransfer.withLock { $0 = choose } }

    /// Reads the storage again, to see damage and what other processes did.
    package func reload() async throws { try await reload(afterEach: {}) }

    private func reload(afterEach: @Sendable () -> Void) async throws {
        try await turns.withLock {
            let known = index.withLock { Array($0.keys) }
            let names = try await known + storage.names(after: Self.recordPrefix) + roster.names()
            for name in Set(names) {
                try await inspect(String(decoding: name, as: UTF8.self))
                afterEach()
            }
        }
    }

    /// Takes in what another process has written under a key of the storage, or under any if it is nil. Credentials
    /// that were set are announced. Returns the names of those that were removed.
    package func catchUp(with key: String?) async throws -> [String] {
        let name = key.map { String(decoding: $0.utf8.dropFirst(Self.recordPrefix.utf8.count), as: UTF8.self) }
        guard key?.utf8.starts(with: Self.recordPrefix.utf8) ?? true else { return [] }
        let summaries = { name.map { [self[$0]].compactMap(\.self) } ?? self.all }
        let before = Dictionary(summaries().map { ($0.name, $0) }) { first, _ in first }
        if let name { _ = try await turns.withLock { try await inspect(name) } } else { try await reload() }
        for summary in summaries() where summary != before[summary.name] { announce(.changed(summary.identity)) }
        let removed = before.values.filter { self[$0.name]?.incarnation != $0.incarnation }
        for summary in removed { announce(.removed(summary.identity)) }
        return removed.map(\.name)
    }

    /// Gives a name its secret, durably. A name that is already set keeps its incarnation.
    @discardableResult
    package func set(_ name: String, to secret: Secret, origins: [Origin]) async throws -> CredentialSummary {
        try await turns.withLock { try await save(name, secret: secret, origins: origins) }
    }

    /// The credential of that name, if it has learned all of these headers already. It looks only in memory.
    package func knowing(_ headers: Headers, as name: String, origin: Origin) -> CredentialSummary? {
        guard let known = learned(as: name, origin: origin) else { return nil }
        let isKnown = headers.allSatisfy { known.headers.contains($0) }
        return isKnown ? known.summary : nil
    }

    /// Keeps a gateway caller's newest auth headers. It writes only if they are new, and never over an operator's.
    ///
    /// A request with only some of the headers, as an image has cookies and no token, does not erase the others.
    @discardableResult
    package func learn(_ headers: Headers, as name: String, origin: Origin) async throws -> CredentialSummary {
        if let known = knowing(headers, as: name, origin: origin) { return known }
        return try await turns.withLock {
            let existing = try await inspect(name)
            guard existing?.kind == nil || existing?.kind == .learned else {
                throw InputError("\(name.quoted) is the name of a credential that an operator set")
            }
            guard existing != nil || index.withLock({ $0.count }) < Self.mostLearned else {
                throw InputError("there are already \(Self.mostLearned) identities; remove some that are not in use")
            }
            if let known = knowing(headers, as: name, origin: origin) { return known }
            let old = learned(as: name, origin: origin)?.headers ?? Headers()
            let kept = headers.allSatisfy { old.contains($0.name) } ? old.filter { !headers.contains($0.name) } : []
            return try await save(name, secret: .headers(Headers(kept + headers), kind: .learned), origins: [origin])
        }
    }

    /// Removes a credential with its tokens and cookies. Returns what it was, or nil if there was none.
    @discardableResult
    package func remove(_ name: String) async throws -> CredentialSummary? {
        try await turns.withLock {
            guard let summary = try await inspect(name) else { return nil }
            try await roster.remove(name)
            try await storage.remove(Self.recordPrefix + name)
            index.withLock { $0[Data(name.utf8)] = nil }
            announce(.removed(summary.identity))
            return summary
        }
    }

    /// The cookies that a credential holds now, without access to their values.
    package func cookies(of name: String) async throws -> [Cookie] {
        guard case .cookies(let list) = try await slot(for: Identity(name: name)).load().secret else { return [] }
        return list.cookies.filter { !$0.isExpired(at: time.now) }
    }

    func slot(for identity: Identity) -> CredentialSlot {
        CredentialSlot(
            title: "the credential \(identity.name.quoted)", key: Self.recordPrefix + identity.name, storage: storage,
            leases: leases, time: time, incarnation: identity.incarnation,
            isLost: self[identity.name]?.isDamaged == true, tokenTransfer: tokenTransfer.withLock { $0 })
    }

    func announce(_ event: Event) {
        for listener in listeners.withLock({ $0 }) { listener(event) }
    }

    /// What was learned for another origin does not count, and so never reaches this one.
    private func learned(as name: String, origin: Origin) -> (summary: CredentialSummary, headers: Headers)? {
        guard let (summary, headers) = index.withLock({ $0[Data(name.utf8)] }), summary.origins == [origin] else {
            return nil
        }
        return headers.map { (summary, $0) }
    }

    private func save(_ name: String, secret: Secret, origins: [Origin]) async throws -> CredentialSummary {
        guard (1...Limits.name).contains(name.utf8.count), name == name.printable, name == name.trimmed else {
            throw InputError(
                "a credential's name must have 1 to \(Limits.name) bytes, and no control character or outer space")
        }
        guard !origins.isEmpty else {
            throw InputError("a credential needs at least one origin that it may be sent to")
        }
        let existing = try await inspect(name)
        let fresh = CredentialRecord(
            incarnation: existing?.incarnation ?? Entropy.bytes(8).hex, origins: origins, secret: secret,
            setAt: time.now.milliseconds)
        var record = fresh
        if existing?.isDamaged == true {
            try await storage.write(record.data, for: Self.recordPrefix + name)
        } else {
            record = try await storage.modify(Self.recordPrefix + name) { data in
                var record = fresh
                // Another process may have set the name first.
                record.incarnation = try data.map(CredentialRecord.init)?.incarnation ?? fresh.incarnation
                data = record.data
                return record
            }
        }
        let summary = remember(record, as: name)
        defer { announce(.changed(summary.identity)) }
        try await roster.add(name, incarnation: record.incarnation)
        return summary
    }

    /// Brings one name's entry in the index up to date with the storage.
    @discardableResult
    private func inspect(_ name: String) async throws -> CredentialSummary? {
        var isDamaged = false
        do {
            if let data = try await storage.read(Self.recordPrefix + name) {
                return remember(try CredentialRecord(data), as: name)
            }
        } catch let error where error.isDamage {
            isDamaged = true
        } catch let error as RecordError {
            throw StorageError(error, key: Self.recordPrefix + name)
        }
        // A name without a record means that the record was lost, since a removal takes the name first.
        let listed = try await roster.incarnation(of: name)
        let incarnation = listed ?? (isDamaged ? self[name]?.incarnation ?? Entropy.bytes(8).hex : nil)
        let summary = incarnation.map { CredentialSummary(name: name, incarnation: $0, kind: nil, origins: []) }
        index.withLock { $0[Data(name.utf8)] = summary.map { ($0, nil) } }
        return summary
    }

    private func remember(_ record: CredentialRecord, as name: String) -> CredentialSummary {
        var summary = CredentialSummary(
            name: name, incarnation: record.incarnation, kind: record.secret.kind, origins: record.origins,
            setAt: Date(milliseconds: record.setAt))
        if case .headers(let headers, .header) = record.secret { summary.header = headers.map(\.name).first }
        let learned: Headers? = if case .headers(let headers, .learned) = record.secret { headers } else { nil }
        index.withLock { $0[Data(name.utf8)] = (summary, learned) }
        return summary
    }
}
