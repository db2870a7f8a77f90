import FoundationEssentials
import Glibc
import NetQueueSystem

/// A file that takes its real name only when it is complete.
actor DraftFile {
    /// A thread of its own, because syncing a large file would hold up every other body.
    private let executor: BlockingExecutor
    private let destination: String
    private let file: File

    nonisolated var unownedExecutor: UnownedSerialExecutor { executor.asUnownedSerialExecutor() }

    init(for destination: String) async throws {
        let path = "\(Files.folder(of: destination))/.\(Entropy.bytes(8).hex)\(Files.unfinishedSuffix)"
        self.destination = destination
        executor = try BlockingExecutor(name: "netqueue-save")
        do {
            file = try await executor.run { try File(path, flags: O_WRONLY | O_CREAT | O_EXCL, mode: 0o666) }
        } catch let error as SystemError {
            throw RequestError(.local, SystemError("write \(destination)", code: error.code).description)
        }
    }

    func append(_ data: Data) throws { try file.write(data) }

    func commit() throws {
        try file.sync()
        try Files.move(file.path, to: destination)
        try Files.syncFolder(Files.folder(of: destination))
    }

    /// The error that ended the download is the one to report, so a failure to tidy up is not.
    func discard() { unlink(file.path) }
}
