import FoundationEssentials
import JobStoreSuite
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueueJobs

@Suite struct EncryptionTests {
    let folder: TemporaryFolder
    let encryption = StoreEncryption(isOn: true, keys: [SecureRandom.bytes(32)])
    let codec = StoreCodec(key: DataKey(), seals: true, isConverting: false)

    init() throws { folder = try TemporaryFolder() }

    @Test(arguments: JobStoreCheck.all) func sqliteConforms(_ check: JobStoreCheck) async throws {
        try await check.run { try SQLiteJobStore(folder: folder.path, encryption: encryption) }
    }

    @Test(arguments: JobStoreCheck.all) func fileConforms(_ check: JobStoreCheck) async throws {
        try await check.run { try FileJobStore(folder: folder.path, encryption: encryption) }
    }

    @Test func aRecordTellsDamageFromAnotherKeyAndIsNewerToAnEarlierRelease() throws {
        let job = try SQLiteJobStore.inMemory().add()
        let record = codec.record(of: job)
        #expect(try codec.job(from: record) == job)
        for offset in record.indices {
            var damaged = record
            damaged[offset] ^= 0x10
            #expect(try codec.jobUnlessDamaged(damaged) == nil)
        }
        for other in [StoreCodec(key: DataKey(), seals: true, isConverting: false), .plain] {
            #expect(throws: EncryptionError.foreignRecord) { try other.jobUnlessDamaged(record) }
        }
        #expect(throws: RecordError.newerFormat(StoreCodec.sealedFormat)) { try QueuedJob(record: record) }
    }

    @Test func aPayloadOpensOnlyAsItsOwnJobsPart() throws {
        let payload = Payload(headers: ["X-A": "1"], inlineBody: Data("sale".utf8))
        let sealed = codec.seal(payload, .request, of: 7)
        #expect(codec.open(sealed, .request, of: 7) == payload)
        for moved in [codec.open(sealed, .request, of: 8), codec.open(sealed, .response, of: 7)] {
            #expect(moved?.inlineBody == Data())
            #expect(throws: RecordError.damaged) { try moved?.headers() }
        }
    }

    @Test func aUUIDIsStoredCompactlyAndTextThatLooksLikeOneAsItIs() {
        let uuid = "0198c1a2-3b4c-4d5e-8f60-123456789abc"
        let keys = [uuid, uuid.uppercased(), "0198c1a23-b4c-4d5e-8f60-123456789abc", "g" + uuid.dropFirst(), ""]
        let columns = keys.map(codec.column(key:))
        #expect(columns.map(codec.open(name:)) == keys)
        #expect(columns.map(\.utf8.count) == [45, 73, 73, 73, 25])
        #expect(StoreCodec(key: DataKey(), seals: true, isConverting: false).open(name: columns[0]) == nil)
    }

    @Test func generatedKeysKeepTheirOrderAndOtherKeysShowNothing() throws {
        let keys = (0..<20).map { NewJob.makeKey(at: Date(milliseconds: 1_800_000_000_000 + $0)) }
        let columns = keys.map(codec.column(key:))
        #expect(columns == columns.sorted())
        #expect(columns.map(codec.open(name:)) == keys)
        for key in ["customer-1234-7890-abcd-ef0123456789", "0198c1a2-3b4c-4d5e-8f60-123456789abc", "é"] {
            #expect(codec.column(key: key).hasPrefix("\u{1}"))
            #expect(codec.open(name: codec.column(key: key)) == key)
        }
    }

    @Test func aPrefixOfWholeWordsReadsOnlyItsRange() {
        var rows: [String: Data] = [:]
        for name in ["pause a group 1", "pause a group 2", "pause ab ", "throttle a ", "other"] {
            codec.setMetadata(Data(name.utf8), for: name) { rows[$1] = $0 }
        }
        for (prefix, found, read) in [("pause a ", 2, 2), ("pause ", 3, 3), ("pause a group 1", 1, 2), ("ot", 1, 5)] {
            let values = codec.metadata(withPrefix: prefix) { start in
                let range = rows.filter { $0.key.utf8.starts(with: start.utf8) }
                #expect(range.count == read)
                return range
            }
            #expect(values.count == found && values.allSatisfy { $0.value == Data($0.key.utf8) })
        }
    }
}
