import FoundationEssentials
import Glibc
import NetQueueCore

/// How the entries of a ``RedoLog`` lie in its file.
///
/// An entry starts on a block of its own, so that writing it never touches an earlier one. It is cut into sectors,
/// which a disk writes whole or not at all, and the rest of its last block is zeros. Numbers are little-endian.
///
///     magic (4) | lap (8) | first block (4) | length (4) | tag (4) | 484 bytes of the entry | CRC-32 (4)
///
/// Every sector starts with this label, so no request body is ever in a place where it could imitate one. The CRC is
/// seeded with the sector's position. Block 0 holds an empty entry, which begins the lap.
package enum LogFormat {
    package static let blockSize = 4096
    package static let sectorSize = 512
    fileprivate static let sectorsPerBlock = blockSize / sectorSize
    fileprivate static let labelSize = 24
    fileprivate static let bytesPerSector = sectorSize - labelSize - CRC32.size
    /// "NQL2", whose digit is the format of the stores that have this log.
    fileprivate static let magic: UInt32 = 0x324C_514E

    /// What all sectors of one entry have in common.
    package struct Label: Equatable {
        /// Counts the times that the log has started again from its top. With `firstBlock`, it orders all entries.
        var lap: UInt64
        var firstBlock: UInt32
        var length: UInt32
        /// Random, so that the remains of two attempts to write at one place never add up to an entry.
        var tag: UInt32

        package init(lap: UInt64, firstBlock: UInt32, length: UInt32, tag: UInt32) {
            self.lap = lap
            self.firstBlock = firstBlock
            self.length = length
            self.tag = tag
        }

        fileprivate var sectorCount: Int { max(1, (Int(length) + bytesPerSector - 1) / bytesPerSector) }

        /// Where the entry lies in the file.
        package var blocks: Range<Int> {
            Int(firstBlock)..<Int(firstBlock) + (sectorCount + sectorsPerBlock - 1) / sectorsPerBlock
        }
    }

    /// Fills `output` with as many of an entry's blocks as it holds, starting with the file's block number `block`.
    package static func encode(
        _ entry: Data, as label: Label, from block: Int, into output: UnsafeMutableRawBufferPointer
    ) {
        output.fillWithZeros()
        let skipped = (block - Int(label.firstBlock)) * sectorsPerBlock
        entry.withUnsafeBytes { entry in
            for index in 0..<min(output.count / sectorSize, label.sectorCount - skipped) {
                let sector = output.sector(index)
                sector.storeBytes(of: magic.littleEndian, toByteOffset: 0, as: UInt32.self)
                sector.storeBytes(of: label.lap.littleEndian, toByteOffset: 4, as: UInt64.self)
                sector.storeBytes(of: label.firstBlock.littleEndian, toByteOffset: 12, as: UInt32.self)
                sector.storeBytes(of: label.length.littleEndian, toByteOffset: 16, as: UInt32.self)
                sector.storeBytes(of: label.tag.littleEndian, toByteOffset: 20, as: UInt32.self)
                let start = (skipped + index) * bytesPerSector
                let part = UnsafeRawBufferPointer(rebasing: entry[start..<min(start + bytesPerSector, entry.count)])
                UnsafeMutableRawBufferPointer(rebasing: sector[labelSize...]).copyMemory(from: part)
                CRC32.seal(sector, seed: UInt32(truncatingIfNeeded: block * sectorsPerBlock + index))
            }
        }
    }
}

/// The latest lap of a log's file. Parsing does no I/O, and takes any bytes.
///
/// An incomplete last entry is a torn write, which was never acknowledged, and so is the normal end of the log.
package struct LogContents {
    package enum Damage: Comparable {
        /// A sector had one wrong byte, and every entry was read all the same.
        case corrected
        /// An entry cannot be read, although it was written whole. The entries around it were read.
        case lostEntries
    }

    private struct Sector {
        var label: LogFormat.Label
        var damage: Damage?
    }

    /// 0 if no sector can be read.
    package private(set) var lap: UInt64 = 0
    package private(set) var entries: [Data] = []
    /// The block after the last entry.
    package private(set) var end = 1
    package private(set) var damage: Damage?

    package init(parsing file: consuming Data) {
        file.withUnsafeMutableBytes { file in
            let sectors = (0..<file.count / LogFormat.sectorSize).map { Self.check(file.sector($0), at: $0) }
            lap = sectors.lazy.compactMap { $0?.damage == .lostEntries ? nil : $0?.label.lap }.max() ?? 0
            var block = 1
            while block * LogFormat.sectorsPerBlock < sectors.count {
                block = readEntry(at: block, of: file, sectors) ? end : block + 1
            }
            // A torn write leaves each sector valid, whether old or new, and no entry is begun after it.
            for case let sector? in sectors.dropFirst(end * LogFormat.sectorsPerBlock) where sector.label.lap == lap {
                if sector.damage == .lostEntries || sector.label.firstBlock > end { damage = .lostEntries }
            }
        }
    }

    /// Adds the entry that starts at `block`, and returns whether there is a whole one.
    private mutating func readEntry(at block: Int, of file: UnsafeMutableRawBufferPointer, _ sectors: [Sector?]) -> Bool
    {
        let first = block * LogFormat.sectorsPerBlock
        guard let label = sectors[first]?.label, label.lap == lap, label.firstBlock == block,
            first + label.sectorCount <= sectors.count
        else { return false }
        let own = first..<first + label.sectorCount
        guard sectors[own].allSatisfy({ $0?.label == label && $0?.damage != .lostEntries }) else { return false }

        var entry = Data(capacity: Int(label.length))
        for index in own {
            let count = min(LogFormat.bytesPerSector, Int(label.length) - entry.count)
            let part = file.sector(index)[LogFormat.labelSize..<LogFormat.labelSize + count]
            entry.append(UnsafeRawBufferPointer(rebasing: part).assumingMemoryBound(to: UInt8.self))
            damage = damage ?? sectors[index]?.damage
        }
        if block > end { damage = .lostEntries }
        entries.append(entry)
        end = label.blocks.upperBound
        return true
    }

    /// Verifies a sector, and corrects it if one byte is wrong. Returns nil if it was never part of an entry.
    private static func check(_ sector: UnsafeMutableRawBufferPointer, at index: Int) -> Sector? {
        func field<Number: FixedWidthInteger & BitwiseCopyable>(at offset: Int) -> Number {
            Number(littleEndian: sector.loadUnaligned(fromByteOffset: offset, as: Number.self))
        }
        // One wrong byte changes at most 8 bits of the magic number.
        guard (field(at: 0) ^ LogFormat.magic).nonzeroBitCount <= 8 else { return nil }
        let seed = UInt32(truncatingIfNeeded: index)
        var damage: Damage?
        if !CRC32.isIntact(UnsafeRawBufferPointer(sector), seed: seed) {
            damage = CRC32.correctOneByte(of: sector, seed: seed) ? .corrected : .lostEntries
        }
        let label = LogFormat.Label(
            lap: field(at: 4), firstBlock: field(at: 12), length: field(at: 16), tag: field(at: 20))
        guard field(at: 0) == LogFormat.magic, (1..<1 << 62).contains(label.lap) else { return nil }
        return Sector(label: label, damage: damage)
    }
}

extension UnsafeMutableRawBufferPointer {
    func fillWithZeros() {
        if let baseAddress { memset(baseAddress, 0, count) }
    }

    fileprivate func sector(_ index: Int) -> Self {
        Self(rebasing: self[index * LogFormat.sectorSize..<(index + 1) * LogFormat.sectorSize])
    }
}
