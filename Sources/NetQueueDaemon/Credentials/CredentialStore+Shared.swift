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

extension Services {
    /// Takes in the credentials that other daemons set and remove, until the task is cancelled.
    func followSharedCredentials(in database: PostgresDatabase) async {
        do {
            for await key in try PostgresStorage(database).othersChanges() {
                let item = key.map { String($0.utf8.dropFirst(EncryptedStorage.keyPrefix.utf8.count)) ?? "" }
                var removed = try? await credentials.catchUp(with: item)
                // The storage has a connection of its own, which may come back later than this one.
                for _ in 0..<30 where removed == nil {
                    guard (try? await SystemTime().sleep(for: .seconds(1))) != nil else { return }
                    removed = try? await credentials.catchUp(with: item)
                }
                for name in removed ?? [] { _ = await cache.remove(identity: name) }
            }
        } catch {
            Log.error("\(error); credentials that other daemons set will take a restart")
        }
    }
}
