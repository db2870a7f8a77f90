import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueuePostgres
import NetQueueStorage
import NetQueueSystem

/// The daemon's key, and those that it has replaced. It encrypts the credentials, and wraps the data keys of an
/// encrypted queue and cache.
final class DaemonKey: Sendable {
    let file: KeyFile
    let key: Data
    /// The keys before the last rotations, newest first.
    let earlier: [Data]
    private let rotations: RotationStorage

    /// Reads the key, and checks it against the queues in the state folder before anything is changed. If it is the new
    /// key of a rotation, that is then completed. Returns nil if nothing that the daemon stores needs a key.
    static func open(
        _ storage: Configuration.StorageSettings, paths: DaemonPaths, database: PostgresDatabase?
    ) async throws -> DaemonKey? {
        let disk = try BlockingExecutor.files()
        let file = KeyFile(configured: storage.keyFile, paths: paths)
        if database != nil, file.isDefault {
            throw InputError(
                "the postgres backend needs key_file in [storage], with the same key for every daemon; "
                    + "make one with: openssl rand -hex \(Cipher.keySize) > netqueue.key")
        }
        let queues = try await disk.run { StateFolder.queueFolders(in: paths.stateFolder) }
        let encrypted = try await disk.run { queues.filter { KeyringFile(inQueueFolder: $0).exists } }
        // The transient backend needs a key only for what another backend left on disk.
        if storage.backend == .transient, (storage.encrypt ? queues : encrypted).isEmpty { return nil }

        let credentials = StoredCredentials.folder(in: paths.stateFolder)
        let rotations = database.map(RotationStorage.shared) ?? .folder(credentials + "/rotation")
        let rotation = try await rotations.read()
        // Opening the credentials writes to their database, so they are looked at only if the key is missing.
        var isInUse = !encrypted.isEmpty
        if !isInUse, database == nil, try await disk.run({ !Files.exists(file.path) }) {
            isInUse = try await StoredCredentials(
                backend: storage.backend, stateFolder: paths.stateFolder, database: nil
            ).isInUse
        }
        let cure = cure(removing: encrypted + (database == nil ? [credentials] : []))
        let key: Data
        do {
            key = try await disk.run { [isInUse] in try file.load(isInUse: isInUse) }
        } catch let error as InputError where isInUse {
            throw InputError("\(error). \(cure)")
        }
        guard let earlier = rotation.keys(before: key) else {
            throw InputError("wrong key: \(file.path) is not the one that `netqueue key rotate` changed to. \(cure)")
        }
        for queue in encrypted {
            let encryption = StoreEncryption(isOn: storage.encrypt, keys: [key] + earlier)
            do {
                _ = try await disk.run { try encryption.check(KeyringFile(inQueueFolder: queue)) }
            } catch EncryptionError.wrongKey(let store) {
                throw InputError("wrong key: \(file.path) is not the one that \(store) was encrypted with. \(cure)")
            }
        }
        if rotation.isNext(key) {
            try await rotations.change { $0.complete(with: key) }
            Log.info("the key \(file.path) has replaced the old one, which no longer opens the store")
        }
        return DaemonKey(file: file, key: key, earlier: earlier, rotations: rotations)
    }

    private init(file: KeyFile, key: Data, earlier: [Data], rotations: RotationStorage) {
        self.file = file
        self.key = key
        self.earlier = earlier
        self.rotations = rotations
    }

    /// What to do about a key that is wrong or missing, given the folders that cannot be read without it.
    static func cure(removing folders: [String]) -> String {
        let lastResort =
            ". If it is lost for good, remove \(folders.joined(separator: " and ")), and lose what is there"
        return "Nothing was changed. Restore the key" + (folders.isEmpty ? "" : lastResort)
    }

    var all: [Data] { [key] + earlier }

    func rotation() async throws -> KeyRotation { try await rotations.read() }

    /// Lets `new` open the store as well, until a daemon starts with it. It returns once that is on disk.
    func rotate(to new: Data) async throws {
        guard new != key else { throw QueueError.conflict("that is the key that the daemon already runs with") }
        try await rotations.change { [self] rotation in
            guard rotation.keys(before: key) != nil else {
                throw QueueError.conflict("another daemon has started with a newer key; restart this one with it first")
            }
            rotation.begin(from: all, to: new)
        }
        Log.info("a new key was added; the old one stops working when the daemon starts with the new")
    }
}

/// Where the ``KeyRotation`` is kept: with the credentials. It is opened for each use, since that is rare.
private enum RotationStorage: Sendable {
    case folder(String)
    case shared(PostgresDatabase)

    func read() async throws -> KeyRotation {
        if case .folder(let path) = self, try await BlockingExecutor.files().run({ !Files.exists(path) }) {
            return try KeyRotation(record: nil)
        }
        return try KeyRotation(record: try await Self.record(in: open()) ?? nil)
    }

    func change(_ edit: @escaping @Sendable (inout KeyRotation) throws -> Void) async throws {
        let storage = try await open()
        if try await Self.record(in: storage) == .none { try await storage.remove(KeyRotation.storageKey) }
        try await storage.modify(KeyRotation.storageKey) { record in
            var rotation = try KeyRotation(record: record)
            try edit(&rotation)
            record = rotation.record
        }
    }

    private func open() async throws -> any Storage {
        switch self {
        case .folder(let path): try await BlockingExecutor.files().run { try FileStorage(path: path) }
        case .shared(let database): try PostgresStorage(database)
        }
    }

    /// The outer nil means that it is damaged.
    private static func record(in storage: any Storage) async throws -> Data?? {
        do {
            return .some(try await storage.read(KeyRotation.storageKey))
        } catch let error as StorageError where error.kind == .damaged {
            return .none
        }
    }
}
