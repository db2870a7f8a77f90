import FoundationEssentials

/// Finds damage in a WAL file before SQLite opens it (sqlite.org/fileformat.html, section 4).
///
/// SQLite treats the first bad frame as the end of the log, which is right after a torn write. If the frame was
/// corrupted later, SQLite silently drops every commit after it.
package struct WALCheck {
    private typealias Sum = (first: UInt32, second: UInt32)

    private static let headerSize = 32
    private static let frameHeaderSize = 24

    private let bytes: [UInt8]
    private let pageSize: Int

    package init(_ data: Data, pageSize: Int) {
        bytes = [UInt8](data)
        self.pageSize = pageSize
    }

    /// Whether a valid commit follows a bad frame or header, and so would be dropped.
    package var hidesCommits: Bool {
        let frameSize = Self.frameHeaderSize + pageSize
        let frames = Array(stride(from: Self.headerSize, through: bytes.count - frameSize, by: frameSize))
        guard let first = frames.first else { return false }
        let isHeaderValid = sum(of: 0..<24, from: (0, 0)) == storedSum(at: 24)
        let salt = bytes[isHeaderValid ? 16..<24 : first + 8..<first + 16]
        func isValid(_ frame: Int) -> Bool { bytes[frame + 8..<frame + 16].elementsEqual(salt) && isChained(frame) }
        return frames.drop { isHeaderValid && isValid($0) }.contains { field(at: $0 + 4) != 0 && isValid($0) }
    }

    /// Whether a frame's checksum follows from the one that is stored before it.
    private func isChained(_ frame: Int) -> Bool {
        let before = storedSum(at: frame == Self.headerSize ? 24 : frame - pageSize - 8)
        let page = frame + Self.frameHeaderSize
        return sum(of: page..<page + pageSize, from: sum(of: frame..<frame + 8, from: before))
            == storedSum(at: frame + 16)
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
}
