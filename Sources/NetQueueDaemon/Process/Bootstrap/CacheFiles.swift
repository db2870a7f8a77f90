import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueStorage
import NetQueueSystem

/// The cache's storage in the state folder, in its plain or its encrypted form.
///
/// The two forms have different files. Turning encryption on or off copies the items across and removes the old files,
/// so a device that is offline keeps its pages, and no free page keeps a plain one. Item names need no encryption: they
/// are hashes, keyed by a salt that is itself a value.
struct CacheFiles: Sendable {
    let stateFolder: String
    /// Whether the cache is a file for each item, and not a database.
    let usesFiles: Bool

    private var keyring: KeyringFile { Self.keyring(in: stateFolder) }

    static func keyring(in stateFolder: String) -> KeyringFile {
        KeyringFile(path: stateFolder + "/cache.keyring", storeName: "the cache")
    }

    func open(_ encryption: StoreEncryption, on disk: BlockingExecutor) async throws -> any Storage {
        let codec = try await disk.run { try begin(encryption) }
        let storage = try await disk.run { try self.storage(key: codec.sealingKey) }
        guard codec.isConverting else { return storage }
        do {
            let formerKey = codec.seals ? nil : codec.key
            if let former = try await disk.run({ try existingStorage(key: formerKey) }) {
                try await Self.copy(former, to: storage)
                try await disk.run { try Files.syncFileSystem(at: stateFolder) }
            }
        } catch {
            Log.warning("some cached responses were dropped while encryption was turned on or off: \(error)")
        }
        try await disk.run {
            try remove(sealed: !codec.seals)
            _ = try encryption.finish(codec, at: keyring)
        }
        return storage
    }

    /// Removes one form of the cache, whichever backend made it. This blocks.
    func remove(sealed: Bool) throws {
        let paths = ["", ".db", ".db-wal", ".db-shm", ".db-lock"].map { stem(sealed: sealed) + $0 }.filter(Files.exists)
        for path in paths { try FileManager.default.removeItem(atPath: path) }
        if !paths.isEmpty { try Files.syncFolder(stateFolder) }
    }

    /// Everything in the cache can be fetched again, so one whose data key is lost is dropped.
    private func begin(_ encryption: StoreEncryption) throws -> StoreCodec {
        do {
            if keyring.exists { return try encryption.begin(at: keyring) }
        } catch is EncryptionError {
            Log.warning("the cache cannot be decrypted, and starts empty")
            try keyring.write(nil)
        }
        try remove(sealed: true)
        return try encryption.begin(at: keyring)
    }

    private func stem(sealed: Bool) -> String { stateFolder + (sealed ? "/cache-sealed" : "/cache") }
    private func path(sealed: Bool) -> String { stem(sealed: sealed) + (usesFiles ? "" : ".db") }

    private func storage(key: DataKey?) throws -> any Storage {
        let path = path(sealed: key != nil)
        let base: any Storage = usesFiles ? try FileStorage(path: path) : try CacheDatabase(path: path)
        return try key.map { try EncryptedStorage(base, key: $0.bytes) } ?? base
    }

    private func existingStorage(key: DataKey?) throws -> (any Storage)? {
        Files.exists(path(sealed: key != nil)) ? try storage(key: key) : nil
    }

    private static func copy(_ former: any Storage, to storage: any Storage) async throws {
        for entry in try await former.entries(withPrefix: "") {
            do {
                try await storage.write(former.read(entry.key), for: entry.key, durability: .expendable)
            } catch let error as StorageError where error.kind == .damaged {
                // The cache fetches what it finds missing.
            }
            WatchdogProgress.advance()
        }
    }
}
