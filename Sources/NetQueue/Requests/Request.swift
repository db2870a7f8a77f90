/// One request and the way to read its answer. It is a value: copy it, change it and send it any number of times.
///
///     let open = Request<[Todo]>("todos") { Query("done", false) }
///     let todos = try await client.send(open.with { Timeout(.seconds(5)) })
///
/// Making one never fails. Whatever is wrong with it is thrown when it is sent.
public struct Request<Value: Sendable>: Endpoint, Sendable {
    /// The method.
    public var method: HTTPMethod
    /// The path, relative to the client's base URL.
    public var path: RequestPath
    let parser: Parser<Value>
    var parts: Parts

    /// The request itself, so that it can go wherever an endpoint can.
    public var request: Self { self }

    /// Makes a request whose answer is read by `parser`.
    public init(
        _ method: HTTPMethod, _ path: RequestPath, returning parser: Parser<Value>,
        @RequestBuilder parts: () throws -> Parts = { Parts() }
    ) {
        self.method = method
        self.path = path
        self.parser = parser
        self.parts = Parts(parts)
    }

    /// Makes a GET whose answer is read by `parser`.
    public init(
        _ path: RequestPath, returning parser: Parser<Value>, @RequestBuilder parts: () throws -> Parts = { Parts() }
    ) {
        self.init(.get, path, returning: parser, parts: parts)
    }
}

extension Request where Value: Decodable {
    /// Makes a request whose answer is decoded. `Data` and `String` take the body as it is.
    public init(_ method: HTTPMethod, _ path: RequestPath, @RequestBuilder parts: () throws -> Parts = { Parts() }) {
        self.init(method, path, returning: .automatic, parts: parts)
    }

    /// Makes a GET whose answer is decoded. `Data` and `String` take the body as it is.
    public init(_ path: RequestPath, @RequestBuilder parts: () throws -> Parts = { Parts() }) {
        self.init(.get, path, returning: .automatic, parts: parts)
    }
}

extension Request where Value == Void {
    /// Makes a request whose answer only has to be a success.
    public init(_ method: HTTPMethod, _ path: RequestPath, @RequestBuilder parts: () throws -> Parts = { Parts() }) {
        self.init(method, path, returning: .empty, parts: parts)
    }

    /// Makes a GET whose answer only has to be a success.
    public init(_ path: RequestPath, @RequestBuilder parts: () throws -> Parts = { Parts() }) {
        self.init(.get, path, returning: .empty, parts: parts)
    }
}

/// One operation of a service, with a name and a typed result.
///
///     struct RenameTodo: Endpoint {
///         let id: Int
///         let title: String
///
///         var request: Request<Todo> {
///             Request(.patch, "todos/\(id)") { Body.json(["title": title]) }
///         }
///     }
public protocol Endpoint<Value>: Sendable {
    /// What a successful answer is read as.
    associatedtype Value: Sendable

    /// The request to send.
    var request: Request<Value> { get }

    /// Parts that a family of endpoints has in common. They win over the client's, and lose to the request's.
    @RequestBuilder var sharedParts: Parts { get }
}

extension Endpoint {
    /// No parts.
    public var sharedParts: Parts { Parts() }

    /// The request, with more parts that win over its own.
    public func with(@RequestBuilder _ parts: () throws -> Parts) -> Request<Value> {
        var request = mergedRequest
        request.parts = request.parts.overridden(by: Parts(parts))
        return request
    }

    /// The request, with a step that converts its result.
    public func map<New>(_ transform: @escaping @Sendable (Value) throws -> New) -> Request<New> {
        let request = mergedRequest
        return Request(request.method, request.path, returning: request.parser.map(transform)) { request.parts }
    }

    /// Sends the request with ``Client/current``.
    @discardableResult
    public func send() async throws -> Value { try await Client.current.send(self) }

    /// The request, with `sharedParts` beneath its own parts.
    var mergedRequest: Request<Value> {
        var request = request
        request.parts = sharedParts.overridden(by: request.parts)
        return request
    }
}
