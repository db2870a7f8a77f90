import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// A request's body, read from the client no faster than its handler takes it.
///
/// Unchecked because it is confined to the loop, to which ``read()`` goes first.
final class RequestBodyStream: BodyStream, @unchecked Sendable {
    /// What a call from the library amounts to.
    enum Progress {
        case wantsMore
        case complete
        /// The body is unwanted, and none of it has been asked for.
        case declined
        /// The body is unwanted, and there is too much of it to wait for its end.
        case overflowing
    }

    static let cutShort = HTTPProblem(status: 400, detail: "the client left before it had sent the whole body")
    private static let unwanted = HTTPProblem(status: 500, detail: "the request was answered before its body was read")
    private static let bufferSize = 256 << 10

    let length: Int?
    /// Set once the body has passed its limit.
    private(set) var refusal: HTTPProblem?

    private let connection: ServerConnection
    private let loop: EventLoop
    private let awaitsContinue: Bool
    private var buffer = Data()
    private var received = 0
    private var dropped = 0
    /// Until this is set, the library has neither sent `100 Continue` nor read any of the body.
    private var hasBegun = false
    private var isComplete = false
    private var failure: HTTPProblem?
    private var reader: CheckedContinuation<Data?, any Error>?

    init(framing: ServerLimits.Framing, headers: Headers, on connection: ServerConnection) {
        length = if case .length(let length) = framing { length } else { nil }
        awaitsContinue = headers[.expect]?.equalsIgnoringCase("100-continue") ?? false
        self.connection = connection
        loop = connection.engine.loop
    }

    func read() async throws -> Data? {
        try await withTaskCancellationHandler {
            try await withCheckedThrowingContinuation { continuation in
                if loop.isCurrent { serve(continuation) } else { loop.execute { self.serve(continuation) } }
            }
        } onCancel: {
            loop.execute { self.fail(with: Self.cutShort) }
        }
    }

    func advance(with piece: UnsafeRawBufferPointer) -> Progress {
        let limits = connection.engine.limits
        if !hasBegun {
            if failure != nil, awaitsContinue || length ?? 0 > limits.drain { return .declined }
            hasBegun = true
            return .wantsMore
        }
        if piece.isEmpty {
            isComplete = true
            if let reader = reader.take() { serve(reader) }
            return .complete
        }
        received += piece.count
        if received > limits.body, refusal == nil {
            refusal = limits.bodyTooLarge
            fail(with: limits.bodyTooLarge)
        }
        if failure != nil {
            dropped += piece.count
            return dropped > limits.drain ? .overflowing : .wantsMore
        }
        buffer.append(contentsOf: piece)
        if let reader = reader.take() { serve(reader) }
        if buffer.count >= Self.bufferSize { connection.suspend() }
        return .wantsMore
    }

    /// The handler has answered. What has not arrived by now is dropped.
    func decline() { fail(with: Self.unwanted) }

    func fail(with problem: HTTPProblem) {
        guard failure == nil, !isComplete else { return }
        failure = problem
        buffer = Data()
        reader.take()?.resume(throwing: problem)
    }

    private func serve(_ continuation: CheckedContinuation<Data?, any Error>) {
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
