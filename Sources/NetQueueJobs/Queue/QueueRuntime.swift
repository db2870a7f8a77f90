import NetQueueSystem

/// Where a queue's work runs, and where its chance comes from. A simulation replaces them, to repeat a run.
package struct QueueRuntime: Sendable {
    /// Runs the queue's tasks. Nil is Swift's shared pool.
    package var executor: (any TaskExecutor)?
    /// Runs the store's blocking calls. Nil is a thread of the queue's own.
    package var storeQueue: (any WorkQueue)?
    /// A number from 0 to 1 that spreads retries out.
    package var jitter: @Sendable () -> Double = { Double(Entropy().next() >> 11) * 0x1p-53 }
    /// From this many deliveries a second to one destination, their outcomes wait a moment to share a commit.
    package var busyRate = 500.0

    package init(executor: (any TaskExecutor)? = nil) { self.executor = executor }
}
