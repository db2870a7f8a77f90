import FoundationEssentials
import Glibc

/// An open file, closed when the last reference goes. It stays readable after its name is removed.
///
/// Every call blocks. Make them on a ``BlockingExecutor``.
package final class File: Sendable {
    package let path: String
    package let descriptor: Int32

    /// Opens a file with the flags of open(2). A file that this creates is private to its owner.
    package init(_ path: String, flags: Int32 = O_RDONLY, mode: UInt32 = 0o600) throws(SystemError) {
        self.path = path
        descriptor = try systemCall("open \(path)") { open(path, flags | O_CLOEXEC, mode) }
    }

    deinit { close(descriptor) }

    package func size() throws(SystemError) -> Int {
        var status = stat()
        try systemCall("inspect \(path)") { fstat(descriptor, &status) }
        return status.st_size
    }

    /// When the contents last changed, in nanoseconds since 1970.
    package func modificationTime() throws(SystemError) -> Int {
        var status = stat()
        try systemCall("inspect \(path)") { fstat(descriptor, &status) }
        return status.st_mtim.tv_sec &* 1_000_000_000 &+ status.st_mtim.tv_nsec
    }

    /// Takes disk space for the file's first `size` bytes without writing them.
    package func allocate(_ size: Int) throws(SystemError) {
        let code = posix_fallocate(descriptor, 0, size)
        guard code == 0 else { throw SystemError("reserve space in \(path)", code: code) }
    }

    /// Reads `count` bytes, or fewer at the end of the file.
    package func read(at offset: Int, count: Int) throws -> Data {
        var data = Data(count: count)
        data.count = try data.withUnsafeMutableBytes { try read(at: offset, into: $0) }
        return data
    }

    /// Fills a buffer, and returns how many bytes the file had for it.
    private func read(at offset: Int, into buffer: UnsafeMutableRawBufferPointer) throws(SystemError) -> Int {
        guard let start = buffer.baseAddress else { return 0 }
        var filled = 0
        while filled < buffer.count {
            let count = try systemCall("read \(path)") {
                pread(descriptor, start + filled, buffer.count - filled, offset + filled)
            }
            if count == 0 { break }
            filled += count
        }
        return filled
    }

    /// Reads from the current position to the end, so it also works on pipes and under /proc.
    package func readToEnd() throws(SystemError) -> Data {
        var data = Data()
        var buffer = [UInt8](repeating: 0, count: 16 << 10)
        while true {
            let count = try systemCall("read \(path)") { Glibc.read(descriptor, &buffer, buffer.count) }
            if count == 0 { return data }
            data.append(buffer, count: count)
        }
    }

    /// Writes all of `data` at the current position.
    package func write(_ data: Data) throws {
        try data.withUnsafeBytes { buffer in
            guard let start = buffer.baseAddress else { return }
            var written = 0
            while written < buffer.count {
                written += try systemCall("write \(path)") {
                    Glibc.write(descriptor, start + written, buffer.count - written)
                }
            }
        }
    }

    /// Returns once the contents would survive a power cut. A new name also needs ``Files/syncFolder(_:)``.
    package func sync() throws(SystemError) {
        try systemCall("sync \(path)") { fsync(descriptor) }
    }
}
