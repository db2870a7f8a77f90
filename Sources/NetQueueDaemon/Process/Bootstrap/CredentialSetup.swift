import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueJobs
import NetQueuePostgres
import NetQueueStorage
import NetQueueSystem

/// The storages that hold the daemon's credentials. Whether they are in use can be told without the key.
struct StoredCredentials {
    private enum Place {
        case memory
        /// `former` is the other backend's storage, if that exists. It may have credentials to move.
        case disk(any Storage, former: (any Storage)?, index: any Storage)
        case shared(PostgresDatabase)
    }

    private let place: Place
    private let folder: String
    /// The storages on disk that hold something.
    private var used: [any Storage] = []

    var isInUse: Bool { !used.isEmpty }

    static func folder(in stateFolder: String) -> String { stateFolder + "/credentials" }

    /// Only the process that owns the state folder may call this.
    init(backend: Configuration.StorageSettings.Backend, stateFolder: String, database: PostgresDatabase?) async throws
    {
        let folder = Self.folder(in: stateFolder)
        self.folder = folder
        guard backend == .sqlite || backend == .file else {
            place = database.map(Place.shared) ?? .memory
            return
        }
        let disk = try BlockingExecutor(name: "netqueue-creds")
        let filesPath = folder + "/files"
        let databasePath = folder + "/credentials.db"
        func storage(inFiles: Bool) async throws -> any Storage {
            if inFiles { return try await disk.run { try FileStorage(path: filesPath) } }
            return try await Self.database(at: databasePath, on: disk)
        }
        let usesFiles = backend == .file
        let hasFormer = try await disk.run { Files.exists(usesFiles ? databasePath : filesPath) }
        let base = try await storage(inFiles: usesFiles)
        let former = hasFormer ? try await storage(inFiles: !usesFiles) : nil
        place = .disk(base, former: former, index: try await disk.run { try FileStorage(path: folder + "/names") })
        for storage in [base, former] {
            if let storage, try await !storage.entries(withPrefix: "").isEmpty { used.append(storage) }
        }
    }

    /// Opens the credentials. Those that an earlier key encrypted are first encrypted anew.
    ///
    /// On a shared database that waits for a start with no other daemon running, since those still use the old key.
    /// `startLock` is needed to tell, whenever there are earlier keys.
    func open(with key: DaemonKey?, startLock: PostgresStartLock?, settings: QueueSettings) async throws
        -> CredentialStore
    {
        let store =
            switch (place, key) {
            case (.disk(let base, let former, let index), let key?):
                try await open(base, former: former, index: index, key: key)
            case (.shared(let database), let key?):
                try await Self.openShared(in: database, key: key, startLock: startLock)
            default:
                try await CredentialStore(storage: TransientStorage(), isShared: false)
            }
        store.routeTokenRequests(by: settings)
        for credential in store.all where credential.isDamaged {
            Log.error("the credential \(credential.name.quoted) is damaged; set it again")
        }
        store.observe { event in
            guard case .cookiesLost(let identity, let cause) = event else { return }
            Log.error("new cookies for \(identity.name.quoted) were not kept: \(cause)")
        }
        return store
    }

    private func open(_ base: any Storage, former: (any Storage)?, index: any Storage, key: DaemonKey) async throws
        -> CredentialStore
    {
        do {
            for storage in used {
                let encrypted = try EncryptedStorage(storage, key: key.key)
                try await encrypted.takeOver(from: key.earlier)
                _ = try await encrypted.entries(withPrefix: "")
            }
            if let former { try await Self.move(from: former, to: base) }
            return try await CredentialStore(
                storage: EncryptedStorage(base, key: key.key), indexStorage: index, isShared: false)
        } catch let error as StorageError where error.kind == .wrongKey {
            throw InputError(
                "wrong key: \(key.file.path) is not the one that the credentials were encrypted with. "
                    + DaemonKey.cure(removing: [folder]))
        }
    }

    /// Opens the database. An unreadable one is renamed and replaced, so that jobs without a credential are still sent.
    private static func database(at path: String, on disk: BlockingExecutor) async throws -> SQLiteStorage {
        do {
            let storage = try await disk.run { try SQLiteStorage(path: path) }
            _ = try await storage.entries(withPrefix: "")
            return storage
        } catch let error as StorageError where error.kind == .damaged {
            let aside = "\(path).damaged-\(SecureRandom.bytes(4).hex)"
            Log.error("\(error); it was moved to \(aside)")
            return try await disk.run {
                for suffix in ["-wal", "-shm", ""] where Files.exists(path + suffix) {
                    try Files.move(path + suffix, to: aside + suffix)
                }
                return try SQLiteStorage(path: path)
            }
        }
    }

