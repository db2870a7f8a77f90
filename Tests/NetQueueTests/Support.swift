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

    /// A client whose clock stands still, so that its cache never takes a test that runs slowly for a slow server.
    func client(caching cache: ResponseCache) throws -> Client {
        try client {
            cache
            Use(ManualClock())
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

/// A body whose chunks the test sends one by one. It counts the reads, and ends when the test finishes it.
final class ScriptedBody: BodyStream {
    private let channel = AsyncThrowingStream<Data, any Error>.makeStream()
    let reads = Recorder<Void>()

    func send(_ text: String) { channel.continuation.yield(Data(text.utf8)) }
    func finish() { channel.continuation.finish() }

    func read() async throws -> Data? {
        reads.add(())
        for try await chunk in channel.stream { return chunk }
        try Task.checkCancellation()
        return nil
    }
}

extension FakeTransport {
    /// Answers nothing until the request is cancelled.
    func hang() {
        answer { _ in
            try await Task.sleep(for: .seconds(3600))
            return RawResponse(status: 500)
        }
    }
}

extension LiveSequence.AsyncIterator {
    /// Skips values until one passes the test.
    @discardableResult
    func next(sourceLocation: SourceLocation = #_sourceLocation, where test: (Element) -> Bool) async throws -> Element
    {
        while true {
            let element = try #require(try await next(), sourceLocation: sourceLocation)
            if test(element) { return element }
        }
    }
}

/// A server with one list, whose text is the number of writes that it has taken.
final class CountingServer: Sendable {
    let transport = FakeTransport()
    private let headers: Headers
    private let writes = Recorder<Void>()

    init(cacheControl: String = "max-age=3600") {
        headers = [.cacheControl: cacheControl]
        goOnline()
    }

    var reads: Int { transport.requests.count { $0.method == .get } }

    func goOnline() {
        transport.answer { [headers, writes] request in
            if request.method == .get {
                return RawResponse(status: 200, headers: headers, text: "\(writes.items.count)")
            }
            if request.url.target.hasSuffix("refused") { return RawResponse(status: 422) }
            return RawResponse(status: request.url.target.hasSuffix("gone") ? 404 : 200, text: "\(writes.add(()))")
        }
    }
}
