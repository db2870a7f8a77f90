import FoundationEssentials
import Glibc
import NetQueueSystem
import TestSupport
import Testing

@Suite struct SealedFileTests {
    let folder: TemporaryFolder
    let cipher = Cipher()
    let bytes = SecureRandom.bytes(200_000)

    init() throws { folder = try TemporaryFolder() }

    private func open(_ name: String = "body.sealed") throws -> SealedFile {
        SealedFile(try File(folder[name], flags: O_RDWR | O_CREAT), cipher: cipher)
    }

    /// Writes the bytes up to the last of `points`, with a sync at each.
    private func write(syncingAt points: [Int]) throws {
        let file = try open()
        for (start, end) in zip([0] + points, points) {
            try file.write(bytes[start..<end])
            try file.sync()
        }
    }

    private func stored() throws -> Data { try #require(try Files.read(folder["body.sealed"])) }

    @Test(arguments: [[200_000], [1, 2, 32_714, 32_714, 100_000, 100_001, 200_000], [32_712, 65_424, 200_000]])
    func anyRangeReadsBack(syncs: [Int]) throws {
        try write(syncingAt: syncs)
        let file = try open()
        #expect(try file.size() == bytes.count)
        for offset in [199_999, 0, 1, 32_711, 32_712, 100_000, 65_424, 2, 200_000, 300_000] {
            for count in [1, 40_000] {
                #expect(try file.read(at: offset, count: count) == bytes.dropFirst(offset).prefix(count))
            }
        }
    }

    @Test func bytesThatAreNotSyncedYetCanBeRead() throws {
        let file = try open()
        try file.write(bytes)
        #expect(try file.read(at: 10, count: 300_000) == bytes.dropFirst(10))
    }

    @Test func resumingKeepsWhatWasSyncedAndNeverRepeatsItsCiphertext() throws {
        try write(syncingAt: [50_000, 120_000])
        let first = try stored()
        // A crash may leave anything after the last sync.
        try Files.replace(folder["body.sealed"], with: first.prefix(65_536) + SecureRandom.bytes(70_000), synced: false)

        let file = try open()
        try file.resume(at: 50_000)
        try file.write(bytes.dropFirst(50_000))
        try file.sync()
        #expect(try open().read(at: 0, count: 300_000) == bytes)
        #expect(try stored().prefix(65_536) == first.prefix(65_536))
        let nonce = 65_536 + 16..<65_536 + 40
        #expect(try stored()[nonce] != first[nonce])
    }

    @Test(arguments: [0, 1, 40_000, 200_000]) func itResumesWhereItWasSyncedWhilePlain(size: Int) throws {
        try Files.replace(folder["body"], with: bytes, synced: false)
        try SealedFile.convertFiles(in: folder.path, sealing: true, with: cipher, except: "")
        let file = try open()
        try file.resume(at: size)
        try file.write(Data([7]))
        try file.sync()
        #expect(try open().size() == size + 1)
        try SealedFile.convertFiles(in: folder.path, sealing: false, with: cipher, except: "")
        #expect(try Files.names(in: folder.path) == ["body"])
        #expect(try Files.read(folder["body"]) == bytes.prefix(size) + [7])
    }

    @Test(arguments: [32_768, 32_776, 32_790, 50_000]) func aChangedByteIsDamage(offset: Int) throws {
        try write(syncingAt: [200_000])
        var damaged = try stored()
        damaged[offset] ^= 1
        try Files.replace(folder["body.sealed"], with: damaged, synced: false)
        #expect(throws: RecordError.damaged) { try open().read(at: 0, count: 200_000) }
        #expect(try open().read(at: 70_000, count: 10) == bytes[70_000..<70_010])
    }

    @Test func aChunkInAnothersPlaceIsDamage() throws {
        try write(syncingAt: [200_000])
        var moved = try stored()
        moved.replaceSubrange(32_768..<65_536, with: moved.prefix(32_768))
        try Files.replace(folder["body.sealed"], with: moved, synced: false)
        #expect(throws: RecordError.damaged) { try open().read(at: 0, count: 200_000) }
    }
}
