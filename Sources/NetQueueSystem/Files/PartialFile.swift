import FoundationEssentials
import Glibc

/// The hidden file beside a download's destination that holds the bytes so far, and a note that says what they are.
/// Both outlast the process, so that a later download can carry on. Every call blocks.
package final class PartialFile: Sendable {
    /// It is open for appending.
    package let file: File
    private let destination: String

    private var notePath: String { file.path + ".note" }

    /// Opens and locks the partial file for `path`. Nil if there is none, or if another download is using it.
    ///
    /// In a shared folder anyone could have put it there, so it must be a plain file of this user's.
    package init?(for path: String, creating: Bool) {
        guard let destination = ReplacementFile.replaceablePath(path) else { return nil }
        let name = Data(destination.utf8.reversed().prefix { $0 != UInt8(ascii: "/") })
        let ownPath = "\(Files.folder(of: destination))/.netqueue-\(Digest(of: name)).part"
        let flags = O_RDWR | O_APPEND | O_NOFOLLOW | O_NONBLOCK | (creating ? O_CREAT | O_EXCL : 0)
        guard let file = try? File(ownPath, flags: flags, mode: Files.exists(destination) ? 0o600 : 0o666),
            flock(file.descriptor, LOCK_EX | LOCK_NB) == 0
        else { return nil }

        // Between the open and the lock, another download may have finished and given the file its real name.
        var opened = stat()
        var named = stat()
        guard fstat(file.descriptor, &opened) == 0, lstat(ownPath, &named) == 0, opened.st_ino == named.st_ino,
            opened.st_mode & S_IFMT == S_IFREG, opened.st_nlink == 1, creating || opened.st_uid == geteuid()
        else { return nil }
        self.file = file
        self.destination = destination
    }

    // Closing would not be enough, because a child that is being spawned shares the descriptor until its exec.
    deinit { flock(file.descriptor, LOCK_UN) }

    /// Nil if there is no note that can be read.
    package var note: Data? {
        try? File(notePath, flags: O_RDONLY | O_NOFOLLOW | O_NONBLOCK).read(at: 0, count: 16 << 10)
    }

    package func write(note: Data) throws { try Files.replace(notePath, with: note, synced: false) }

    /// Makes the contents those of the destination, as ``ReplacementFile/commit()`` does.
    package func commit() throws {
        try Files.remove(notePath)
        try ReplacementFile(adopting: file, for: destination).commit()
    }

    package func remove() throws(SystemError) {
        try Files.remove(notePath)
        try Files.remove(file.path)
    }
}
