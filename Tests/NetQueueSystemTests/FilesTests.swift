import FoundationEssentials
import Glibc
import NetQueueSystem
import TestSupport
import Testing

@Suite struct FilesTests {
    let folder: TemporaryFolder

    init() throws { folder = try TemporaryFolder() }

    private func mode(of path: String) -> UInt32 {
        var status = stat()
        stat(path, &status)
        return status.st_mode & 0o777
    }

    @Test func replacingLeavesOnePrivateFile() throws {
        try Files.replace(folder["a"], with: Data(count: 100_000))
        let old = try File(folder["a"])
        try Files.replace(folder["a"], with: Data([1, 2]))
        #expect(try Files.read(folder["a"]) == Data([1, 2]))
        #expect(try old.readToEnd().count == 100_000)
        #expect(try Files.names(in: folder.path) == ["a"])
        #expect(mode(of: folder["a"]) == 0o600)
    }

    @Test func failedReplacementLeavesNoDraft() throws {
        try Files.createFolder(folder["a/b"])
        #expect(throws: SystemError.self) { try Files.replace(folder["a"], with: Data([1])) }
        #expect(try Files.names(in: folder.path) == ["a"])
        #expect(mode(of: folder["a/b"]) == 0o700)
    }

    @Test func onlyAMissingFileReadsAsNil() throws {
        #expect(try Files.read(folder["none"]) == nil)
        try Files.remove(folder["none"])
        let error = #expect(throws: SystemError.self) { try Files.read(folder.path) }
        #expect(error?.description == "cannot read \(folder.path): Is a directory")
    }

    @Test func readingPastTheEndIsShort() throws {
        try Files.replace(folder["a"], with: Data([1, 2, 3]))
        #expect(try File(folder["a"]).read(at: 1, count: 9) == Data([2, 3]))
    }

    @Test(arguments: [("/a/b", "/a"), ("/a/b//", "/a"), ("/a", "/"), ("/", "/"), ("a", ".")])
    func folderOfPath(path: String, parent: String) { #expect(Files.folder(of: path) == parent) }

    @Test func lockExcludesOthersAndNamesItsOwner() throws {
        let first = try FileLock(path: folder["lock"])
        let second = try FileLock(path: folder["lock"])
        #expect(try first.tryLock())
        #expect(try !second.tryLock())
        #expect(second.owner.hasPrefix("process \(getpid()) ("))
        first.unlock()
        #expect(try second.tryLock())
    }
}
