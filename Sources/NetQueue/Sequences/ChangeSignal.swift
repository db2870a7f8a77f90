import Synchronization

/// Wakes one reader when something has changed. Any number of changes before it looks count as one.
final class ChangeSignal: Sendable {
    private let channel = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
    private let hasFinished = Atomic(false)

    var isFinished: Bool { hasFinished.load(ordering: .relaxed) }

    func raise() { channel.continuation.yield() }

    /// Makes every later wait return false.
    func finish() {
        hasFinished.store(true, ordering: .relaxed)
        channel.continuation.finish()
    }

    /// Waits for a change, or for `timeout`. Returns false if the signal is finished or the task is cancelled.
    func wait(atMost timeout: Duration?, on clock: any TimeSource) async -> Bool {
        let timer = timeout.map { timeout in
            Task { [deadline = clock.uptime + timeout] in
                try await clock.sleep(until: deadline)
                raise()
            }
        }
        defer { timer?.cancel() }
        for await _ in channel.stream { return !Task.isCancelled && !isFinished }
        return false
    }
}

/// Undoes a subscription when it is released.
final class Cleanup: Sendable {
    private let action: @Sendable () -> Void

    init(_ action: @escaping @Sendable () -> Void) { self.action = action }

    deinit { action() }
}
