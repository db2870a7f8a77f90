import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueuePostgres
import NetQueueStorage
import NetQueueSystem

extension CredentialStore {
    /// Opens the credentials that all daemons on a database share.
    static func openShared(in database: PostgresDatabase, keyFile: String?, paths: DaemonPaths) async throws
        -> CredentialStore
    {
        guard let path = keyFile ?? paths.keyCredential else {
            throw InputError(
                "the postgres backend needs key_file in [storage], with the same key for every daemon; "
                    + "make one with: openssl rand -hex \(Seal.keySize) > netqueue.key")
        }
        let key = try await BlockingExecutor.files().run {
            try CredentialKey(keyFile: path, paths: paths).load(isInUse: false)
        }
        let storage = try EncryptedStorage(PostgresStorage(database), key: key)
        do {
            // Something is sealed from the first start, so that a daemon with another key is refused before it matters.
            try await storage.update("key-check", durability: .durable) { $0 ?? Data() }
            return try await CredentialStore(storage: storage, isShared: true)
        } catch let error as StorageError where error.kind == .wrongKey {
            throw InputError(
                "the key \(path) is not the one that the other daemons on \(database) use. Nothing was changed")
        }
    }
}
