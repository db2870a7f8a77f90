import FoundationEssentials
import NetQueueSystem
import Synchronization

extension BlockingExecutor {
    private static let forFiles = Mutex<BlockingExecutor?>(nil)

    /// The executor on which bodies are read from files and written to them. Syncing belongs elsewhere.
    package static func files() throws -> BlockingExecutor {
        try forFiles.withLock { instance in
            let executor = try instance ?? BlockingExecutor(name: "netqueue-files")
            instance = executor
            return executor
        }
    }
}

/// Reads part of a file as a body.
final class FileStream: BodyStream {
    private static let chunkSize = 256 << 10

    private let file: File
    private let unread: Mutex<Range<Int>>

    init(_ file: File, range: Range<Int>) {
        self.file = file
        unread = Mutex(range)
    }

    func read() async throws -> Data? {
        let range = unread.withLock { unread in
            defer { unread = unread.dropFirst(Self.chunkSize) }
            return unread.prefix(Self.chunkSize)
        }
        if range.isEmpty { return nil }
        let chunk = try await BlockingExecutor.files().run {
            try self.file.read(at: range.lowerBound, count: range.count)
        }
        guard chunk.count == range.count else {
            throw InputError("\(file.path) became shorter while it was being read")
        }
        return chunk
    }
}
