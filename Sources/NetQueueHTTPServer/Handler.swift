import NetQueueCore

/// What a handler is given: a request as the client sent it.
package struct ServerRequest: Sendable {
    package var method: HTTPMethod
    /// The path and query, not decoded.
    package var target: String
    /// Every header line, in order, hop-by-hop ones included.
    package var headers: Headers
    /// In memory if it is small and its length was declared. Otherwise it streams, and throws if it is cut short.
    package var body = RawBody.empty
    let client: ClientSocket

    /// The target without its query, not decoded.
    package var path: String { target.cut(at: "?")?.before ?? target }

    /// The segments of the path, percent-decoded, without empty ones.
    package var pathSegments: [String] {
        path.fields(separatedBy: "/").filter { !$0.isEmpty }.map {
            String(decoding: $0.utf8.percentDecoded, as: UTF8.self)
        }
    }

    /// Whether the client has disconnected. Each read of this makes a system call.
    package var hasCallerLeft: Bool { client.hasLeft }
}

/// What a handler returns: how the response to a request will come.
///
/// A response's framing comes from its body. `Content-Length` counts only on a response to HEAD and on a 304, which
/// end their connection if they have no length to give.
package enum ServerReply {
    /// The response is ready now. The server sends it without a task or an allocation.
    case ready(PreparedResponse)
    /// The handler will call its ``Responder`` once, from any thread. The server starts no task.
    ///
    /// If the handler has started a task of its own, the server cancels it when the client disconnects.
    case later(cancelling: Task<Void, Never>?)
    /// The server runs the closure in a task on the event loop, and cancels it if the client disconnects.
    ///
    /// Only this kind of response may stream its body. An error becomes an ``HTTPProblem``.
    case task(@Sendable () async throws -> RawResponse)
}

/// The callback through which a handler answers after it has returned ``ServerReply/later(cancelling:)``.
///
/// It is a plain value, so a request that does not use it pays nothing for it.
package struct Responder: Sendable {
    let connection: ServerConnection
    /// Which of the connection's requests this answers, so that a stray call cannot answer a later one.
    let requestNumber: Int

    /// Sends a response whose body is in memory. Any thread may call this; `makeResponse` runs on the event loop.
    package func send(_ makeResponse: @escaping @Sendable () -> RawResponse) {
        connection.driver.loop.execute {
            connection.pendingRequest(numbered: requestNumber)?.answer(with: makeResponse())
        }
    }

    /// Answers as ``ServerReply/task(_:)`` does, for a handler that finds only later that it needs a task.
    package func startTask(_ respond: @escaping @Sendable () async throws -> RawResponse) {
        connection.driver.loop.execute { connection.pendingRequest(numbered: requestNumber)?.startTask(respond) }
    }
}
