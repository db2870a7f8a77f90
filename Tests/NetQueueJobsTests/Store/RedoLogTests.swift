import FoundationEssentials
import Glibc
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueueJobs

@Suite struct RedoLogTests {
    let folder: TemporaryFolder
    let disk = FaultyDisk()
    let log: RedoLog

    init() throws {
        folder = try TemporaryFolder()
        log = try RedoLog(in: folder.path, capacity: 64 << 10, openFile: disk.open)
        try log.erase()
    }

    private func entry(_ number: UInt8, size: Int = 100) -> Data { Data(repeating: number, count: size) }
    private func file() throws -> Data { try #require(try Files.read(log.path)) }
    private func reopened() throws -> RedoLog { try RedoLog(in: folder.path, capacity: 64 << 10, openFile: disk.open) }

    @Test func entriesOfAnySizeReadBackAndTheNextRunAppendsToThem() throws {
        let entries = [0, 1, 484, 485, 8 * 484, 8 * 484 + 1, 1_500_000].map { SecureRandom.bytes($0) }
        for entry in entries { try log.append(entry) }
        #expect(log.isFull)
        let next = try reopened()
        try next.append(entry(1))
        #expect(try reopened().entries().entries == entries + [entry(1)])
        try next.restart()
        #expect(try reopened().isEmpty && file().count == 64 << 10)
    }

    @Test func anAppendWritesOneBlockAndSyncsOnce() throws {
        try log.append(entry(1))
        let before = (bytes: disk.bytesWritten, syncs: disk.syncs, size: try file().count)
        try log.append(entry(2, size: 2000))
        #expect(disk.bytesWritten == before.bytes + 4096 && disk.syncs == before.syncs + 1)
        #expect(try file().count == before.size)
    }

    /// The last entry has 9 sectors in two blocks, and is written over the entries of an earlier lap.
    @Test func anySubsetOfTheLastEntrysSectorsIsANormalEnd() throws {
        for number: UInt8 in 1...5 { try log.append(entry(number, size: 3000)) }
        try log.restart()
        try log.append(entry(6))
        let old = try file().prefix(6 * 4096)
        let last = entry(7, size: 9 * 484)
        try log.append(last)
        let new = try file()
        for subset in 0..<1 << 9 {
            var torn = old
            for sector in 0..<9 where subset >> sector & 1 == 1 {
                let range = 2 * 4096 + sector * 512..<2 * 4096 + (sector + 1) * 512
                torn.replaceSubrange(range, with: new[range])
            }
            let contents = LogContents(parsing: torn)
            #expect(contents.entries == (subset == 511 ? [entry(6), last] : [entry(6)]) && contents.damage == nil)
        }
    }

    @Test func theRemainsOfTwoTornWritesAreNoEntry() throws {
        let empty = try file()
        try log.append(entry(1, size: 900))
        let first = try file()
        try Files.replace(log.path, with: empty, synced: false)
        try reopened().append(entry(2, size: 900))
        var mixed = try file()
        mixed.replaceSubrange(4096..<4608, with: first[4096..<4608])
        #expect(LogContents(parsing: mixed).entries == [])
    }

    @Test func aBodyCannotImitateAnEntry() throws {
        let other = try TemporaryFolder()
        let model = try RedoLog(in: other.path, capacity: 0, openFile: disk.open)
        try model.erase()
        for _ in 0..<3 { try model.restart() }
        for _ in 0..<4 { try model.append(entry(9)) }
        let body = try #require(try Files.read(model.path)).dropFirst(4096 + 24)
        try log.append(Data(body))
        try log.restart()
        try log.append(entry(1))
        #expect(try reopened().entries().entries == [entry(1)] && reopened().damage == nil)
    }

    @Test func everyFlippedByteOfAnEntryIsCorrectedAndReported() throws {
        let entries = [entry(1), entry(2)]
        for entry in entries { try log.append(entry) }
        let sound = try file().prefix(2 * 4096 + 512)
        for offset in 2 * 4096..<sound.count {
            var damaged = sound
            damaged[offset] ^= UInt8(offset % 255 + 1)
            let contents = LogContents(parsing: damaged)
            #expect(contents.entries == entries && contents.damage == .corrected, "at \(offset)")
        }
    }

    @Test(arguments: [0, 1, 2]) func aLostBlockCostsOnlyItsEntry(block: Int) throws {
        let entries = (1...3).map { entry($0) }
        for entry in entries { try log.append(entry) }
        var damaged = try file()
        damaged.resetBytes(in: block * 4096..<(block + 1) * 4096)
        let contents = LogContents(parsing: damaged)
        #expect(contents.entries == entries.filter { $0[0] != block })
        #expect(contents.damage == (block == 0 ? nil : .lostEntries))
    }

    @Test func aBadEntryBeforeATornOneIsDamage() throws {
        try log.append(entry(1))
        try log.append(entry(2, size: 900))
        var damaged = try file()
        damaged.resetBytes(in: 4096..<2 * 4096 + 512)
        #expect(LogContents(parsing: damaged).damage == .lostEntries)
    }

    @Test(arguments: 1...3) func anEntryWhoseSyncFailedNeverComesBack(failures: Int) throws {
        try log.append(entry(1))
        disk.failingSyncs = failures
        #expect(throws: SystemError.self) { try log.append(entry(2, size: 9000)) }
        #expect(try reopened().entries().entries == [entry(1)])
        try log.append(entry(3))
        #expect(try reopened().entries().entries == [entry(1), entry(3)] && reopened().damage == nil)
    }

    @Test func anEntryIsWithdrawnEvenIfNothingMoreCanBeWritten() throws {
        try log.append(entry(1))
        var calls = 0
        disk.nextFault = {
            calls += 1
            return calls > 1 ? .failing(EIO) : nil
        }
        #expect(throws: SystemError.self) { try log.append(entry(2)) }
        #expect(try reopened().entries().entries == [entry(1)])
    }

    @Test func aLapThatCouldNotBeBegunIsBegunByTheNextAppend() throws {
        for number: UInt8 in 1...3 { try log.append(entry(number)) }
        disk.nextFault = { .failing(EIO) }
        #expect(throws: SystemError.self) { try log.restart() }
        disk.nextFault = { nil }
        try log.append(entry(4))
        #expect(try reopened().entries().entries == [entry(4)])
    }

    @Test func aFullDiskRefusesOnlyWhatDoesNotFit() throws {
        disk.sizeLimit = 3 * 4096
        try log.append(entry(1))
        #expect { try log.append(entry(2), headroom: 4096) } throws: { $0.meansDiskFull }
        try log.append(entry(3))
        #expect { try log.append(entry(4)) } throws: { $0.meansDiskFull }
        #expect(try reopened().entries().entries == [entry(1), entry(3)])
    }

    @Test func erasingLeavesNothingOfAnyLap() throws {
        for _ in 0..<40 { try log.append(entry(7)) }
        try log.erase()
        #expect(try file().count == 64 << 10 && file().dropFirst(512).allSatisfy { $0 == 0 })
    }
}
