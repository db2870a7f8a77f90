/// The one path by which every request is sent, whether it comes from an app, the gateway or the queue.
package struct RequestExecutor: Transport {
    private let entry: any Transport

    /// Builds the pipeline. A request passes the steps in the order of these parameters.
    ///
    /// Cookies and auth sit inside redirects, so each hop gets only what its own origin may have. Auth sits below
    /// the cache, so an expired token never stops an offline read. Below them all, a request's own portal check and
    /// answer rules settle what an answer means before any step acts on it.
    package init(
        middleware: [any Middleware] = [],
        retry: (any Middleware)? = nil,
        redirects: RedirectPolicy? = nil,
        decompression: (any Middleware)? = nil,
        cookies: (any Middleware)? = nil,
        cache: (any Middleware)? = nil,
        auth: (any Middleware)? = nil,
        transport: any Transport
    ) {
        let steps = middleware + [retry, redirects, decompression, cookies, cache, auth].compactMap { $0 }
        entry = steps.reversed().reduce(ResponseClassifier(transport: transport)) {
            MiddlewareChain(step: $1, next: $0)
        }
    }

    package func send(_ request: RawRequest) async throws -> RawResponse { try await entry.send(request) }
}

/// One step together with the rest of the pipeline, which is the `next` of the step before it.
private struct MiddlewareChain: Transport {
    let step: any Middleware
    let next: any Transport

    func send(_ request: RawRequest) async throws -> RawResponse { try await step.send(request, next: next) }
}

/// Runs a request's portal check and answer rules, if it has any.
private struct ResponseClassifier: Transport {
    let transport: any Transport

    func send(_ request: RawRequest) async throws -> RawResponse {
        let validating = ValidatingTransport(transport: transport)
        let next: any Transport =
            request.answerRules.isEmpty ? validating : MiddlewareChain(step: AnswerRuleStep(), next: validating)
        guard let portalCheck = request.portalCheck else { return try await next.send(request) }
        return try await portalCheck.send(request, next: next)
    }
}

/// Validates a request after every step, so that none can inject a line break, whatever the transport.
private struct ValidatingTransport: Transport {
    let transport: any Transport

    func send(_ request: RawRequest) async throws -> RawResponse {
        try request.checkMaySend()
        do {
            try request.validate()
        } catch {
            throw RequestError(.invalidRequest, error.description, request: request)
        }
        return try await transport.send(request)
    }
}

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
