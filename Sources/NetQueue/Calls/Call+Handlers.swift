import Dispatch

/// Where handlers run unless they name a queue. A Linux program may never drain the main one.
private let callbacks = DispatchQueue(label: "netqueue.callbacks")

extension Call {
    /// Calls `handler` when the call begins.
    @discardableResult
    public func onStart(on queue: DispatchQueue? = nil, _ handler: @escaping @Sendable () -> Void) -> Self {
        handle(on: queue) { if case .started = $0 { handler() } }
    }

    /// Calls `handler` as bytes move.
    @discardableResult
    public func onProgress(on queue: DispatchQueue? = nil, _ handler: @escaping @Sendable (TransferProgress) -> Void)
        -> Self
    {
        handle(on: queue) { if case .progress(let progress) = $0 { handler(progress) } }
    }

    /// Calls `handler` with the record of each request.
    @discardableResult
    public func onTrace(on queue: DispatchQueue? = nil, _ handler: @escaping @Sendable (Trace) -> Void) -> Self {
        handle(on: queue) { if case .trace(let trace) = $0 { handler(trace) } }
    }

    /// Calls `handler` with the result, if there is one.
    @discardableResult
    public func onSuccess(on queue: DispatchQueue? = nil, _ handler: @escaping @Sendable (Value) -> Void) -> Self {
        handle(on: queue) { if case .finished(.success(let value)) = $0 { handler(value) } }
    }

    /// Calls `handler` with the error, if the call fails or is cancelled.
    @discardableResult
    public func onFailure(on queue: DispatchQueue? = nil, _ handler: @escaping @Sendable (any Error) -> Void) -> Self {
        handle(on: queue) { if case .finished(.failure(let error)) = $0 { handler(error) } }
    }

    /// Calls `handler` when the call ends, however it ends.
    @discardableResult
    public func onCompletion(
        on queue: DispatchQueue? = nil, _ handler: @escaping @Sendable (Result<Value, any Error>) -> Void
    ) -> Self {
        handle(on: queue) { if case .finished(let result) = $0 { handler(result) } }
    }

    private func handle(on queue: DispatchQueue?, _ handler: @escaping Listener) -> Self {
        listen(on: queue ?? callbacks, handler)
        return self
    }
}
