import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueStorage
import NetQueueSystem

extension CredentialStore {
    /// Opens the daemon's credentials. Only the process that owns the state folder may call this.
    static func open(_ configuration: Configuration, paths: DaemonPaths) async throws -> CredentialStore {
        let store = try await CredentialStore(storage: storage(for: configuration, paths: paths), isShared: false)
        for credential in store.all where credential.isDamaged {
            Log.error("the credential \(credential.name.quoted) is damaged; set it again")
        }
        store.observe { event in
            guard case .cookiesLost(let identity, let cause) = event else { return }
            Log.error("new cookies for \(identity.name.quoted) were not kept: \(cause)")
        }
        return store
    }

    private static func storage(for configuration: Configuration, paths: DaemonPaths) async throws -> any Storage {
        let backend = configuration.storage.backend
        if backend == .transient { return TransientStorage() }

        let folder = paths.stateFolder + "/credentials"
        let disk = try BlockingExecutor(name: "credentials")
        let (base, former) = try await disk.run { try backends(in: folder, usesFiles: backend == .file) }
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
            return try EncryptedStorage(base, key: key)
        } catch let error as StorageError where error.kind == .wrongKey {
            throw InputError("the key \(source.path) is not the one that the credentials were encrypted with. \(cure)")
        } catch let error as InputError where !used.isEmpty {
            throw InputError("\(error). \(cure)")
        }
    }

    /// The storage to use, and the other backend's if it was ever used.
    private static func backends(in folder: String, usesFiles: Bool) throws -> (any Storage, (any Storage)?) {
        let (files, database) = (folder + "/files", folder + "/credentials.db")
        return usesFiles
            ? try (FileStorage(path: files), Files.exists(database) ? SQLiteStorage(path: database) : nil)
            : try (SQLiteStorage(path: database), Files.exists(files) ? FileStorage(path: files) : nil)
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
        }
    }
}
