/// Runs asynchronous work one piece at a time, which an actor alone does not: it lets others in at each `await`.
actor Turns {
    private var isTaken = false
    private var line: [CheckedContinuation<Void, Never>] = []

    func take<Value: Sendable>(_ work: @Sendable () async throws -> Value) async rethrows -> Value {
        if isTaken { await withCheckedContinuation { line.append($0) } }
        isTaken = true
        defer {
            if line.isEmpty { isTaken = false } else { line.removeFirst().resume() }
        }
        return try await work()
    }
}
