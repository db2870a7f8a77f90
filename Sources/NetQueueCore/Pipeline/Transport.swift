/// Something that turns a request into a response: a network stack, or the rest of a pipeline.
public protocol Transport: Sendable {
    /// Sends one request and returns once the response's headers have arrived.
    ///
    /// A network stack follows no redirects, keeps no cookies and decodes no content. It throws ``RequestError``,
    /// with a truthful `mayHaveBeenSent`, or `CancellationError`. It refuses ``TransferOptions`` that it cannot honour.
    func send(_ request: RawRequest) async throws -> RawResponse
}

/// A step that sees each request on its way out, and its response on the way back.
///
///     struct Stamp: Middleware {
///         func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
///             var request = request
///             request.headers["X-Till"] = "7"
///             return try await next.send(request)
///         }
///     }
public protocol Middleware: Sendable {
    /// Produces the response, usually by passing the request to `next`.
    func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse
}
