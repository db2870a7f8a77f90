import NetQueueCore
import NetQueueCredentials
import NetQueuePostgres
import NetQueueStorage

extension Services {
    /// Takes in the credentials that other daemons set and remove, until the task is cancelled.
    func followSharedCredentials(in database: PostgresDatabase) async {
        let (misses, missed) = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        async let recovery: Void = catchUpWithAll(after: misses)
        do {
            for await key in try PostgresStorage(database).peerChanges() {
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

    /// News does not come twice, and the storage has a connection of its own, which can be away for any length of time
    /// while the one that brings the news is not.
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
