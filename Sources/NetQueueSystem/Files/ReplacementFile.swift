import FoundationEssentials
import Glibc

/// Atomically replaces a file that the user named, such as a download's target. Nothing changes until ``commit()``.
///
/// The contents go to a temporary file. That gets the old file's mode and owner, and is renamed onto the file that any
/// symbolic links lead to. Without a commit, the old file stays as it was. A device, a FIFO and an open descriptor such
/// as /dev/stdout cannot be replaced, so they are written directly. Every call blocks.
package final class ReplacementFile: Sendable {
    private enum Staging {
        /// No temporary file: `file` is the destination itself.
        case direct
        /// Made with `O_TMPFILE`, so that a process that is killed leaves nothing behind.
        case anonymous
        /// A hidden file beside the destination, for a file system without `O_TMPFILE`.
        case named
        /// For a writable file in a folder that is not writable. The commit copies the contents.
        case inTemporaryFolder
    }

    /// Swift does not import `O_TMPFILE`.
    private static let temporaryFlag = 0o20000000 | O_DIRECTORY
    /// The kernel's limit on a chain of symbolic links.
    private static let linkLimit = 40

    /// Where to write the contents.
    package let file: File
    private let destination: String
    private let staging: Staging
    private let temporaryPath: String
    private let isPrivate: Bool

    /// With `isPrivate`, only its owner may read the file, whatever the old one's mode was.
    package init(for path: String, isPrivate: Bool = false) throws {
        self.isPrivate = isPrivate
        let old = Self.status(of: path)
        let resolved = Self.replaceablePath(path)
        destination = resolved ?? path
        let folder = Files.folder(of: destination)
        temporaryPath = Files.temporaryPath(in: folder)
        let mode: UInt32 = isPrivate || old != nil ? 0o600 : 0o666

        if resolved == nil {
            file = try File(path, flags: O_WRONLY | O_CREAT | O_TRUNC, mode: mode)
            staging = .direct
        } else if Files.exists("/proc/self/fd"),
            let anonymous = try? File(folder, flags: O_RDWR | Self.temporaryFlag, mode: mode)
        {
            file = anonymous
            staging = .anonymous
        } else if old != nil, access(folder, W_OK) != 0, access(destination, W_OK) == 0 {
            file = try File.anonymous(in: ProcessInfo.processInfo.environment["TMPDIR"] ?? "/var/tmp")
            staging = .inTemporaryFolder
        } else {
            do {
                file = try File(temporaryPath, flags: O_RDWR | O_CREAT | O_EXCL, mode: mode)
            } catch {
                throw SystemError("write \(path)", code: error.code)
            }
            staging = .named
        }
    }

    /// Takes over a file that lies beside `destination` and has the new contents already.
    init(adopting file: File, for destination: String) throws {
        self.file = file
        self.destination = destination
        staging = .named
        isPrivate = false
        temporaryPath = Files.temporaryPath(in: Files.folder(of: destination))
        try Files.move(file.path, to: temporaryPath)
    }

    /// The file that a replacement for `path` is renamed onto. Nil if `path` can only be written directly.
    package static func replaceablePath(_ path: String) -> String? {
        status(of: path).map { $0.st_mode & S_IFMT == S_IFREG } == false ? nil : followingLinks(from: path)
    }

    deinit { if staging != .direct { unlink(temporaryPath) } }

    /// Moves the contents into place, and returns once they are synced to disk.
    package func commit() throws {
        if staging == .direct { return try syncDirectWrite() }
        guard staging != .inTemporaryFolder, copyOwnerAndMode() else { return try copyInPlace() }
        try file.sync()
        if staging == .anonymous {
            try systemCall("write \(destination)") {
                linkat(AT_FDCWD, "/proc/self/fd/\(file.descriptor)", AT_FDCWD, temporaryPath, AT_SYMLINK_FOLLOW)
            }
        }
        do {
            try Files.move(temporaryPath, to: destination)
        } catch {
            // A bind-mounted file, as in a container, cannot be renamed over.
            guard error.code == EBUSY else { throw SystemError("write \(destination)", code: error.code) }
            return try copyInPlace()
        }
        do {
            try Files.syncFolder(Files.folder(of: destination))
        } catch {
            // A folder may allow writing and not reading, and some file systems cannot sync one.
            guard error.code == EACCES || error.code == EINVAL else { throw error }
        }
    }

    /// Copies the old file's owner and mode. Returns false if a rename would lose its owner or its hard links.
    private func copyOwnerAndMode() -> Bool {
        guard let old = Self.status(of: destination) else { return true }
        guard old.st_nlink == 1, fchown(file.descriptor, old.st_uid, old.st_gid) == 0 else { return false }
        // A file system without modes, such as FAT, refuses this, and has none to lose.
        if !isPrivate { fchmod(file.descriptor, old.st_mode & 0o777) }
        return true
    }

    /// Overwrites the old file in place, for when a rename is not possible.
    private func copyInPlace() throws {
        let target = try File(destination, flags: O_WRONLY | O_TRUNC)
        if isPrivate { fchmod(target.descriptor, 0o600) }
        let step = 256 << 10
        for offset in stride(from: 0, to: try file.size(), by: step) {
            try target.write(try file.read(at: offset, count: step))
        }
        try target.sync()
    }

    /// A direct write may still reach a regular file that needs an fsync, as when standard output is redirected.
    private func syncDirectWrite() throws {
        guard Self.status(of: destination).map({ $0.st_mode & S_IFMT }) == S_IFREG else { return }
        if isPrivate { fchmod(file.descriptor, 0o600) }
        try file.sync()
    }

    private static func status(of path: String) -> stat? {
        var status = stat()
        return stat(path, &status) == 0 ? status : nil
    }

    /// The path that symbolic links lead to, which need not exist. Nil if they do not end, or lead into /proc, where
    /// a link stands for an open descriptor and not for a name.
    private static func followingLinks(from path: String) -> String? {
        let procDevice = status(of: "/proc/self")?.st_dev
        var path = path
        for _ in 0..<linkLimit {
            let folder = Files.folder(of: path)
            if let procDevice, status(of: folder)?.st_dev == procDevice { return nil }
            guard let next = try? FileManager.default.destinationOfSymbolicLink(atPath: path) else { return path }
            path = next.hasPrefix("/") ? next : "\(folder)/\(next)"
        }
        return nil
    }
}
