import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueJobs
import NetQueuePostgres
import NetQueueStorage
import NetQueueSystem

extension CredentialStore {
    /// Opens the daemon's credentials. Only the process that owns the state folder may call this.
    static func open(_ configuration: Configuration, paths: DaemonPaths, database: PostgresDatabase?) async throws
        -> CredentialStore
    {
        let store =
            if let database {
                try await openShared(in: database, keyFile: configuration.storage.keyFile, paths: paths)
            } else if configuration.storage.backend == .transient {
                try await CredentialStore(storage: TransientStorage(), isShared: false)
            } else {
                try await openOnDisk(configuration, paths: paths)
            }
        store.routeTokenRequests(by: configuration.queue)
        for credential in store.all where credential.isDamaged {
            Log.error("the credential \(credential.name.quoted) is damaged; set it again")
        }
        store.observe { event in
            guard case .cookiesLost(let identity, let cause) = event else { return }
            Log.error("new cookies for \(identity.name.quoted) were not kept: \(cause)")
        }
        return store
    }

    private static func openOnDisk(_ configuration: Configuration, paths: DaemonPaths) async throws -> CredentialStore {
        let folder = paths.stateFolder + "/credentials"
        let disk = try BlockingExecutor(name: "netqueue-creds")
        let filesPath = folder + "/files"
        let databasePath = folder + "/credentials.db"
        func storage(inFiles: Bool) async throws -> any Storage {
            if inFiles { return try await disk.run { try FileStorage(path: filesPath) } }
            return try await database(at: databasePath, on: disk)
        }
        // If the other backend's storage exists, it may have credentials to move.
        let usesFiles = configuration.storage.backend == .file
        let hasFormer = try await disk.run { Files.exists(usesFiles ? databasePath : filesPath) }
        let base = try await storage(inFiles: usesFiles)
        let former = hasFormer ? try await storage(inFiles: !usesFiles) : nil
        let indexStorage = try await disk.run { try FileStorage(path: folder + "/names") }
        var used: [any Storage] = []
        for storage in [base, former] {
            if let storage, try await !storage.entries(withPrefix: "").isEmpty { used.append(storage) }
        }

        let source = CredentialKey(keyFile: configuration.storage.keyFile, paths: paths)
        let cure = "Nothing was changed. Restore the key, or remove \(folder) and set each credential again"
        do {
            let key = try await disk.run { [isInUse = !used.isEmpty] in try source.load(isInUse: isInUse) }
            for storage in used { _ = try await EncryptedStorage(storage, key: key).entries(withPrefix: "") }
            if let former { try await move(from: former, to: base) }
            return try await CredentialStore(
                storage: EncryptedStorage(base, key: key), indexStorage: indexStorage, isShared: false)
        } catch let error as StorageError where error.kind == .wrongKey {
            throw InputError("the key \(source.path) is not the one that the credentials were encrypted with. \(cure)")
        } catch let error as InputError where !used.isEmpty {
            throw InputError("\(error). \(cure)")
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
    private static func openShared(in database: PostgresDatabase, keyFile: String?, paths: DaemonPaths) async throws
        -> CredentialStore
    {
        let source = CredentialKey(keyFile: keyFile, paths: paths)
        guard !source.isDefault else {
            throw InputError(
                "the postgres backend needs key_file in [storage], with the same key for every daemon; "
                    + "make one with: openssl rand -hex \(Cipher.keySize) > netqueue.key")
        }
        let key = try await BlockingExecutor.files().run { try source.load(isInUse: false) }
        let storage = try EncryptedStorage(PostgresStorage(database), key: key)
        do {
            // Encrypt a marker, so that a daemon with another key is refused even before any credential exists.
            try await storage.update("key-check", durability: .durable) { $0 ?? Data() }
            return try await CredentialStore(storage: storage, isShared: true)
        } catch let error as StorageError where error.kind == .wrongKey {
            throw InputError(
                "the key \(source.path) is not the one that the other daemons on \(database) use. Nothing was changed")
        }
    }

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

/// The file with the key that encrypts the daemon's credentials and cookies.
struct CredentialKey: Sendable {
    let path: String
    /// Whether no key was configured, so that the daemon generates one in the state folder.
    let isDefault: Bool

    init(keyFile: String?, paths: DaemonPaths) {
        let given = keyFile ?? paths.keyCredential
        path = given ?? paths.stateFolder + "/netqueue.key"
        isDefault = given == nil
    }

    /// Reads the key. A missing default key is generated, unless stored credentials need the old one (`isInUse`).
    func load(isInUse: Bool) throws -> Data {
        do {
            return try parse(File(path).read(at: 0, count: 1024))
        } catch let error as SystemError where error.isMissingFile {
            if isInUse { throw InputError("the key \(path) is missing, and stored credentials need it") }
            guard isDefault else {
                throw InputError("the key \(path) is missing; make one with: openssl rand -hex 32 > \(path.shellWord)")
            }
            let key = EncryptedStorage.makeKey()
            try Files.replace(path, with: Data((key.hex + "\n").utf8))
            return key
        }
    }

    private func parse(_ file: Data) throws(InputError) -> Data {
        if file.count == Cipher.keySize { return file }
        let text = ((try? TextDecoder.text(of: file)) ?? "").trimmed
        let digits = text.utf8.compactMap(\.hexValue)
        if text.utf8.count == Cipher.keySize * 2, digits.count == Cipher.keySize * 2 {
            return Data(stride(from: 0, to: digits.count, by: 2).map { digits[$0] << 4 | digits[$0 + 1] })
        }
        if let key = Data(base64Encoded: text), key.count == Cipher.keySize { return key }
        throw InputError(
            "the key \(path) must hold \(Cipher.keySize) random bytes, raw or as hexadecimal or base64, "
                + "as from `openssl rand -hex \(Cipher.keySize)`")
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
