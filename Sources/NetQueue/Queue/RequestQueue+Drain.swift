extension RequestQueue {
    /// Delivers what can be delivered, as before a short program exits. Returns whether no job is left pending.
    ///
    /// It ends early once all that is left has just been tried and waits for the network, unless `waitsForNetwork`.
    @discardableResult
    public func drain(timeout: Duration, waitsForNetwork: Bool = false) async throws -> Bool {
        try await flush()
        try await withThrowingTaskGroup { group in
            group.addTask { try await Task.sleep(for: min(max(timeout, .zero), .longest)) }
            group.addTask {
                while let job = try await list(Self.unfinished, limit: 1).first { try await outlast(job) }
            }
            if !waitsForNetwork {
                group.addTask {
                    try await waitUntilStalled()
                    // That may have been the end of an attempt from before the link came back.
                    try await flush()
                    try await waitUntilStalled()
                }
            }
            defer { group.cancelAll() }
            try await group.next()
        }
        return try await list(Self.unfinished, limit: 1).isEmpty
    }

    /// It asks, because a probe that fails again changes nothing and so is no event.
    private func waitUntilStalled() async throws {
        var pause = Duration.milliseconds(5)
        repeat {
            try await Task.sleep(for: pause)
            pause = min(pause * 2, .milliseconds(250))
        } while try await !queueing({ try await backend.isStalled() })
    }

    private func outlast(_ job: JobStatus) async throws {
        do {
            _ = try await queueing { try await backend.waitForEnd(of: job.id) }
        } catch let error as RequestError {
            // A job that was removed meanwhile is no longer waited for.
            if try await list(Self.unfinished, limit: 1).first?.id == job.id { throw error }
        }
    }
}

extension DestinationState {
    /// Whether nothing can go there for now. A flush takes the next try away, so having one means that it failed since.
    func isStalled(hasNextTry: Bool) -> Bool {
        switch self {
        case .offline, .portal, .untrusted: hasNextTry
        case .paused: true
        case .online, .failing, .throttled: false
        }
    }
}
