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
        var request = wholeRequest
        request.parts = request.parts.overridden(by: Parts(parts))
        return request
    }

    /// The request, with a step that converts its result.
    public func map<New>(_ transform: @escaping @Sendable (Value) throws -> New) -> Request<New> {
        let request = wholeRequest
        return Request(request.method, request.path, returning: request.parser.map(transform)) { request.parts }
    }

    /// Sends the request with ``Client/current``.
    @discardableResult
    public func send() async throws -> Value { try await Client.current.send(self) }

    var wholeRequest: Request<Value> {
        var request = request
        request.parts = sharedParts.overridden(by: request.parts)
        return request
    }
}
