internal import CLinux
import FoundationEssentials
import Glibc

/// File system operations on paths, for the stores and the command. Every call blocks.
package enum Files {
    /// The suffix of a file that is still being written.
    package static let temporarySuffix = ".tmp"

    /// A new hidden name in `folder`, under which a file is written before it is renamed into place.
    static func temporaryPath(in folder: String) -> String {
        "\(folder)/.\(SecureRandom.bytes(8).hex)\(temporarySuffix)"
    }

    package static func exists(_ path: String) -> Bool { access(path, F_OK) == 0 }

    /// Flushes the whole file system that holds `path` to disk, with one `syncfs`.
    package static func syncFileSystem(at path: String) throws(SystemError) {
        let folder = try File(path, flags: O_RDONLY | O_DIRECTORY)
        try systemCall("sync the disk of \(path)") { syncfs(folder.descriptor) }
    }

    /// The contents of a file, or nil if there is none.
    package static func read(_ path: String) throws(SystemError) -> Data? {
        do {
            return try File(path).readToEnd()
        } catch let error where error.isMissingFile {
            return nil
        }
    }

    /// Replaces a file atomically, by renaming a temporary file over it. With `synced`, the change is also durable.
    package static func replace(_ path: String, with data: Data, synced: Bool = true) throws {
        let temporary = temporaryPath(in: folder(of: path))
        let file = try File(temporary, flags: O_WRONLY | O_CREAT | O_EXCL)
        do {
            try file.write(data)
            if synced { try file.sync() }
            try move(temporary, to: path)
        } catch {
            unlink(temporary)
            throw error
        }
        if synced { try syncFolder(folder(of: path)) }
    }

    /// Copies a file in chunks to a new name, without syncing it. A chunk that fails with `EIO` is copied as zeros.
    package static func copy(_ path: String, to newPath: String) throws {
        let source = try File(path)
        let copy = try File(newPath, flags: O_WRONLY | O_CREAT | O_EXCL)
        let size = try source.size()
        let step = 16 << 10
        for offset in stride(from: 0, to: size, by: step) {
            do {
                try copy.write(try source.read(at: offset, count: step))
            } catch let error as SystemError where error.code == EIO && error.action.hasPrefix("read") {
                try copy.write(Data(count: min(step, size - offset)))
            }
            WatchdogProgress.advance()
        }
    }

    package static func move(_ path: String, to newPath: String) throws(SystemError) {
        try systemCall("rename \(path) to \(newPath)") { rename(path, newPath) }
    }

    /// Removes a file or an empty folder, if it is there.
    package static func remove(_ path: String) throws(SystemError) {
        try systemCall("remove \(path)") { Glibc.remove(path) == 0 || errno == ENOENT ? 0 : -1 }
    }

    /// Creates a folder and any missing parents, durably.
    package static func createFolder(_ path: String, mode: UInt32 = 0o700) throws(SystemError) {
        if exists(path) { return }
        let parent = folder(of: path)
        if parent != path { try createFolder(parent, mode: mode) }
        try systemCall("create the folder \(path)") { mkdir(path, mode) == 0 || errno == EEXIST ? 0 : -1 }
        try syncFolder(parent)
    }

    /// Calls fsync on a folder, which makes the creations, renames and removals in it durable.
    package static func syncFolder(_ path: String) throws(SystemError) {
        try File(path, flags: O_RDONLY | O_DIRECTORY).sync()
    }

    /// The names in a folder, in no order.
    package static func names(in path: String) throws(SystemError) -> [String] {
        try FolderReader(path).next(upTo: .max)
    }

    /// The folder that holds `path`.
    package static func folder(of path: String) -> String {
        var bytes = path.utf8[...]
        while bytes.count > 1, bytes.last == UInt8(ascii: "/") { bytes.removeLast() }
        guard let slash = bytes.lastIndex(of: UInt8(ascii: "/")) else { return "." }
        return slash == bytes.startIndex ? "/" : String(decoding: bytes[..<slash], as: UTF8.self)
    }

    /// The bytes free for an ordinary user, and in all, on the file system that holds `path`.
    package static func space(at path: String) throws(SystemError) -> (free: Int, total: Int) {
        var status = statvfs()
        try systemCall("measure the disk of \(path)") { statvfs(path, &status) }
        return (Int(clamping: status.f_bavail &* status.f_frsize), Int(clamping: status.f_blocks &* status.f_frsize))
    }
}