    /// Moves every item after a change of backend. Each is synced in its new place before it is removed from the old,
    /// so a crash loses none.
    private static func move(from former: any Storage, to storage: any Storage) async throws {
        for entry in try await former.entries(withPrefix: "") {
            let value: Data?
            do {
                value = try await former.read(entry.key)
            } catch let error as StorageError where error.kind == .damaged {
                value = Data()  // It stays damaged, and so is still reported.
            }
            try await storage.write(value, for: entry.key, durability: .durable)
            try await former.remove(entry.key)
            WatchdogProgress.advance()
        }
    }

    /// Opens the credentials that all daemons on a database share.
    private static func openShared(in database: PostgresDatabase, key: DaemonKey, startLock: PostgresStartLock?)
        async throws -> CredentialStore
    {
        let base = try PostgresStorage(database)
        try await EncryptedStorage(base, key: key.key).takeOver(from: key.earlier) {
            try await BlockingExecutor.files().run { try startLock?.isOnlyDaemon() ?? false }
        }
        for candidate in key.all {
            let storage = try EncryptedStorage(base, key: candidate)
            do {
                // Encrypt a marker, so that a daemon with another key is refused even before any credential exists.
                try await storage.update("key-check", durability: .durable) { $0 ?? Data() }
                let store = try await CredentialStore(storage: storage, isShared: true)
                if candidate != key.key {
                    Log.warning("credentials keep their old encryption until a daemon starts while no other is running")
                }
                return store
            } catch let error as StorageError where error.kind == .wrongKey {
                continue
            }
        }
        throw InputError(
            "wrong key: \(key.file.path) is not the one that the other daemons on \(database) use. Nothing was changed")
    }
}

extension CredentialStore {
    /// Makes each OAuth token request use the transfer settings of the server that it goes to. An upstream's CA file
    /// and client certificate are for that upstream only, and its token endpoint is often somebody else's server.
    func routeTokenRequests(by settings: QueueSettings) {
        routeTokenRequests { endpoint, url, original in
            var transfer = Self.transfer(to: endpoint, for: url, sentWith: original, settings: settings)
            // The token may use any link that the request which needs it may.
            transfer.linkUse = original.linkUse
            return transfer
        }
    }

    private static func transfer(
        to endpoint: RawURL, for url: RawURL, sentWith original: TransferOptions, settings: QueueSettings
    ) -> TransferOptions {
        if let upstream = settings.upstream(above: endpoint) { return upstream.delivery.transfer }
        if endpoint.origin == url.origin { return original }
        let neighbours = settings.upstreams.values.filter { $0.url.origin == endpoint.origin }
        if let upstream = neighbours.min(by: { $0.name < $1.name }) { return upstream.delivery.transfer }

        var transfer = settings.delivery.transfer
        // Where [delivery] names no proxy, the upstream's may be the only way out.
        if transfer.proxy == nil, original.proxy != "" { transfer.proxy = original.proxy }
        return transfer
    }
}

extension DaemonComponents {
    /// Applies the credential changes that other daemons make in PostgreSQL, until the task is cancelled.
    func followSharedCredentials(in database: PostgresDatabase) async {
        let (misses, missed) = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        async let recovery: Void = catchUpWithAll(after: misses)
        do {
            for await key in try database.storageChanges() {
                let item = key.map { String($0.utf8.dropFirst(EncryptedStorage.keyPrefix.utf8.count)) ?? "" }
                do {
                    try await catchUp(with: item)
                } catch {
                    if Task.isCancelled { break }
                    Log.warning("cannot read the credentials that other daemons set, and will try again: \(error)")
                    missed.yield()
                }
            }
        } catch {
            Log.error("\(error); credentials that other daemons set will take a restart")
        }
        missed.finish()
        await recovery
    }

    /// After a change could not be read, tries every second to reload all credentials until that works. PostgreSQL
    /// never repeats a notification, and the storage's own connection can stay down while the listening one is up.
    private func catchUpWithAll(after misses: AsyncStream<Void>) async {
        for await _ in misses {
            repeat {
                guard (try? await SystemTime().sleep(for: .seconds(1))) != nil else { return }
            } while (try? await catchUp(with: nil)) == nil
        }
    }

    private func catchUp(with item: String?) async throws {
        for name in try await credentials.catchUp(with: item) { _ = await cache.remove(identity: name) }
    }
}
