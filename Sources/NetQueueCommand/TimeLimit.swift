import NetQueueArguments

extension Arguments {
    /// The limit that -m sets, if any. The numbers that are accepted only for curl's sake are checked here too.
    func timeLimit() throws -> Duration? {
        for option in Option.withoutEffect {
            if option.value == "SECONDS" { _ = try duration(option) }
            if option.value == "N" { _ = try number(option) }
        }
        return try duration(.maxTime).flatMap { $0 > .zero ? $0 : nil }
    }
}

/// Runs `work`, and throws `failure` if it takes longer than `limit`. As with curl's -m, zero is no limit.
@MainActor
func within<Value: Sendable>(
    _ limit: Duration?, else failure: Failure, _ work: @escaping @MainActor () async throws -> Value
) async throws -> Value {
    guard let limit, limit > .zero else { return try await work() }
    let task = Task { try await work() }
    let timer = Task.detached {
        try await Task.sleep(for: limit)
        task.cancel()
    }
    defer { timer.cancel() }
    do { return try await task.value } catch is CancellationError { throw failure }
}
