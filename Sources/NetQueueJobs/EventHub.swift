import NetQueueCore
import Synchronization

/// Something that has happened in a queue.
package enum QueueEvent: Sendable {
    case job(JobChange)
    /// A running transfer has come further. Each has at most about two of these a second.
    case progress(JobChange, JobProgress)
    case destination(Destination, DestinationState, cause: String?)
    /// A destination was paused or resumed, or all if it is nil.
    case pause(Destination?, isPaused: Bool)
    case loginNeeded(Partition, cause: String)
    /// Its jobs no longer wait for a login, and will be tried again.
    case loginRetried(Partition)
    case link(LinkCondition)
    case storeFailed(String)
    /// Status has a new problem that no other event tells of.
    case warning(String)
}

/// A committed change to a job. It is a class so that passing it to each observer copies no job.
package final class JobChange: Sendable {
    /// The job as it is now, or as it was if it has been removed.
    package let job: QueuedJob
    /// Nil if it has just been accepted.
    package let from: JobState?
    /// Whether an attempt was spent; it is the last in the job's history.
    package let wasAttempted: Bool
    package let wasRemoved: Bool

    package init(job: QueuedJob, from: JobState?, wasAttempted: Bool, wasRemoved: Bool) {
        self.job = job
        self.from = from
        self.wasAttempted = wasAttempted
        self.wasRemoved = wasRemoved
    }
}

/// Passes a queue's events to its observers, such as the log, and wakes the callers that wait for a job to end.
package final class EventHub: Sendable {
    /// Called on whichever thread made the change, often the store's, so it must return quickly.
    package typealias Observer = @Sendable ([QueueEvent]) -> Void

    /// Counts since the queue was opened.
    package struct Totals: Sendable {
        package var accepted = 0
        package var attempts = 0
        package var delivered = 0
        package var failed = 0
        /// Jobs that were refused for want of room.
        package var refused = 0
        /// Jobs that were cancelled to make room.
        package var dropped = 0

        fileprivate mutating func count(_ change: JobChange) {
            if change.from == nil { accepted += 1 }
            if change.wasAttempted { attempts += 1 }
            guard change.from != change.job.state else { return }
            if change.job.state == .delivered { delivered += 1 }
            if change.job.state == .failed { failed += 1 }
            if change.job.reason == .dropped { dropped += 1 }
        }
    }

    /// Keeps an observer registered for as long as it is kept.
    package final class Subscription: Sendable {
        private let end: @Sendable () -> Void

        fileprivate init(end: @escaping @Sendable () -> Void) { self.end = end }
        deinit { end() }

        /// Stops the calls now.
        package func cancel() { end() }
    }

    private struct State {
        var lastID = 0
        var observers: [Int: Observer] = [:]
        var waiters: [JobID: [Int: AsyncStream<Void>.Continuation]] = [:]
        var isClosed = false
        var totals = Totals()
    }

    private let state = Mutex(State())

    package init() {}

    package var totals: Totals { state.withLock { $0.totals } }

    package func observe(_ observer: @escaping Observer) -> Subscription {
        let id = state.withLock { state in
            state.lastID += 1
            state.observers[state.lastID] = observer
            return state.lastID
        }
        return Subscription { _ = self.state.withLock { $0.observers.removeValue(forKey: id) } }
    }

    /// Yields whenever a job ends or is removed, and finishes when the hub is closed.
    func endings(of job: JobID) -> (stream: AsyncStream<Void>, continuation: AsyncStream<Void>.Continuation) {
        let (stream, continuation) = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        let id = state.withLock { state -> Int? in
            guard !state.isClosed else { return nil }
            state.lastID += 1
            state.waiters[job, default: [:]][state.lastID] = continuation
            return state.lastID
        }
        continuation.onTermination = { _ in
            guard let id else { return }
            self.state.withLock { state in
                state.waiters[job]?[id] = nil
                if state.waiters[job]?.isEmpty == true { state.waiters[job] = nil }
            }
        }
        if id == nil { continuation.finish() }
        return (stream, continuation)
    }

    func publish(_ events: [QueueEvent]) {
        var waiters: [AsyncStream<Void>.Continuation] = []
        let observers = state.withLock { state in
            for case .job(let change) in events {
                state.totals.count(change)
                if !state.waiters.isEmpty, change.job.state.hasEnded || change.wasRemoved,
                    let found = state.waiters[change.job.id]
                {
                    waiters += found.values
                }
            }
            return state.observers
        }
        for observer in observers.values { observer(events) }
        for waiter in waiters { waiter.yield() }
    }

    package func warn(_ message: String) { publish([.warning(message)]) }

    func countRefusal() { state.withLock { $0.totals.refused += 1 } }

    var awaitedJobs: [JobID] { state.withLock { Array($0.waiters.keys) } }

    /// Tells those who wait for these jobs that another daemon has ended them.
    func wake(_ jobs: [JobID]) {
        let waiters = state.withLock { state in jobs.compactMap { state.waiters[$0]?.values }.joined() }
        for waiter in waiters { waiter.yield() }
    }

    /// Ends every wait.
    func close() {
        let waiters = state.withLock { state in
            state.isClosed = true
            return state.waiters.values.flatMap(\.values)
        }
        for waiter in waiters { waiter.finish() }
    }
}
