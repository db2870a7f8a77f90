import FoundationEssentials

/// A file that is written from start to end, and read anywhere: a plain ``File``, or a ``SealedFile``. Offsets and
/// sizes are those of its plain bytes. Every call blocks.
package protocol AppendOnlyFile: Sendable {
    var path: String { get }
    /// The size of a file that was synced after its last write.
    func size() throws -> Int
    /// Reads `count` bytes, or fewer at the end of the file.
    func read(at offset: Int, count: Int) throws -> Data
    func write(_ data: Data) throws
    func sync() throws
    /// Drops whatever follows the first `size` bytes, which must be there. Writing goes on from that point.
    func resume(at size: Int) throws
}

extension File: AppendOnlyFile {
    package func resume(at size: Int) throws {
        // Truncating to the same size would still write the inode, at every probe of a server that is offline.
        if try self.size() > size { try truncate(to: size) }
        try seek(to: size)
    }
}

/// Where a daemon makes files that last only as long as a request.
package struct ScratchFolder: Sendable {
    private let path: String
    private let isSealed: Bool

    package init(path: String, isSealed: Bool) {
        self.path = path
        self.isSealed = isSealed
    }

    /// Makes an unlinked file. Its blocks still reach the disk, so a sealed one has a key that is never stored.
    package func makeFile() throws -> any AppendOnlyFile {
        let file = try File.anonymous(in: path)
        return isSealed ? SealedFile(file, cipher: Cipher()) : file
    }
}
