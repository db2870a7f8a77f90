import Glibc

/// A file that is written in whole blocks of 4096 bytes, from memory that is aligned likewise. Tests make it fail.
package protocol BlockFile: AnyObject {
    func size() throws -> Int
    func write(_ blocks: UnsafeRawBufferPointer, at offset: Int) throws
    func truncate(to size: Int) throws
    /// Returns once all that was written is on the disk.
    func sync() throws
}

/// A ``BlockFile`` that bypasses the page cache where the file system allows it.
///
/// The page cache can write back far more than the block that changed, and costs a copy.
package final class DirectFile: BlockFile {
    private let file: File
    private var isDirect: Bool

    /// Opens the file, which is created if need be.
    package init(_ path: String) throws {
        file = try File(path, flags: O_WRONLY | O_CREAT)
        isDirect = fcntl(file.descriptor, F_SETFL, __O_DIRECT) == 0
    }

    package func size() throws -> Int { try file.size() }

    package func write(_ blocks: UnsafeRawBufferPointer, at offset: Int) throws {
        guard let start = blocks.baseAddress else { return }
        var written = 0
        while written < blocks.count {
            let count = pwrite(file.descriptor, start + written, blocks.count - written, offset + written)
            if count >= 0 {
                written += count
            } else if errno == EINVAL, isDirect {
                // The file system takes the flag, but needs a larger alignment.
                isDirect = false
                try systemCall("configure \(file.path)") { fcntl(file.descriptor, F_SETFL, 0) }
            } else if case let code = errno, code != EINTR {
                throw SystemError("write \(file.path)", code: code)
            }
        }
    }

    package func truncate(to size: Int) throws {
        try systemCall("truncate \(file.path)") { ftruncate(file.descriptor, size) }
    }

    package func sync() throws { try systemCall("sync \(file.path)") { fdatasync(file.descriptor) } }
}
