import FoundationEssentials

/// Checks and repairs a WAL file before the job store opens it (sqlite.org/fileformat.html, section 4).
///
/// SQLite treats the first bad frame as the end of the log, which is right after a torn write. If the frame was
/// corrupted later, SQLite silently drops every commit after it. This detects that case and rebuilds the checksums.
package struct WALRepair {
    private typealias Sum = (first: UInt32, second: UInt32)

    private static let headerSize = 32
    private static let frameHeaderSize = 24
    /// Its last bit says that checksums read words as big-endian.
    private static let magic: UInt32 = 1.littleEndian == 1 ? 0x377F_0682 : 0x377F_0683

    private var bytes: [UInt8]
    private let pageSize: Int

    package init(_ data: Data, pageSize: Int) {
        bytes = [UInt8](data)
        self.pageSize = pageSize
    }

    /// The log with its checksum chain rebuilt so that SQLite sees the later commits, or nil if it needs no repair.
    ///
    /// A single changed byte is corrected if the checksum identifies it. Otherwise the damaged page stays damaged.
    package func repaired() -> Data? {
        guard !frames.isEmpty else { return nil }
        let isHeaderValid = sum(of: 0..<24, from: (0, 0)) == storedSum(at: 24) && field(at: 0) == Self.magic
        let salt = bytes[isHeaderValid ? 16..<24 : Self.headerSize + 8..<Self.headerSize + 16]
        func isCurrent(_ frame: Int) -> Bool { bytes[frame + 8..<frame + 16].elementsEqual(salt) }
        guard let bad = isHeaderValid ? frames.first(where: { !isCurrent($0) || !isChained($0) }) : frames.first
        else { return nil }

        // A torn write spoils only the last transaction, and by more than one byte.
        let repairs = isChained(bad) ? [] : singleByteRepairs(of: bad)
        let isOneByte = isChained(bad) || !repairs.isEmpty
        let commits = frames.filter {
            $0 >= bad && field(at: $0 + 4) != 0 && (isCurrent($0) || ($0 == bad && isOneByte))
        }
        guard let last = commits.last(where: { isChained($0) || ($0 == bad && isOneByte) }),
            isOneByte || !isHeaderValid || commits.first != last
        else { return nil }

        var log = self
        if repairs.count == 1 { log.bytes[repairs[0].offset] = repairs[0].value }
        return log.rechained(frames.filter { $0 <= last && ($0 < bad || isCurrent($0) || isChained($0)) }, salt: salt)
    }

    /// Where each whole frame starts.
    private var frames: [Int] {
        let size = Self.frameHeaderSize + pageSize
        return Array(stride(from: Self.headerSize, through: bytes.count - size, by: size))
    }

    private func checkedRanges(of frame: Int) -> [Range<Int>] {
        [frame..<frame + 8, frame + Self.frameHeaderSize..<frame + Self.frameHeaderSize + pageSize]
    }

    /// The checksum that a frame should have, given the one that is stored before it.
    private func expectedSum(of frame: Int) -> Sum {
        let before = storedSum(at: frame == Self.headerSize ? 24 : frame - pageSize - 8)
        return checkedRanges(of: frame).reduce(before) { sum(of: $1, from: $0) }
    }

    private func isChained(_ frame: Int) -> Bool { expectedSum(of: frame) == storedSum(at: frame + 16) }

    /// The changes of one byte that would make a frame's checksum right. The checksum is linear, so what each word
    /// adds to it can be worked out backwards from the last.
    private func singleByteRepairs(of frame: Int) -> [(offset: Int, value: UInt8)] {
        let actual = expectedSum(of: frame)
        let stored = storedSum(at: frame + 16)
        let gap = (stored.first &- actual.first, stored.second &- actual.second)
        let wanted = Self.bytes(of: actual.first) + Self.bytes(of: actual.second)
        let wrong = (0..<8).filter { bytes[frame + 16 + $0] != wanted[$0] }
        var repairs = wrong.count == 1 ? [(offset: frame + 16 + wrong[0], value: wanted[wrong[0]])] : []

        var weights: [Sum] = [(1, 1), (0, 1)]
        for pair in checkedRanges(of: frame).flatMap({ stride(from: $0.lowerBound, to: $0.upperBound, by: 8) })
            .reversed()
        {
            for place in 0..<8 {
                let weight = weights[place / 4]
                let shift = UInt32(8 * (1.littleEndian == 1 ? place % 4 : 3 - place % 4))
                let present = UInt32(bytes[pair + place])
                var value: UInt32 = 0
                while value < 256 {
                    let change = (value &- present) &<< shift
                    if weight.first &* change == gap.0, weight.second &* change == gap.1 {
                        repairs.append((pair + place, UInt8(value)))
                    }
                    value += 1
                }
            }
            weights = weights.map { ($0.first &+ $0.second, $0.first &+ 2 &* $0.second) }
        }
        return repairs
    }

    private func rechained(_ kept: [Int], salt: ArraySlice<UInt8>) -> Data {
        let start = [Self.magic, 3_007_000, UInt32(pageSize), 0].flatMap(Self.bytes(of:)) + salt
        var running = WALRepair(Data(start), pageSize: pageSize).sum(of: 0..<24, from: (0, 0))
        var log = Data(start + Self.bytes(of: running.first) + Self.bytes(of: running.second))
        for frame in kept where field(at: frame) != 0 {
            let ranges = checkedRanges(of: frame)
            running = ranges.reduce(running) { sum(of: $1, from: $0) }
            log += bytes[ranges[0]] + salt + Self.bytes(of: running.first) + Self.bytes(of: running.second)
            log += bytes[ranges[1]]
        }
        return log
    }

    private func sum(of range: Range<Int>, from start: Sum) -> Sum {
        // Words are loaded straight from memory, in this machine's order, as SQLite reads them.
        bytes.withUnsafeBytes { memory in
            var sum = start
            var offset = range.lowerBound
            while offset < range.upperBound {
                sum.first &+= memory.loadUnaligned(fromByteOffset: offset, as: UInt32.self) &+ sum.second
                sum.second &+= memory.loadUnaligned(fromByteOffset: offset + 4, as: UInt32.self) &+ sum.first
                offset += 8
            }
            return sum
        }
    }

    private func field(at offset: Int) -> UInt32 { bytes[offset..<offset + 4].reduce(0) { $0 << 8 | UInt32($1) } }
    private func storedSum(at offset: Int) -> Sum { (field(at: offset), field(at: offset + 4)) }

    private static func bytes(of field: UInt32) -> [UInt8] {
        [24, 16, 8, 0].map { UInt8(truncatingIfNeeded: field >> $0) }
    }
}
