internal import CLinux
import Glibc
import Synchronization

/// The process's one epoll thread, which runs the HTTP server, libcurl and the tasks that use their sockets.
///
/// A task started with `Task(executorPreference: loop)` runs here between socket events, so a request needs no thread
/// switch. Nothing that runs here may block. The loop lives as long as the process.
///
/// It is unchecked because its variables are confined to its thread, which ``preconditionIsCurrent()`` enforces.
package final class EventLoop: TaskExecutor, @unchecked Sendable {
    /// What a descriptor is ready for.
    package struct Events: OptionSet, Sendable {
        package let rawValue: UInt32
        package init(rawValue: UInt32) { self.rawValue = rawValue }

        package static let readable = Events(rawValue: EPOLLIN.rawValue)
        package static let writable = Events(rawValue: EPOLLOUT.rawValue)
        /// The peer has shut down its sending side.
        package static let peerClosed = Events(rawValue: EPOLLRDHUP.rawValue)
        /// An error or a hang-up, which epoll reports even if it was not requested.
        package static let broken = Events(rawValue: EPOLLERR.rawValue | EPOLLHUP.rawValue)
    }

    private enum Work {
        case job(UnownedJob)
        /// The address of a job that Swift's global executor was given.
        case globalJob(UInt)
        case closure(@Sendable () -> Void)
    }

    private struct Inbox {
        var work: [Work] = []
        var isAsleep = false
    }

    private static let instance = Mutex<EventLoop?>(nil)
    /// Set once, before any task could read it.
    nonisolated(unsafe) private static var globalExecutor: EventLoop?

    package let timers: TimerQueue
    private let epoll: Int32
    private let wakeupEvent: Int32
    private let inbox = Mutex(Inbox())
    private let thread = Atomic<pthread_t>(0)
    private var handlers = DescriptorTable<(Events) -> Void>()
    private var busyPoll = BusyPollPolicy()

    /// The loop that the whole process shares, started on first use.
    package static func shared() throws -> EventLoop {
        try instance.withLock { instance in
            let loop = try instance ?? EventLoop()
            instance = loop
            return loop
        }
    }

    /// Makes the shared loop Swift's global executor, so that every task runs on it. Call it before any task starts.
    ///
    /// The process then never starts libdispatch, and ``TimerQueue`` says why it must not. This is also cheaper than a
    /// task's preference for the loop, which the runtime looks up under a lock at each `await`.
    package static func becomeGlobalExecutor() throws {
        globalExecutor = try shared()
        typealias Hook = @convention(thin) (_ job: UInt, _ original: UInt) -> Void
        nq_global_executor_hook().assumingMemoryBound(to: Hook.self).pointee = { job, _ in
            EventLoop.globalExecutor?.add(.globalJob(job))
        }
    }

    private init() throws {
        timers = try TimerQueue()
        epoll = try systemCall("create an epoll instance") { epoll_create1(Int32(EPOLL_CLOEXEC)) }
        wakeupEvent = try systemCall("create an eventfd") { eventfd(0, Int32(EFD_CLOEXEC | EFD_NONBLOCK)) }
        // Edge-triggered, so that the counter never needs reading.
        var event = epoll_event(events: EPOLLIN.rawValue | EPOLLET.rawValue, data: .init(fd: wakeupEvent))
        try systemCall("watch an eventfd") { epoll_ctl(epoll, EPOLL_CTL_ADD, wakeupEvent, &event) }
        event = epoll_event(events: EPOLLIN.rawValue, data: .init(fd: timers.descriptor))
        try systemCall("watch a timer") { epoll_ctl(epoll, EPOLL_CTL_ADD, timers.descriptor, &event) }
        handlers[timers.descriptor] = { [timers] _ in timers.fire() }
        try startThread(named: "netqueue-loop") { self.run() }
    }

    /// Whether the caller is on the loop's thread.
    package var isCurrent: Bool { thread.load(ordering: .relaxed) == pthread_self() }

    /// Traps unless the caller is on the loop's thread, in release builds too. It takes no lock or system call.
    package func preconditionIsCurrent() { precondition(isCurrent, "this must run on the event loop") }

    package func enqueue(_ job: consuming ExecutorJob) { add(.job(UnownedJob(job))) }

    /// Queues `work` behind what is already waiting. It never runs inside this call, even on the loop.
    package func execute(_ work: @escaping @Sendable () -> Void) { add(.closure(work)) }

    /// Runs `work` on the loop and returns what it returns.
    package func result<Value: Sendable>(of work: @escaping @Sendable () throws -> Value) async throws -> Value {
        try await withCheckedThrowingContinuation { continuation in
            execute { continuation.resume(with: Result(catching: work)) }
        }
    }

    /// Calls `handler` whenever `descriptor` is ready, replacing any earlier handler. Call it on the loop.
    ///
    /// The handler must tolerate spurious calls.
    package func watch(_ descriptor: Int32, for events: Events, _ handler: @escaping (Events) -> Void) throws {
        preconditionIsCurrent()
        var event = epoll_event(events: events.rawValue, data: .init(fd: descriptor))
        let operation = handlers[descriptor] == nil ? EPOLL_CTL_ADD : EPOLL_CTL_MOD
        try systemCall("watch a descriptor") {
            let result = epoll_ctl(epoll, operation, descriptor, &event)
            // Closing a descriptor drops it from epoll, and its number may since have been reused.
            return result == -1 && errno == ENOENT ? epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event) : result
        }
        handlers[descriptor] = handler
    }

    /// Stops watching a descriptor. Call it on the loop, before closing the descriptor.
    package func unwatch(_ descriptor: Int32) {
        preconditionIsCurrent()
        if exchange(&handlers[descriptor], with: nil) != nil { epoll_ctl(epoll, EPOLL_CTL_DEL, descriptor, nil) }
    }

    private func add(_ work: Work) {
        let wasAsleep = inbox.withLock { inbox in
            inbox.work.append(work)
            return exchange(&inbox.isAsleep, with: false)
        }
        if wasAsleep { eventfd_write(wakeupEvent, 1) }
    }

    private func run() -> Never {
        thread.store(pthread_self(), ordering: .relaxed)
        var ready = [epoll_event](repeating: epoll_event(), count: 256)
        var batch: [Work] = []
        while true {
            runWaitingWork(using: &batch)
            let count = wait(for: &ready)
            for event in ready.prefix(max(0, Int(count))) {
                handlers[event.data.fd]?(Events(rawValue: event.events))
            }
        }
    }

    /// Waits until a descriptor is ready or work is queued, and returns the number of ready descriptors.
    private func wait(for ready: inout [epoll_event]) -> Int32 {
        var hasWork: Bool { inbox.withLock { !$0.work.isEmpty } }
        if hasWork { return epoll_wait(epoll, &ready, Int32(ready.count), 0) }
        let start = TimerQueue.uptime
        defer { busyPoll.didWait(from: start, to: TimerQueue.uptime) }
        while busyPoll.keepsPolling(since: start, at: TimerQueue.uptime) {
            let count = epoll_wait(epoll, &ready, Int32(ready.count), 0)
            if count > 0 || hasWork { return count }
            sched_yield()
        }
        let isIdle = inbox.withLock { inbox in
            inbox.isAsleep = inbox.work.isEmpty
            return inbox.isAsleep
        }
        defer { inbox.withLock { $0.isAsleep = false } }
        return epoll_wait(epoll, &ready, Int32(ready.count), isIdle ? -1 : 0)
    }

    /// Work often queues more work. Several rounds finish most chains with no poll; the limit keeps sockets served.
    private func runWaitingWork(using batch: inout [Work]) {
        for _ in 0..<8 {
            inbox.withLock { swap(&$0.work, &batch) }
            if batch.isEmpty { return }
            for work in batch {
                switch work {
                case .job(let job): job.runSynchronously(on: asUnownedTaskExecutor())
                case .globalJob(let address): nq_run_global_job(address)
                case .closure(let closure): closure()
                }
            }
            batch.removeAll(keepingCapacity: true)
        }
    }
}

/// Decides when the event loop busy-polls before it blocks in `epoll_wait`.
///
/// Blocking and waking can take longer than a short wait itself. So after a short wait, the next two begin by polling
/// for that long. A loop that is less busy never polls.
package struct BusyPollPolicy {
    private static let shortWait = Duration.microseconds(60)
    /// A gap this long means that the thread was preempted. Polling then pauses, as the scheduler favours sleepers.
    private static let preemptionThreshold = Duration.milliseconds(1)
    private static let cooldown = Duration.milliseconds(250)

    private var pollingWaits = 0
    private var disabledUntil = Duration.zero

    package init() {}

    /// Whether to poll once more, in a wait that began at `start`.
    package mutating func keepsPolling(since start: Duration, at now: Duration) -> Bool {
        guard pollingWaits > 0 else { return false }
        if now - start > Self.preemptionThreshold {
            pollingWaits = 0
            disabledUntil = now + Self.cooldown
        }
        return now - start < Self.shortWait
    }

    package mutating func didWait(from start: Duration, to end: Duration) {
        pollingWaits = end - start < Self.shortWait && end >= disabledUntil ? 2 : max(0, pollingWaits - 1)
    }
}
