import FoundationEssentials
import NetQueue
import NetQueueTesting

// This target uses the public API from the main actor, as an app with a user interface does. Most of what it checks
// is that it compiles: every block here touches main-actor state, and every iterator is kept in it.

struct Todo: Codable, Equatable, Sendable, Storable {
    let id: Int
    let title: String

    var label: String { String(id) }
}

struct TodoError: ServerError {
    let message: String
}

struct ListTodos: Endpoint {
    var request: Request<[Todo]> { Request("todos") }
    var sharedParts: Parts { Parts.json }
}

struct AddTodo: DurableEndpoint {
    let title: String

    var request: Request<Todo> { Request(.post, "todos") { Body.json(["title": title]) } }
}

let milk = Todo(id: 7, title: "Milk")

/// The state of a screen, which is not `Sendable` but for its actor.
@MainActor final class Screen {
    var title = "Milk"
    var shown: [String] = []
    var pages: Pages<[Todo]>.AsyncIterator?
    var updates: LiveSequence<Response<[Todo]>>.AsyncIterator?

    func show(_ values: Any...) { shown.append(values.map { "\($0)" }.joined(separator: " ")) }
}

/// A to-do server, with a log and a feed.
func makeServer() -> FakeTransport {
    FakeTransport { request in
        let todo = #"{"id":7,"title":"Milk"}"#
        switch (request.method, request.url.target.prefix { $0 != "?" }) {
        case (.get, "/todos"):
            return RawResponse(status: 200, headers: ["Link": "</more>; rel=next"], text: "[\(todo)]")
        case (_, "/more"): return RawResponse(status: 200, text: "[]")
        case (_, "/log"): return RawResponse(status: 200, text: "one\ntwo\n")
        case (_, "/refused"): return RawResponse(status: 422, text: #"{"message":"no"}"#)
        case (_, "/feed") where request.headers.contains("Last-Event-ID"): return RawResponse(status: 204)
        case (_, "/feed"):
            let text = "retry: 1\nid: 1\ndata: hello\n\n"
            return RawResponse(status: 200, headers: [.contentType: "text/event-stream"], text: text)
        default: return RawResponse(status: 200, text: todo)
        }
    }
}

struct Stamp: Middleware, Retrier, BodyStream, Codec {
    let mediaType = MediaType.json

    func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse { try await next.send(request) }
    func read() -> Data? { nil }
    func encode(_ value: some Encodable) throws -> Data { try JSONEncoder().encode(value) }

    func advice(on attempt: FailedAttempt) -> RetryAdvice? {
        attempt.number == 1 && attempt.error != nil ? .retry(with: attempt.request) : .stop
    }

    func decode<Value: Decodable>(_ type: Value.Type, from data: Data) throws -> Value {
        try JSONDecoder().decode(type, from: data)
    }
}
