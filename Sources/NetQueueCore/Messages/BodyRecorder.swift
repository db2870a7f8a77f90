import FoundationEssentials
import Synchronization

/// Reads the start of a body and keeps it, so that the body can then be read again from its first byte.
final class BodyRecorder: BodyStream {
    /// Thrown to the first reader when the recorder has taken as many bytes, or as much time, as it may.
    fileprivate struct LimitReached: Error {}

    private struct State {
        var source: RawBody.AsyncIterator
        var recorded = Data()
        var end: Result<Void, any Error>?
    }

    /// What follows the recorded bytes: the rest of the source, or the error that ended it.
    private struct Remainder: BodyStream {
        let recorder: BodyRecorder

        func read() async throws -> Data? { try await recorder.readSource() }
    }

    private let length: Int?
    private let limit: Int
    private let deadline: ContinuousClock.Instant
    private let state: Mutex<State>

    init(_ body: RawBody, limit: Int, within duration: Duration) {
        length = body.length
        self.limit = limit
        deadline = .now + min(duration, .longest)
        state = Mutex(State(source: body.makeAsyncIterator()))
    }

    func read() async throws -> Data? {
        guard state.withLock({ $0.recorded.count }) <= limit, .now < deadline else { throw LimitReached() }
        let chunk = try await readSource()
        if let chunk { state.withLock { $0.recorded.append(chunk) } }
        return chunk
    }

    /// The whole body. It is in memory if it was read to its end.
    var rewound: RawBody {
        let (recorded, end) = state.withLock { ($0.recorded, $0.end) }
        if case .success = end { return RawBody(recorded) }
        let rest = RawBody(stream: Remainder(recorder: self))
        return RawBody(stream: JoinedStream([RawBody(recorded), rest]), length: length)
    }

    private func readSource() async throws -> Data? {
        var (source, end) = state.withLock { ($0.source, $0.end) }
        if let end { return try end.map { nil }.get() }
        defer { state.withLock { [source, end] in $0 = State(source: source, recorded: $0.recorded, end: end) } }
        do {
            let chunk = try await source.next()
            if chunk == nil { end = .success(()) }
            return chunk
        } catch {
            end = .failure(error)
            throw error
        }
    }
}

extension RawResponse {
    private static let endlessTypes = ["text/event-stream", "multipart/x-mixed-replace"]

    /// Whether the body is a series of events, each of which a reader wants as soon as it arrives.
    package var isEndlessStream: Bool {
        guard let type = headers[.contentType]?.lowercased() else { return false }
        return Self.endlessTypes.contains(where: type.hasPrefix)
    }

    /// Reads about `limit` bytes of the body into memory, for at most the request's `timeout`, and leaves the body
    /// ready to be read from its start. Returns false if it broke off, in which case its reader meets the error.
    package mutating func readAhead(upTo limit: Int, for request: RawRequest) async -> Bool {
        isEndlessStream ? true : await body.readAhead(upTo: limit, within: request.transfer.timeout)
    }
}

extension RawBody {
    /// Reads about `limit` bytes into memory, and leaves the body ready to be read from its start. Returns false if it
    /// broke off, in which case its reader meets the error.
    package mutating func readAhead(upTo limit: Int, within duration: Duration) async -> Bool {
        guard data == nil else { return true }
        let recorder = BodyRecorder(self, limit: limit, within: duration)
        defer { self = recorder.rewound }
        do {
            while try await recorder.read() != nil {}
            return true
        } catch {
            return error is BodyRecorder.LimitReached
        }
    }
}
