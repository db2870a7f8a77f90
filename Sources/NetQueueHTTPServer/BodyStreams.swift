internal import CMicroHTTPD
import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem

/// A large or chunked request body, as the handler reads it. The connection is suspended while the buffer is full, so
/// the client sends no faster than the handler reads.
///
/// `@unchecked Sendable` because it is confined to the event loop; ``read()`` hops there first.
final class RequestBodyStream: BodyStream, @unchecked Sendable {
    enum NextStep {
        case readMore
        case complete
        /// The body is discarded before any of it was read, and is not worth draining.
        case respondWithoutReading
        /// The body is discarded, and too much of it has come to go on draining it.
        case respondAndClose
    }

    static let truncated = HTTPProblem(status: 400, detail: "the client left before it had sent the whole body")
    private static let discarded = HTTPProblem(status: 500, detail: "the request was answered before its body was read")
    private static let bufferSize = 256 << 10

    /// Set once the body has passed its limit.
    private(set) var refusal: HTTPProblem?

    private let connection: ServerConnection
    private let loop: EventLoop
    private let length: Int?
    private let awaitsContinue: Bool
    private var buffer = Data()
    private var received = 0
    private var dropped = 0
    /// Until this is set, libmicrohttpd has neither sent `100 Continue` nor read any of the body.
    private var hasBegun = false
    private var isComplete = false
    private var failure: HTTPProblem?
    private var reader: CheckedContinuation<Data?, any Error>?

    init(length: Int?, headers: Headers, on connection: ServerConnection) {
        self.length = length
        awaitsContinue = headers[.expect]?.equalsIgnoringCase("100-continue") ?? false
        self.connection = connection
        loop = connection.driver.loop
    }

    func read() async throws -> Data? {
        try await withTaskCancellationHandler {
            try await withCheckedThrowingContinuation { continuation in
                if loop.isCurrent { fulfill(continuation) } else { loop.execute { self.fulfill(continuation) } }
            }
        } onCancel: {
            loop.execute { self.fail(with: Self.truncated) }
        }
    }

    /// Takes a chunk from libmicrohttpd. The first call has none, and an empty chunk after it ends the body.
    func advance(with chunk: UnsafeRawBufferPointer) -> NextStep {
        let limits = connection.driver.limits
        if !hasBegun {
            if failure != nil, awaitsContinue || length ?? 0 > ServerLimits.maxDrainedBody {
                return .respondWithoutReading
            }
            hasBegun = true
            return .readMore
        }
        if chunk.isEmpty {
            isComplete = true
            if let reader = reader.take() { fulfill(reader) }
            return .complete
        }
        received += chunk.count
        if received > limits.body, refusal == nil {
            refusal = limits.bodyTooLarge
            fail(with: limits.bodyTooLarge)
        }
        if failure != nil {
            dropped += chunk.count
            return dropped > ServerLimits.maxDrainedBody ? .respondAndClose : .readMore
        }
        buffer.append(contentsOf: chunk)
        if let reader = reader.take() { fulfill(reader) }
        if buffer.count >= Self.bufferSize { connection.suspend() }
        return .readMore
    }

    /// Drops the rest of the body, once the handler has responded.
    func discard() { fail(with: Self.discarded) }

    func fail(with problem: HTTPProblem) {
        guard failure == nil, !isComplete else { return }
        failure = problem
        buffer = Data()
        reader.take()?.resume(throwing: problem)
    }

    /// Completes a read with what is buffered, or keeps it waiting for the next chunk.
    private func fulfill(_ continuation: CheckedContinuation<Data?, any Error>) {
        loop.preconditionIsCurrent()
        if let failure { return continuation.resume(throwing: failure) }
        if !buffer.isEmpty {
            continuation.resume(returning: exchange(&buffer, with: Data()))
        } else if isComplete {
            continuation.resume(returning: nil)
        } else {
            exchange(&reader, with: continuation)?.resume(throwing: CancellationError())
        }
        if !isComplete { connection.resume() }
    }
}

/// Streams a response body into libmicrohttpd, no faster than the client reads it. The task of a ``PendingRequest``
/// drives it, on the event loop.
final class ResponseBodyPump {
    private enum State {
        case streaming
        case complete
        case failed
    }

    private let connection: ServerConnection
    private var state = State.streaming
    private var unsent = Data()
    private var isSuspended = false
    private var producer: CheckedContinuation<Void, Never>?

    init(on connection: ServerConnection) { self.connection = connection }

    /// Reads `body` to its end, staying at most one chunk ahead of libmicrohttpd.
    func pump(_ body: RawBody) async {
        var remaining = body.length ?? .max
        var last = Data()
        do {
            for try await chunk in body where !chunk.isEmpty {
                guard chunk.count <= remaining else { return finish(as: .failed) }
                remaining -= chunk.count
                // The last chunk is held until the source ends without error, so a failed body never looks whole.
                if remaining == 0 { last = chunk } else { await enqueue(chunk) }
                if state != .streaming { return }
            }
            await enqueue(last)
            finish(as: body.length == nil || remaining == 0 ? .complete : .failed)
        } catch {
            finish(as: .failed)
        }
    }

    /// Implements `MHD_ContentReaderCallback`: returns a byte count, 0 for nothing yet, or an end marker.
    func copyChunk(into space: UnsafeMutableRawBufferPointer) -> Int {
        if !unsent.isEmpty {
            let count = min(space.count, unsent.count)
            unsent.prefix(count).withUnsafeBytes { space.copyMemory(from: $0) }
            unsent = unsent.dropFirst(count)
            if unsent.isEmpty { producer.take()?.resume() }
            return count
        }
        switch state {
        case .streaming:
            isSuspended = true
            connection.suspend()
            return 0
        case .complete:
            return nq_end_of_stream
        case .failed:
            if connection.isHTTP10 { resetConnection() }
            return nq_end_with_error
        }
    }

    func cancel() {
        state = .failed
        unsent = Data()
        isSuspended = false
        producer.take()?.resume()
    }

    /// Waits until the previous chunk has been copied out, and then puts this one in its place.
    private func enqueue(_ chunk: Data) async {
        if !unsent.isEmpty { await withCheckedContinuation { producer = $0 } }
        guard state == .streaming else { return }
        unsent = chunk
        resumeConnection()
    }

    private func finish(as ending: State) {
        if state == .streaming { state = ending }
        resumeConnection()
    }

    private func resumeConnection() {
        if exchange(&isSuspended, with: false) { connection.resume() }
    }

    /// Sends a TCP reset, by connecting to `AF_UNSPEC` (see connect(2)). HTTP/1.0 has no chunked framing, so an orderly
    /// close would look like the end of the body.
    private func resetConnection() {
        var unspecified = sockaddr()
        _ = connect(connection.socket, &unspecified, socklen_t(MemoryLayout<sockaddr>.size))
    }
}
