import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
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
        let disk = try BlockingExecutor(name: "credentials")
        let usesFiles = configuration.storage.backend == .file
        let (base, former) = try await backends(in: folder, usesFiles: usesFiles, on: disk)
        let roster = try await disk.run { try FileStorage(path: folder + "/names") }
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
            return try await CredentialStore(storage: EncryptedStorage(base, key: key), roster: roster, isShared: false)
        } catch let error as StorageError where error.kind == .wrongKey {
            throw InputError("the key \(source.path) is not the one that the credentials were encrypted with. \(cure)")
        } catch let error as InputError where !used.isEmpty {
            throw InputError("\(error). \(cure)")
        }
    }

    /// The storage to use, and the other backend's if it was ever used.
    private static func backends(in folder: String, usesFiles: Bool, on disk: BlockingExecutor) async throws -> (
        any Storage, (any Storage)?
    ) {
        let (filesPath, databasePath) = (folder + "/files", folder + "/credentials.db")
        let hasFormer = try await disk.run { Files.exists(usesFiles ? databasePath : filesPath) }
        let files = { try await disk.run { try FileStorage(path: filesPath) } }
        return usesFiles
            ? try await (files(), hasFormer ? database(at: databasePath, on: disk) : nil)
            : try await (database(at: databasePath, on: disk), hasFormer ? files() : nil)
    }

    /// A database that cannot be read at all is set aside, so that jobs without a credential still go.
    private static func database(at path: String, on disk: BlockingExecutor) async throws -> SQLiteStorage {
        do {
            let storage = try await disk.run { try SQLiteStorage(path: path) }
            _ = try await storage.entries(withPrefix: "")
            return storage
        } catch let error as StorageError where error.kind == .damaged {
            let aside = "\(path).damaged-\(Entropy.bytes(4).hex)"
            Log.error("\(error); it was moved to \(aside)")
            return try await disk.run {
                for suffix in ["-wal", "-shm", ""] where Files.exists(path + suffix) {
                    try Files.move(path + suffix, to: aside + suffix)
                }
                return try SQLiteStorage(path: path)
            }
        }
    }

    /// Each item is durable in its new place before it leaves the old, so a crash only repeats a step.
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
            LongWork.advance()
        }
    }
}
