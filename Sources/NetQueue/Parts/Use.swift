/// Puts code of your own into the path of a request.
public struct Use: RequestPart {
    /// What this part stands for.
    public let parts: Parts

    /// Adds a step around the request. A client's steps run outside a request's.
    public init(_ middleware: some Middleware) {
        // The cache and the cookie jar have their own places in the pipeline.
        parts = (middleware as? any RequestPart)?.parts ?? .change { $0.pipeline.route.middleware.append(middleware) }
    }

    /// Replaces the network stack.
    public init(_ transport: some Transport) { parts = .change { $0.pipeline.route.transport = transport } }

    /// Adds a retrier, which is asked before those from further out. Without ``Retry`` it gets 3 attempts.
    public init(_ retrier: some Retrier) { parts = .change { $0.pipeline.retriers.insert(retrier, at: 0) } }

    /// Replaces the clock that times retries and traces.
    public init(_ clock: some TimeSource) { parts = .change { $0.pipeline.clock = clock } }
}
