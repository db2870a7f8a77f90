import Glibc
import Synchronization

/// One thread that runs blocking work in order, so that Swift's shared pool never waits for a disk.
///
/// An actor that owns a file or a database takes it as its executor:
///
///     private let executor = try BlockingExecutor(name: "store")
///     nonisolated var unownedExecutor: UnownedSerialExecutor { executor.asUnownedSerialExecutor() }
///
/// The thread ends when the executor goes.
package final class BlockingExecutor: SerialExecutor, WorkQueue {
    private let inbox = Inbox()

    package init(name: String) throws(SystemError) {
        try startThread(named: name) { [inbox] in
            while let batch = inbox.take() {
                for work in batch { work() }
            }
        }
    }

    deinit { inbox.close() }

    package func enqueue(_ job: consuming ExecutorJob) {
        let job = UnownedJob(job)
        inbox.add { job.runSynchronously(on: self.asUnownedSerialExecutor()) }
    }

    /// Runs `work` on the thread without waiting for it.
    package func execute(_ work: @escaping @Sendable () -> Void) { inbox.add(work) }
}

/// Runs closures one at a time, in order, somewhere that may block.
package protocol WorkQueue: Sendable {
    func execute(_ work: @escaping @Sendable () -> Void)
}

extension WorkQueue {
    /// Runs `work` in its turn and returns its result.
    package func run<Value: Sendable>(_ work: @escaping @Sendable () throws -> Value) async throws -> Value {
        try await withUnsafeThrowingContinuation { continuation in
            execute { continuation.resume(with: Result(catching: work)) }
        }
    }
}

/// Unchecked because of the C semaphore, which is safe to share.
private final class Inbox: @unchecked Sendable {
    private struct State {
        var work: [@Sendable () -> Void] = []
        var isAsleep = false
        var isClosed = false
    }

    private let state = Mutex(State())
    private let alarm = UnsafeMutablePointer<sem_t>.allocate(capacity: 1)

    init() { sem_init(alarm, 0, 0) }

    deinit {
        sem_destroy(alarm)
        alarm.deallocate()
    }

    func add(_ work: @escaping @Sendable () -> Void) { wake { $0.work.append(work) } }
    func close() { wake { $0.isClosed = true } }

    /// Waits for work. Returns nil once the inbox is closed and empty.
    func take() -> [@Sendable () -> Void]? {
        while true {
            let (batch, isClosed) = state.withLock { state in
                defer { state.work = [] }
                state.isAsleep = state.work.isEmpty
                return (state.work, state.isClosed)
            }
            if !batch.isEmpty { return batch }
            if isClosed { return nil }
            sem_wait(alarm)
        }
    }

    private func wake(after change: (inout State) -> Void) {
        let wasAsleep = state.withLock { state in
            change(&state)
            defer { state.isAsleep = false }
            return state.isAsleep
        }
        if wasAsleep { sem_post(alarm) }
    }
}
