import FoundationEssentials
import JobStoreSuite
import NetQueueJobs
import NetQueueSystem
import TestSupport
import Testing

@Suite struct ConformanceTests {
    @Test(arguments: JobStoreCheck.all) func sqlite(_ check: JobStoreCheck) async throws {
        let folder = try TemporaryFolder()
        try await check.run { try SQLiteJobStore(folder: folder.path) }
    }

    @Suite struct FileJobStoreTests {
        @Test(arguments: JobStoreCheck.all) func file(_ check: JobStoreCheck) async throws {
            let folder = try TemporaryFolder()
            try await check.run { try FileJobStore(folder: folder.path) }
        }

        @Test(arguments: JobStoreCheck.all) func memory(_ check: JobStoreCheck) async throws {
            try await check.run { try SQLiteJobStore.inMemory() }
        }
    }

    @Test func aNewerFormatIsRefusedUnchanged() throws {
        let folder = try TemporaryFolder()
        try Files.replace(folder["format"], with: RecordWriter(version: 3).checkedData)
        #expect(throws: NewerFormatError.self) { try FileJobStore(folder: folder.path) }
        #expect(try Files.names(in: folder.path) == ["format"])
    }
}
