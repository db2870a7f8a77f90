import Glibc

extension File {
    /// A scratch file that is gone once it is closed, or the process dies. This blocks.
    package static func nameless(in folder: String) throws -> File {
        let path = "\(folder)/.scratch-\(Entropy.bytes(8).hex)\(Files.unfinishedSuffix)"
        let file = try File(path, flags: O_RDWR | O_CREAT | O_EXCL)
        try Files.remove(path)
        return file
    }
}
