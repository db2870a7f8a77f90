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

extension Call {
    /// A call that goes on from this one's result. A failure skips `next`.
    @discardableResult
    public func then<New>(_ next: @escaping @Sendable (Value) async throws -> New) -> Call<New> {
        followed { try await next(self.value) }
    }

    /// A call that recovers from this one's failure. Cancellation is not recovered from.
    @discardableResult
    public func `catch`(_ recover: @escaping @Sendable (any Error) async throws -> Value) -> Call<Value> {
        followed {
            do {
                return try await self.value
            } catch let error where !(error is CancellationError) {
                return try await recover(error)
            }
        }
    }

    private func followed<New>(by work: @escaping @Sendable () async throws -> New) -> Call<New> {
        let follower = Call<New>(brake: brake, cancelSource: { self.cancel() }, work: { _ in try await work() })
        listen(on: relay) { event in
            follower.start()
            if case .progress(let progress) = event { follower.emit(.progress(progress)) }
            if case .trace(let trace) = event { follower.emit(.trace(trace)) }
        }
        return follower
    }
}

extension Client {
    /// Sends a request without waiting. With `startingLater`, nothing happens until ``Call/start()``.
    @discardableResult
    public func call<Value>(_ endpoint: some Endpoint<Value>, startingLater: Bool = false) -> Call<Value> {
        call(endpoint.flow, startingLater: startingLater)
    }

    /// Sends a flow's requests without waiting. With `startingLater`, nothing happens until ``Call/start()``.
    @discardableResult
    public func call<Value>(_ flow: Flow<Value>, startingLater: Bool = false) -> Call<Value> {
        let call = Call<Value>(brake: TransferBrake()) { call in
            let hooks = Parts.change { [call] settings in
                settings.transfer.brake = call.brake
                // Weak, because the call keeps its traces, whose requests hold this closure.
                settings.transfer.onProgress = { [outer = settings.transfer.onProgress, weak call] progress in
                    outer?(progress)
                    call?.emit(.progress(progress))
                }
                settings.observers.append { call.emit(.trace($0)) }
            }
            return try await flow.run(with { hooks })
        }
        return startingLater ? call : call.start()
    }
}
