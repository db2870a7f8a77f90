internal import CLinux
import Glibc
import Synchronization

/// One thread that waits on descriptors with epoll, and runs tasks between events.
///
/// A task started with `Task(executorPreference: loop)` runs here, beside the sockets that it uses, so a request
/// crosses no threads. Nothing that runs here may block. A loop lives as long as the process.
///
/// Unchecked because its variables are confined to the loop's thread, which the compiler cannot see.
package final class EventLoop: TaskExecutor, @unchecked Sendable {
    /// What a descriptor is ready for.
    package struct Events: OptionSet, Sendable {
        package let rawValue: UInt32
        package init(rawValue: UInt32) { self.rawValue = rawValue }

        package static let readable = Events(rawValue: EPOLLIN.rawValue)
        package static let writable = Events(rawValue: EPOLLOUT.rawValue)
        /// The peer will send no more.
        package static let peerClosed = Events(rawValue: EPOLLRDHUP.rawValue)
        /// Reported whether or not it was asked for.
        package static let broken = Events(rawValue: EPOLLERR.rawValue | EPOLLHUP.rawValue)
    }

    private enum Work {
        case job(UnownedJob)
        case closure(@Sendable () -> Void)
    }

    private struct Inbox {
        var work: [Work] = []
        var isAsleep = false
    }

    private static let instance = Mutex<EventLoop?>(nil)

    private static let takesBackgroundTasks = Atomic(false)

    package let sleepers: Sleepers
    private let poller: Int32
    private let alarm: Int32
    private let inbox = Mutex(Inbox())
    private let thread = Atomic<pthread_t>(0)
    private var watchers: [Int32: (Events) -> Void] = [:]
    private var vigil = Vigil()

    /// The loop that the whole process shares, started on first use.
    package static func shared() throws -> EventLoop {
        try instance.withLock { instance in
            let loop = try instance ?? EventLoop()
            instance = loop
            return loop
        }
    }

    /// Where a task that belongs to no caller runs: on Swift's shared pool, unless the process has opted out of that.
    package static var background: EventLoop? {
        takesBackgroundTasks.load(ordering: .relaxed) ? instance.withLock { $0 } : nil
    }

    /// Keeps this process off Swift's shared pool, and so off libdispatch; see ``Sleepers``.
    package func takeBackgroundTasks() { Self.takesBackgroundTasks.store(true, ordering: .relaxed) }

    private init() throws {
        sleepers = try Sleepers()
        poller = try systemCall("create an epoll instance") { epoll_create1(Int32(EPOLL_CLOEXEC)) }
        alarm = try systemCall("create an eventfd") { eventfd(0, Int32(EFD_CLOEXEC | EFD_NONBLOCK)) }
        // Edge-triggered, so that the counter never needs reading.
        var event = epoll_event(events: EPOLLIN.rawValue | EPOLLET.rawValue, data: .init(fd: alarm))
        try systemCall("watch an eventfd") { epoll_ctl(poller, EPOLL_CTL_ADD, alarm, &event) }
        event = epoll_event(events: EPOLLIN.rawValue, data: .init(fd: sleepers.descriptor))
        try systemCall("watch a timer") { epoll_ctl(poller, EPOLL_CTL_ADD, sleepers.descriptor, &event) }
        watchers[sleepers.descriptor] = { [sleepers] _ in sleepers.ring() }
        try startThread(named: "netqueue-loop") { self.run() }
    }

    /// Whether the caller is on the loop's thread.
    package var isCurrent: Bool { thread.load(ordering: .relaxed) == pthread_self() }

    package func enqueue(_ job: consuming ExecutorJob) { add(.job(UnownedJob(job))) }

    /// Runs `work` on the loop, after whatever is already waiting, and never from within this call.
    package func execute(_ work: @escaping @Sendable () -> Void) { add(.closure(work)) }

    /// Runs `work` on the loop and returns what it returns.
    package func result<Value: Sendable>(of work: @escaping @Sendable () throws -> Value) async throws -> Value {
        try await withCheckedThrowingContinuation { continuation in
            execute { continuation.resume(with: Result(catching: work)) }
        }
    }

    /// Calls `handler` whenever `descriptor` is ready, in place of any earlier handler. Only call this on the loop.
    ///
    /// A handler must tolerate a call for which nothing is ready.
    package func watch(_ descriptor: Int32, for events: Events, _ handler: @escaping (Events) -> Void) throws {
        assert(isCurrent)
        var event = epoll_event(events: events.rawValue, data: .init(fd: descriptor))
        let operation = watchers[descriptor] == nil ? EPOLL_CTL_ADD : EPOLL_CTL_MOD
        try systemCall("watch a descriptor") {
            let result = epoll_ctl(poller, operation, descriptor, &event)
            // Closing a descriptor drops it from epoll, and its number may since have been reused.
            return result == -1 && errno == ENOENT ? epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &event) : result
        }
        watchers[descriptor] = handler
    }

    /// Stops watching a descriptor, before it is closed. Only call this on the loop.
    package func unwatch(_ descriptor: Int32) {
        assert(isCurrent)
        if watchers.removeValue(forKey: descriptor) != nil { epoll_ctl(poller, EPOLL_CTL_DEL, descriptor, nil) }
    }

    private func add(_ work: Work) {
        let wasAsleep = inbox.withLock { inbox in
            inbox.work.append(work)
            defer { inbox.isAsleep = false }
            return inbox.isAsleep
        }
        if wasAsleep { eventfd_write(alarm, 1) }
    }

    private func run() -> Never {
        thread.store(pthread_self(), ordering: .relaxed)
        var ready = [epoll_event](repeating: epoll_event(), count: 256)
        var batch: [Work] = []
        while true {
            runWaitingWork(using: &batch)
            let count = wait(for: &ready)
            for event in ready.prefix(max(0, Int(count))) {
                watchers[event.data.fd]?(Events(rawValue: event.events))
            }
        }
    }

    /// Returns how many descriptors are ready, once some are or there is work.
    private func wait(for ready: inout [epoll_event]) -> Int32 {
        var hasWork: Bool { inbox.withLock { !$0.work.isEmpty } }
        if hasWork { return epoll_wait(poller, &ready, Int32(ready.count), 0) }
        let start = Sleepers.uptime
        defer { vigil.didWait(from: start, to: Sleepers.uptime) }
        while vigil.keepsPolling(since: start, at: Sleepers.uptime) {
            let count = epoll_wait(poller, &ready, Int32(ready.count), 0)
            if count > 0 || hasWork { return count }
            sched_yield()
        }
        let isIdle = inbox.withLock { inbox in
            inbox.isAsleep = inbox.work.isEmpty
            return inbox.isAsleep
        }
        defer { inbox.withLock { $0.isAsleep = false } }
        return epoll_wait(poller, &ready, Int32(ready.count), isIdle ? -1 : 0)
    }

    /// Work begets work. A few rounds finish most chains without a poll, and the bound keeps sockets served.
    private func runWaitingWork(using batch: inout [Work]) {
        for _ in 0..<8 {
            inbox.withLock { swap(&$0.work, &batch) }
            if batch.isEmpty { return }
            for work in batch {
                switch work {
                case .job(let job): job.runSynchronously(on: asUnownedTaskExecutor())
                case .closure(let closure): closure()
                }
            }
            batch.removeAll(keepingCapacity: true)
        }
    }
}
