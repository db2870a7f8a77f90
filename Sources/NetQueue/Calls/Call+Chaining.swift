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
