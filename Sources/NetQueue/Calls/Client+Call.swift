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
