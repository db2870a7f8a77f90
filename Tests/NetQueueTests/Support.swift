import FoundationEssentials
import NetQueue
import NetQueueTesting
import Synchronization
import Testing

struct Todo: Codable, Equatable, Sendable {
    let id: Int
    let title: String
}

struct TodoError: ServerError {
    let message: String
}

struct RenameTodo: DurableEndpoint, Equatable {
    let id: Int
    let title: String

    var request: Request<Todo> {
        Request(.patch, "todos/\(id)") {
            Body.json(["title": title])
            ErrorBody(TodoError.self, at: "error")
        }
    }
}

let tea = Todo(id: 7, title: "Tea")
let teaJSON = #"{"id":7,"title":"Tea"}"#

extension FakeTransport {
    convenience init(_ status: Int = 200, headers: Headers = Headers(), text: String = "") {
        self.init { _ in RawResponse(status: status, headers: headers, text: text) }
    }

    /// Gives each answer in turn, and then the last one again.
    convenience init(script: [Result<RawResponse, RequestError>]) {
        let served = Recorder<Void>()
        self.init { _ in try script[min(served.add(()), script.count) - 1].get() }
    }

    func client(name: String? = nil, @RequestBuilder _ parts: () throws -> Parts = { Parts() }) throws -> Client {
        try Client("https://shop.example/api", name: name) {
            Use(self)
            try parts()
        }
    }

    var last: RawRequest { get throws { try #require(requests.last) } }
    var targets: [String] { requests.map(\.url.target) }
}

extension RawBody {
    var text: String? { data.map { String(decoding: $0, as: UTF8.self) } }
}

/// What a request looks like when it reaches the transport.
func sent(_ endpoint: some Endpoint, @RequestBuilder by parts: () throws -> Parts = { Parts() }) async throws
    -> RawRequest
{
    let transport = FakeTransport(text: teaJSON)
    try await transport.client(parts).send(endpoint)
    return try transport.last
}

/// The result of a request that is answered with `body`.
func received<Value>(_ body: String, headers: Headers = Headers(), by request: Request<Value>) async throws -> Value {
    try await FakeTransport(headers: headers, text: body).client().send(request)
}

func failure(
    sourceLocation: SourceLocation = #_sourceLocation, of work: () async throws -> some Any
) async throws -> RequestError {
    try await #require(throws: RequestError.self, sourceLocation: sourceLocation) { _ = try await work() }
}

final class Recorder<Item: Sendable>: Sendable {
    private let state = Mutex<[Item]>([])

    var items: [Item] { state.withLock { $0 } }

    /// Returns how many there now are.
    @discardableResult
    func add(_ item: Item) -> Int {
        state.withLock { items in
            items.append(item)
            return items.count
        }
    }
}

final class ChunkStream: BodyStream {
    private let unread: Mutex<ArraySlice<Data>>
    private let ending: RequestError?

    init(_ chunks: [Data], endingWith ending: RequestError? = nil) {
        unread = Mutex(chunks[...])
        self.ending = ending
    }

    convenience init(_ texts: String..., endingWith ending: RequestError? = nil) {
        self.init(texts.map { Data($0.utf8) }, endingWith: ending)
    }

    func read() async throws -> Data? {
        if let chunk = unread.withLock({ $0.popFirst() }) { return chunk }
        if let ending { throw ending }
        return nil
    }
}
