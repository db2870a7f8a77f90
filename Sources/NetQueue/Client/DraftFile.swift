import FoundationEssentials
import NetQueueSystem

/// A `ReplacementFile` for asynchronous code: it takes its real name only when it is complete.
actor DraftFile {
    /// A thread of its own, because syncing a large file would hold up every other body.
    private let executor: BlockingExecutor
    private var replacement: ReplacementFile?

    nonisolated var unownedExecutor: UnownedSerialExecutor { executor.asUnownedSerialExecutor() }

    init(for destination: String) async throws {
        executor = try BlockingExecutor(name: "netqueue-save")
        do {
            replacement = try await executor.run { try ReplacementFile(for: destination) }
        } catch let error as SystemError {
            throw RequestError(.local, error.description)
        }
    }

    func append(_ data: Data) throws { try replacement?.file.write(data) }

    func commit() throws { try replacement.take()?.commit() }

    func discard() { replacement = nil }
}
