import JobStoreSuite
import NetQueueJobs
import NetQueuePostgres
import NetQueueSystem
import NetQueueTesting
import Testing

/// One at a time, since the checks on a store block their thread.
@Suite(.serialized) struct ConformanceTests {
    @Test(arguments: JobStoreCheck.all) func jobStore(_ check: JobStoreCheck) async throws {
        let url = try ThrowawayServer.makeDatabase()
        try await check.run { try PostgresJobStore.open(url) }
    }

    /// The other checks do not depend on how a job is stored.
    @Test(arguments: JobStoreCheck.storingAndFinding) func encryptedJobStore(_ check: JobStoreCheck) async throws {
        let url = try ThrowawayServer.makeDatabase()
        let encryption = StoreEncryption(isOn: true, keys: [SecureRandom.bytes(32)])
        try await check.run {
            try PostgresJobStore(PostgresDatabase(url: url), lease: .seconds(60), encryption: encryption)
        }
    }

    @Test(arguments: StorageConformance.checks) func storage(_ check: StorageConformance.Check) async throws {
        let url = try ThrowawayServer.makeDatabase()
        try await check.run { try PostgresStorage(PostgresDatabase(url: url)) }
    }
}
