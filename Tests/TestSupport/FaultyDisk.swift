import Glibc
import NetQueueSystem

/// Opens real files whose writes and syncs fail when a test says so. Use it from one thread at a time.
package final class FaultyDisk: @unchecked Sendable {
    package enum Fault {
        /// A write stores nothing. A sync leaves what was written, as the page cache does.
        case failing(Int32)
        /// A write stores only some sectors of each block, one for each bit that is set, and then fails.
        case tearing(keptSectors: Int)
    }

    /// Asked before each write and each sync.
    package var nextFault: () -> Fault? = { nil }
    package var failingSyncs = 0
    /// The size that no file can grow past.
    package var sizeLimit = Int.max
    package private(set) var bytesWritten = 0
    package private(set) var syncs = 0

    package init() {}

    package func open(_ path: String) throws -> any BlockFile { try FaultyFile(path, on: self) }

    private final class FaultyFile: BlockFile {
        private let file: File
        private let disk: FaultyDisk

        init(_ path: String, on disk: FaultyDisk) throws {
            file = try File(path, flags: O_WRONLY | O_CREAT)
            self.disk = disk
        }

        func size() throws -> Int { try file.size() }
        func truncate(to size: Int) throws { try systemCall("truncate") { ftruncate(file.descriptor, size) } }

        func write(_ blocks: UnsafeRawBufferPointer, at offset: Int) throws {
            func store(_ range: Range<Int>) throws {
                let start = blocks.baseAddress?.advanced(by: range.lowerBound)
                try systemCall("write") { pwrite(file.descriptor, start, range.count, offset + range.lowerBound) }
                disk.bytesWritten += range.count
            }
            switch disk.nextFault() {
            case .failing(let code):
                throw SystemError("write \(file.path)", code: code)
            case .tearing(let kept):
                for sector in 0..<blocks.count / 512 where kept >> (sector % 8) & 1 == 1 {
                    try store(sector * 512..<(sector + 1) * 512)
                }
                throw SystemError("write \(file.path)", code: EIO)
            case nil:
                let room = max(0, disk.sizeLimit - offset)
                try store(0..<min(blocks.count, room))
                if room < blocks.count { throw SystemError("write \(file.path)", code: ENOSPC) }
            }
        }

        /// Syncs nothing, since no test can cut this file's power.
        func sync() throws {
            disk.syncs += 1
            if disk.failingSyncs > 0 {
                disk.failingSyncs -= 1
                throw SystemError("sync \(file.path)", code: EIO)
            }
            if disk.nextFault() != nil { throw SystemError("sync \(file.path)", code: EIO) }
        }
    }
}
