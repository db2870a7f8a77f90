internal import CLinux
import Glibc
import Synchronization

/// A serial executor with its own thread, so that blocking I/O never occupies a thread of Swift's shared pool.
///
/// An actor that owns a file or a database takes it as its executor:
///
///     private let executor = try BlockingExecutor(name: "store")
///     nonisolated var unownedExecutor: UnownedSerialExecutor { executor.asUnownedSerialExecutor() }
///
/// When the executor is deallocated, the thread finishes the queued work and exits.
package final class BlockingExecutor: SerialExecutor, WorkQueue {
    private let queue = BlockingQueue()

    package init(name: String) throws(SystemError) {
        try startThread(named: name) { [queue] in
            while let batch = queue.take() {
                for work in batch { work() }
            }
        }
    }

    deinit { queue.close() }

    package func enqueue(_ job: consuming ExecutorJob) {
        let job = UnownedJob(job)
        queue.add { job.runSynchronously(on: self.asUnownedSerialExecutor()) }
    }

    /// Runs `work` on the thread without waiting for it.
    package func execute(_ work: @escaping @Sendable () -> Void) { queue.add(work) }
}

/// Runs closures one at a time, in order, on a thread where they may block.
package protocol WorkQueue: Sendable {
    func execute(_ work: @escaping @Sendable () -> Void)
}

extension WorkQueue {
    /// Queues `work` and returns its result.
    package func run<Value: Sendable>(_ work: @escaping @Sendable () throws -> Value) async throws -> Value {
        try await withUnsafeThrowingContinuation { continuation in
            execute { continuation.resume(with: Result(catching: work)) }
        }
    }
}

/// The queue that the executor's thread waits on. It is unchecked because of the POSIX semaphore, which is thread-safe.
private final class BlockingQueue: @unchecked Sendable {
    private struct State {
        var work: [@Sendable () -> Void] = []
        var isWaiting = false
        var isClosed = false
    }

    private let state = Mutex(State())
    private let semaphore = UnsafeMutablePointer<sem_t>.allocate(capacity: 1)

    init() { sem_init(semaphore, 0, 0) }

    deinit {
        sem_destroy(semaphore)
        semaphore.deallocate()
    }

    func add(_ work: @escaping @Sendable () -> Void) { wake { $0.work.append(work) } }
    func close() { wake { $0.isClosed = true } }

    /// Blocks until there is work, and returns all of it. Returns nil once the queue is closed and empty.
    func take() -> [@Sendable () -> Void]? {
        while true {
            let (batch, isClosed) = state.withLock { state in
                state.isWaiting = state.work.isEmpty
                return (exchange(&state.work, with: []), state.isClosed)
            }
            if !batch.isEmpty { return batch }
            if isClosed { return nil }
            sem_wait(semaphore)
        }
    }

    private func wake(after change: (inout State) -> Void) {
        let wasWaiting = state.withLock { state in
            change(&state)
            return exchange(&state.isWaiting, with: false)
        }
        if wasWaiting { sem_post(semaphore) }
    }
}

/// Runs `body` on a new detached thread, with all signals but faults blocked.
package func startThread(named name: String, _ body: @escaping @Sendable () -> Void) throws(SystemError) {
    // A new thread inherits its creator's signal mask. With SIGPIPE blocked, the C libraries get EPIPE instead.
    var all = sigset_t()
    var previous = sigset_t()
    sigfillset(&all)
    for fault in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT] { sigdelset(&all, fault) }
    pthread_sigmask(SIG_SETMASK, &all, &previous)
    defer { pthread_sigmask(SIG_SETMASK, &previous, nil) }

    // A C function pointer cannot capture, so the closure goes through the heap. The new thread frees it.
    let entry = UnsafeMutablePointer<() -> Void>.allocate(capacity: 1)
    entry.initialize {
        nq_name_this_thread(name)
        body()
    }
    var thread = pthread_t()
    let code = pthread_create(
        &thread, nil,
        { argument in
            argument?.assumingMemoryBound(to: (() -> Void).self).move()()
            argument?.deallocate()
            return nil
        }, entry)
    guard code == 0 else {
        entry.deinitialize(count: 1).deallocate()
        throw SystemError("start the thread \(name)", code: code)
    }
    pthread_detach(thread)
}
