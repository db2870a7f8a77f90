internal import CLinux
import FoundationEssentials
import Glibc

/// An open file descriptor, which is closed on deallocation. The file stays readable after it is unlinked.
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

    /// Creates a scratch file and unlinks it at once, so that it disappears when it is closed or the process dies.
    package static func anonymous(in folder: String) throws -> File {
        let path = "\(folder)/.scratch-\(SecureRandom.bytes(8).hex)\(Files.temporarySuffix)"
        let file = try File(path, flags: O_RDWR | O_CREAT | O_EXCL)
        try Files.remove(path)
        return file
    }

    deinit { close(descriptor) }

    package func size() throws(SystemError) -> Int { try status().st_size }

    /// When the contents last changed, in nanoseconds since 1970.
    package func modificationTime() throws(SystemError) -> Int {
        let time = try status().st_mtim
        return time.tv_sec &* 1_000_000_000 &+ time.tv_nsec
    }

    private func status() throws(SystemError) -> stat {
        var status = stat()
        try systemCall("inspect \(path)") { fstat(descriptor, &status) }
        return status
    }

    /// Preallocates disk space for the first `size` bytes, without writing them.
    package func allocate(_ size: Int) throws(SystemError) {
        let code = posix_fallocate(descriptor, 0, size)
        guard code == 0 else { throw SystemError("reserve space in \(path)", code: code) }
    }

    /// Cuts the file off after `size` bytes.
    package func truncate(to size: Int) throws(SystemError) {
        try systemCall("shorten \(path)") { ftruncate(descriptor, size) }
    }

    /// Sets the position at which ``write(_:)`` goes on.
    package func seek(to offset: Int) throws(SystemError) {
        try systemCall("seek in \(path)") { lseek(descriptor, offset, SEEK_SET) }
    }

    /// Reads `count` bytes, or fewer at the end of the file.
    package func read(at offset: Int, count: Int) throws -> Data {
        var data = Data(count: count)
        data.count = try data.withUnsafeMutableBytes { buffer in
            guard let start = buffer.baseAddress else { return 0 }
            var filled = 0
            while filled < count {
                let received = try systemCall("read \(path)") {
                    pread(descriptor, start + filled, count - filled, offset + filled)
                }
                if received == 0 { break }
                filled += received
            }
            return filled
        }
        return data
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

    /// Asks the kernel to start writing the contents to disk, so that a later ``sync()`` has less to wait for. It
    /// promises nothing, and leaves any error for that sync to report.
    package func startWriteback() {
        let syncFileRangeWrite: UInt32 = 2
        sync_file_range(descriptor, 0, 0, syncFileRangeWrite)
    }

    /// Flushes the contents to disk with fsync. A new file's name also needs ``Files/syncFolder(_:)``.
    package func sync() throws(SystemError) {
        try systemCall("sync \(path)") { fsync(descriptor) }
    }
}
