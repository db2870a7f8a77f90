/// How long a whole call may take, with its retries and redirects. Without this part there is no such limit.
///
/// In a sequence it bounds each fetch, and in a stream the wait for the response's head. It never applies to a queued
/// job. When it passes, the call throws a ``RequestError`` of the kind `timedOut`.
public struct Deadline: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Sets the limit. Nil lifts one that is inherited.
    public init(_ limit: Duration?) {
        parts = .change { settings in
            guard limit ?? .longest > .zero else { throw InputError("a deadline must be longer than zero") }
            settings.deadline = limit.map { min($0, .longest) }
        }
    }
}

extension RequestSettings {
    /// Runs `work`, and cancels it when the ``Deadline`` passes.
    func withinDeadline<Value: Sendable>(_ work: @escaping @Sendable () async throws -> Value) async throws -> Value {
        guard let deadline else { return try await work() }
        let clock = pipeline.clock
        let end = clock.uptime + deadline
        return try await withThrowingTaskGroup(of: Value?.self) { group in
            group.addTask { try await work() }
            group.addTask {
                try await clock.sleep(until: end)
                return nil
            }
            defer { group.cancelAll() }
            if case let value?? = try await group.next() { return value }
            var error = RequestError(
                .timedOut, "the deadline of \(deadline.roughText) has passed", mayHaveBeenSent: true)
            error.cause = .deadline
            throw error
        }
    }
}

extension Client {
    /// As `traced`, with the ``Deadline`` inside the trace, so that the trace has its error.
    func tracedWithinDeadline<Value>(
        _ request: RawRequest, settings: RequestSettings,
        _ exchange: @escaping @Sendable (RequestSettings) async throws -> Response<Value>
    ) async throws -> Response<Value> {
        try await traced(request, settings: settings) { settings in
            try await settings.withinDeadline { try await exchange(settings) }
        }
    }
}
