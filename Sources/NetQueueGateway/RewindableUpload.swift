import FoundationEssentials
import NetQueueCore
import NetQueueHTTPServer
import NetQueueSystem

/// The body of a gateway's write. It is copied to a file while it streams to the server, so that it can be read again
/// if the write has to be queued.
actor RewindableUpload {
    private static let chunkSize = 256 << 10

    /// One pass over the body, from its start.
    private actor Reader: BodyStream {
        private let upload: RewindableUpload
        private var offset = 0

        init(upload: RewindableUpload) { self.upload = upload }

        func read() async throws -> Data? {
            let chunk = try await upload.read(at: offset)
            offset += chunk?.count ?? 0
            return chunk
        }
    }

    private var source: RawBody.AsyncIterator
    /// An unlinked file, so a crash leaves nothing behind. If writing it fails, the first reader still gets every byte.
    private var copy: Result<any AppendOnlyFile, any Error>
    private var received = 0
    private var latest = Data()
    private var hasEnded = false
    /// Reads the next chunk. It is a separate task, so that cancelling a transfer in mid-read loses no bytes.
    private var receiving: Task<Void, any Error>?

    private init(_ body: RawBody, copy: Result<any AppendOnlyFile, any Error>) {
        source = body.makeAsyncIterator()
        self.copy = copy
    }

    /// Returns a replayable body. One of unknown length is received in full first, to learn its length.
    static func wrap(_ body: RawBody, in folder: ScratchFolder) async throws -> RawBody {
        if body.isReplayable { return body }
        let copy = try await BlockingExecutor.files().run { Result { try folder.makeFile() } }
        let upload = RewindableUpload(body, copy: copy)
        let length = if let length = body.length { length } else { try await upload.receiveAll() }
        return RawBody(length: length) { Reader(upload: upload) }
    }

    private func receiveAll() async throws -> Int {
        while !hasEnded {
            _ = try copy.get()
            try await receive()
        }
        return received
    }

    private func read(at offset: Int) async throws -> Data? {
        while offset == received {
            if hasEnded { return nil }
            try await receive()
        }
        if offset == received - latest.count { return latest }
        let file = try copy.get()
        let count = min(received - offset, Self.chunkSize)
        let chunk = try await BlockingExecutor.files().run { try file.read(at: offset, count: count) }
        guard chunk.count == count else { throw HTTPProblem(status: 500, detail: "the copy of the body was cut short") }
        return chunk
    }

    /// Waits for the next chunk. A failed task stays in `receiving`, so every later reader gets its error.
    private func receive() async throws {
        let task = receiving ?? Task { try await self.receiveChunk() }
        receiving = task
        try await task.value
    }

    private func receiveChunk() async throws {
        var iterator = source
        let chunk = try await iterator.next()
        source = iterator
        if let chunk { await append(chunk) } else { hasEnded = true }
        receiving = nil
    }

    private func append(_ chunk: Data) async {
        do {
            let file = try copy.get()
            try await BlockingExecutor.files().run { try file.write(chunk) }
        } catch {
            copy = .failure(error)
        }
        latest = chunk
        received += chunk.count
    }
}
