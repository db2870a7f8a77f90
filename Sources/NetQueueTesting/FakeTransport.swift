import FoundationEssentials
import NetQueueCore
import Synchronization

/// A transport that answers from a closure and remembers what it was asked.
///
///     let transport = FakeTransport { _ in RawResponse(status: 200, text: "[]") }
public final class FakeTransport: Transport {
    /// Produces the response to a request, or throws as a network would.
    public typealias Handler = @Sendable (RawRequest) async throws -> RawResponse

    private let state: Mutex<(handler: Handler, requests: [RawRequest])>

    /// Makes a transport that answers with `handler`.
    public init(_ handler: @escaping Handler) { state = Mutex((handler, [])) }

    /// Every request so far, in order, with its body in memory.
    public var requests: [RawRequest] { state.withLock { $0.requests } }

    /// Answers later requests with `handler`.
    public func answer(with handler: @escaping Handler) { state.withLock { $0.handler = handler } }

    /// Fails later requests as an unreachable server does.
    public func goOffline() {
        answer { throw RequestError(.offline, "connection refused", request: $0) }
    }

    /// Records the request and answers it.
    public func send(_ request: RawRequest) async throws -> RawResponse {
        var request = request
        request.body = RawBody(try await request.body.collect(upTo: .max))
        let handler = state.withLock { [request] state in
            state.requests.append(request)
            return state.handler
        }
        return try await handler(request)
    }
}

extension RawResponse {
    /// Makes a response whose body is text.
    public init(status: Int, headers: Headers = Headers(), text: String) {
        self.init(status: status, headers: headers, body: RawBody(Data(text.utf8)))
    }
}
