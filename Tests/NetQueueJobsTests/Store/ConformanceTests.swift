import JobStoreSuite
import NetQueueJobs
import TestSupport
import Testing

@Suite struct ConformanceTests {
    @Test(arguments: JobStoreCheck.all) func sqlite(_ check: JobStoreCheck) async throws {
        let folder = try TemporaryFolder()
        try await check.run { try SQLiteJobStore(folder: folder.path) }
    }

    @Test(arguments: JobStoreCheck.all) func memory(_ check: JobStoreCheck) async throws {
        try await check.run { try SQLiteJobStore.inMemory() }
    }
}
