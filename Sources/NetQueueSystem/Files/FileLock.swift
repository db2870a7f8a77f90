internal import CLinux
import FoundationEssentials
import Glibc

/// An exclusive `flock` on a file, for stores that processes share. The kernel releases it when its holder dies.
///
/// It also excludes other instances in the same process, but not other threads that use this instance.
package final class FileLock: Sendable {
    private let file: File

    package init(path: String) throws(SystemError) {
        file = try File(path, flags: O_RDWR | O_CREAT)
    }

    // Closing would not be enough, because a child that is being spawned shares the descriptor until its exec.
    deinit { unlock() }

    /// Waits for the lock, and holds it while `body` runs.
    package func withLock<Value>(_ body: () throws -> Value) throws -> Value {
        try systemCall("lock \(file.path)") { flock(file.descriptor, LOCK_EX) }
        defer { unlock() }
        return try body()
    }

    /// Takes the lock if it is free, and holds it until ``unlock()`` or deallocation.
    package func tryLock() throws(SystemError) -> Bool {
        do {
            try systemCall("lock \(file.path)") { flock(file.descriptor, LOCK_EX | LOCK_NB) }
        } catch let error where error.code == EWOULDBLOCK {
            return false
        }
        // The pid is only for another process's error message, so a failure to write it is ignored.
        let pidLine = "\(getpid())\n"
        _ = pwrite(file.descriptor, pidLine, pidLine.utf8.count, 0)
        return true
    }

    package func unlock() { flock(file.descriptor, LOCK_UN) }

    /// The process that last succeeded in ``tryLock()``, as "process 412 (netqueued)".
    package var owner: String {
        guard let pidLine = try? file.read(at: 0, count: 16),
            let process = Int(String(decoding: pidLine.prefix { $0 != UInt8(ascii: "\n") }, as: UTF8.self))
        else { return "another process" }
        guard let name = try? Files.read("/proc/\(process)/comm") else { return "process \(process)" }
        return "process \(process) (\(String(decoding: name.dropLast(), as: UTF8.self)))"
    }
}
