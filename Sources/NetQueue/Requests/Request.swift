/// One request and the way to read its answer. It is a value: copy it, change it and send it any number of times.
///
///     let open = Request<[Todo]>("todos") { Query("done", false) }
///     let todos = try await client.send(open.with { Timeout(.seconds(5)) })
///
/// Making one never fails. Whatever is wrong with it is thrown when it is sent.
public struct Request<Value: Sendable>: Sendable {
    /// The method.
    public var method: HTTPMethod
    /// The path, relative to the client's base URL.
    public var path: RequestPath
    let parser: Parser<Value>
    var parts: Parts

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
        self.init(method, path, returning: .natural, parts: parts)
    }

    /// Makes a GET whose answer is decoded. `Data` and `String` take the body as it is.
    public init(_ path: RequestPath, @RequestBuilder parts: () throws -> Parts = { Parts() }) {
        self.init(.get, path, returning: .natural, parts: parts)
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

extension Request: Endpoint {
    /// The request itself, so that it can go wherever an endpoint can.
    public var request: Self { self }
}
