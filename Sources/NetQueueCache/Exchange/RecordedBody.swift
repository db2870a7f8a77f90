import FoundationEssentials
import NetQueueCore

/// Passes a body on as it arrives, and stores it on the way. One that is cut short or abandoned is never stored.
actor RecordedBody: BodyStream {
    /// What happens to a copy of the bytes.
    struct Recording {
        let writer: ChunkWriter
        /// Called once, with the whole body, or with nil if it could not be stored.
        let finish: @Sendable (StoredBody?) async -> Void
    }

    private var source: RawBody.AsyncIterator
    private let length: Int?
    private var recording: Recording?
    private var received = 0
    private var readAhead = Data()
    private var hasEnded = false

    init(_ body: RawBody, recording: Recording?) {
        source = body.makeAsyncIterator()
        length = body.length
        self.recording = recording
    }

    /// Reads about `limit` bytes now, so that a body which is cut short within them fails here, and returns all of it.
    func body(readingAhead limit: Int) async throws -> RawBody {
        while readAhead.count < limit, let chunk = try await next() { readAhead.append(chunk) }
        return hasEnded ? RawBody(readAhead) : RawBody(stream: self, length: length)
    }

    func read() async throws -> Data? {
        if readAhead.isEmpty { return try await next() }
        defer { readAhead = Data() }
        return readAhead
    }

    private func next() async throws -> Data? {
        if hasEnded { return nil }
        var iterator = source
        let chunk: Data?
        do {
            chunk = try await iterator.next()
            if chunk == nil, let length, received < length {
                throw RequestError(.connectionLost, "the response was cut short", mayHaveBeenSent: true)
            }
        } catch {
            recording = nil
            throw error
        }
        source = iterator
        received += chunk?.count ?? 0
        if let chunk, await recording?.writer.append(chunk) == false { await recording.take()?.finish(nil) }
        // A reader that knows the length need not ask again, so the last bytes wait until the body is stored.
        hasEnded = chunk == nil || received == length
        if hasEnded, let recording = recording.take() { await recording.finish(recording.writer.finish()) }
        return chunk
    }
}

extension RecordedBody {
    fileprivate func drain() async throws {
        while recording != nil { _ = try await next() }
    }
}

extension RawBody {
    /// Reads a body that nobody waits for, if that gets it stored.
    func finishRecording() async throws {
        if case .stream(let stream as RecordedBody) = content { try await stream.drain() }
    }
}
