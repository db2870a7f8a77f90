internal import CLinux
import FoundationEssentials
import Glibc

/// Blocking operations on paths.
package enum Files {
    /// What a file's name ends with until ``replace(_:with:synced:)`` has finished writing it.
    package static let unfinishedSuffix = ".tmp"

    package static func exists(_ path: String) -> Bool { access(path, F_OK) == 0 }

    /// Makes all that was written to the file system that holds `path` survive a power cut, with one flush.
    package static func syncFileSystem(at path: String) throws(SystemError) {
        let folder = try File(path, flags: O_RDONLY | O_DIRECTORY)
        try systemCall("sync the disk of \(path)") { syncfs(folder.descriptor) }
    }

    /// The contents of a file, or nil if there is none.
    package static func read(_ path: String) throws(SystemError) -> Data? {
        do {
            return try File(path).readToEnd()
        } catch {
            if error.isMissingFile { return nil }
            throw error
        }
    }

    /// Gives a file new contents. A reader sees the old or the new, and so does a power cut if `synced`.
    package static func replace(_ path: String, with data: Data, synced: Bool = true) throws {
        let draft = "\(folder(of: path))/.\(Entropy.bytes(8).hex)\(unfinishedSuffix)"
        let file = try File(draft, flags: O_WRONLY | O_CREAT | O_EXCL)
        do {
            try file.write(data)
            if synced { try file.sync() }
            try move(draft, to: path)
        } catch {
            unlink(draft)
            throw error
        }
        if synced { try syncFolder(folder(of: path)) }
    }

    /// Copies a file of any size to a new name, without syncing it. What the disk cannot read becomes zeros.
    package static func copy(_ path: String, to newPath: String) throws {
        let (source, copy) = (try File(path), try File(newPath, flags: O_WRONLY | O_CREAT | O_EXCL))
        let (size, step) = (try source.size(), 16 << 10)
        for offset in stride(from: 0, to: size, by: step) {
            do {
                try copy.write(try source.read(at: offset, count: step))
            } catch let error as SystemError where error.code == EIO && error.action.hasPrefix("read") {
                try copy.write(Data(count: min(step, size - offset)))
            }
            LongWork.advance()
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

    /// Makes the names that were created, moved or removed in a folder survive a power cut.
    package static func syncFolder(_ path: String) throws(SystemError) {
        try File(path, flags: O_RDONLY | O_DIRECTORY).sync()
    }

    /// The names in a folder, in no order.
    package static func names(in path: String) throws(SystemError) -> [String] {
        guard let stream = opendir(path) else { throw SystemError("list \(path)") }
        defer { closedir(stream) }
        var names: [String] = []
        // An entry is only as long as its name, so it is read in place, never copied whole.
        let nameOffset = MemoryLayout<dirent>.offset(of: \.d_name) ?? 0
        errno = 0
        while let entry = readdir(stream) {
            let name = String(cString: (UnsafeRawPointer(entry) + nameOffset).assumingMemoryBound(to: CChar.self))
            if name != "." && name != ".." { names.append(name) }
            errno = 0
        }
        guard errno == 0 else { throw SystemError("list \(path)") }
        return names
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
