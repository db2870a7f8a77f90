import JobStoreSuite
import NetQueuePostgres
import NetQueueTesting
import Testing

/// One at a time, since the checks on a store block their thread.
@Suite(.serialized) struct ConformanceTests {
    @Test(arguments: JobStoreCheck.all) func jobStore(_ check: JobStoreCheck) async throws {
        let url = try ThrowawayServer.makeDatabase()
        try await check.run { try PostgresJobStore.open(url) }
    }

    @Test(arguments: StorageConformance.checks) func storage(_ check: StorageConformance.Check) async throws {
        let url = try ThrowawayServer.makeDatabase()
        try await check.run { try PostgresStorage(PostgresDatabase(url: url)) }
    }
}
