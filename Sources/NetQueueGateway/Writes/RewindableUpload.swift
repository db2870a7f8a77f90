import FoundationEssentials
import NetQueueCore
import NetQueueHTTPServer
import NetQueueSystem

/// A caller's body that streams to the server and is copied to a file on the way, in case it has to be queued.
actor RewindableUpload {
    private static let chunkSize = 256 << 10

    private struct Reader: BodyStream {
        let upload: RewindableUpload
        let cursor = Cursor()

        func read() async throws -> Data? { try await upload.read(cursor) }
    }

    /// One reader's place.
    private actor Cursor {
        var offset = 0

        func advance(by count: Int) { offset += count }
    }

    private var source: RawBody.AsyncIterator
    /// The copy has no name, so that no crash can leave it behind. If it fails, the first reader still gets all.
    private var copy: Result<File, any Error>
    private var received = 0
    private var latest = Data()
    private var hasEnded = false
    /// Its own task, since a transfer that is cancelled in mid-read must not lose the caller's bytes.
    private var receiving: Task<Void, any Error>?

    private init(_ body: RawBody, copy: Result<File, any Error>) {
        source = body.makeAsyncIterator()
        self.copy = copy
    }

    /// The same body, in a form that can be read again. One of unknown length is taken in whole, to learn it.
    static func wrap(_ body: RawBody, in folder: String) async throws -> RawBody {
        if body.isReplayable { return body }
        let copy = try await BlockingExecutor.files().run { Result { try File.nameless(in: folder) } }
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

    private func read(_ cursor: Cursor) async throws -> Data? {
        let offset = await cursor.offset
        while offset == received {
            if hasEnded { return nil }
            try await receive()
        }
        var chunk = latest
        if offset != received - latest.count {
            let (file, count) = (try copy.get(), min(received - offset, Self.chunkSize))
            chunk = try await BlockingExecutor.files().run { try file.read(at: offset, count: count) }
            guard chunk.count == count else {
                throw HTTPProblem(status: 500, detail: "the copy of the body was cut short")
            }
        }
        await cursor.advance(by: chunk.count)
        return chunk
    }

    /// A failure stays in `receiving`, for every later reader.
    private func receive() async throws {
        let task =
            receiving
            ?? Task(executorPreference: EventLoop.background) { try await self.receiveChunk() }
        receiving = task
        try await task.value
    }

    private func receiveChunk() async throws {
        var iterator = source
        let chunk = try await iterator.next()
        source = iterator
        if let chunk { await keep(chunk) } else { hasEnded = true }
        receiving = nil
    }

    private func keep(_ chunk: Data) async {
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
