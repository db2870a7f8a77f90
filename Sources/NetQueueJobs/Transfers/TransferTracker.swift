import NetQueueCore
import Synchronization

/// Told that an attempt which may go on for long has reached its server, with `.connected` or `.answered`.
typealias ContactHandler = @Sendable (JobID, DestinationHealth.Signal) -> Void

/// What a queue knows of its transfers in memory: how far the running ones are, and how to stop one.
final class TransferTracker: Sendable {
    /// How many transfers are remembered between their attempts. One that is forgotten has to hash its body again.
    private static let idleLimit = 256

    private struct State {
        var running: [JobID: TrackedTransfer] = [:]
        var idle: [JobID: TrackedTransfer] = [:]
        var isStopping = false
        var onContact: ContactHandler?
    }

    private let events: EventHub
    private let state = Mutex(State())

    init(events: EventHub) { self.events = events }

    var isStopping: Bool { state.withLock { $0.isStopping } }

    func onContact(_ handler: ContactHandler?) { state.withLock { $0.onContact = handler } }

    /// An `onProgress` for a large plain request, which reports once that its body is going out.
    func connectionReporter(for id: JobID) -> @Sendable (TransferProgress) -> Void {
        let pending = Mutex(state.withLock { $0.onContact })
        return { progress in
            if progress.sent > 0 { pending.withLock { $0.take() }?(id, .connected) }
        }
    }

    func begin(_ job: QueuedJob, payload: Payload?, traits: StoreTraits) -> TrackedTransfer {
        state.withLock { state in
            let tracked =
                state.idle.removeValue(forKey: job.id)
                ?? TrackedTransfer(job, payload: payload, traits: traits, events: events)
            tracked.begin(job, onContact: state.onContact)
            state.running[job.id] = tracked
            return tracked
        }
    }

    func end(_ id: JobID) {
        state.withLock { state in
            guard let tracked = state.running.removeValue(forKey: id) else { return }
            tracked.end()
            if state.idle.count >= Self.idleLimit { state.idle.remove(at: state.idle.startIndex) }
            state.idle[id] = tracked
        }
    }

    func isRunning(_ id: JobID) -> Bool { state.withLock { $0.running[id] != nil } }

    /// Nil unless the job is a transfer.
    func progress(of job: QueuedJob) -> JobProgress? {
        guard let stored = job.storedProgress else { return nil }
        return job.state == .waiting ? state.withLock { $0.running[job.id] }?.progress ?? stored : stored
    }

    /// Wakes the transfers that a commit has asked to stop, and forgets those that it has ended.
    func apply(_ effects: CommitEffects) {
        state.withLock { state in
            for id in effects.interruptedTransfers { state.running[id]?.wake() }
            guard !state.idle.isEmpty else { return }
            for change in effects.changes where change.job.state.hasEnded || change.wasRemoved {
                state.idle[change.job.id] = nil
            }
        }
    }

    /// Stops every transfer. They need no grace, since they go on from their checkpoints.
    func stopAll() {
        state.withLock { state in
            state.isStopping = true
            state.onContact = nil
            for tracked in state.running.values { tracked.wake() }
        }
    }
}

/// One transfer's state in memory, which lasts from one attempt to the next.
final class TrackedTransfer: Sendable {
    /// The shortest time between two events, which is also how often the rate is sampled.
    private static let eventInterval = Duration.milliseconds(500)
    /// The rate is the average over about this long.
    private static let rateWindow = Duration.seconds(10)

    private struct State {
        var job: QueuedJob
        var done = 0
        var total: Int?
        var samples: [(at: QueueTime, done: Int)] = []
        var publishedAt = QueueTime.distantPast
        var wakeups: AsyncStream<Void>.Continuation?
        var onContact: ContactHandler?

        func progress(at now: QueueTime) -> JobProgress {
            var progress = JobProgress(done: done, total: total)
            if let oldest = samples.first, now > oldest.at {
                progress.rate = Int(min(Double(max(0, done - oldest.done)) / (now - oldest.at).seconds, 1e15))
            }
            return progress
        }
    }

    let upload: UploadBody
    /// The hashes of what a download has received so far.
    let download = Mutex<DownloadHashes?>(nil)
    private let clock: QueueClock
    private let events: EventHub
    private let state: Mutex<State>

    fileprivate init(_ job: QueuedJob, payload: Payload?, traits: StoreTraits, events: EventHub) {
        upload = UploadBody(job.body, inline: job.options.upload == nil ? nil : payload?.inlineBody, in: traits.spool)
        clock = traits.clock
        self.events = events
        state = Mutex(State(job: job))
    }

    var progress: JobProgress { state.withLock { $0.progress(at: clock.now) } }

    /// Raises the bytes that are shown as done, and tells observers if it is time to.
    func advance(to done: Int, of total: Int? = nil) {
        let now = clock.now
        let event = state.withLock { state -> QueueEvent? in
            state.total = total ?? state.total
            guard done > state.done else { return nil }
            state.done = done
            guard now - state.publishedAt >= Self.eventInterval || done == state.total else { return nil }
            state.publishedAt = now
            while state.samples.count > 1, now - state.samples[1].at >= Self.rateWindow { state.samples.removeFirst() }
            state.samples.append((now, done))
            return .progress(JobChange(job: state.job), state.progress(at: now))
        }
        if let event { events.publish([event]) }
    }

    func startAgain(from done: Int) {
        state.withLock { state in
            state.done = done
            state.samples = [(clock.now, done)]
            if state.job.options.isDownload { state.total = nil }
        }
    }

    func reportAnswer() {
        let (id, handler) = state.withLock { ($0.job.id, $0.onContact) }
        handler?(id, .answered)
    }

    /// Yields whenever the attempt should check whether it is still wanted.
    func wakeups() -> AsyncStream<Void> {
        let (stream, continuation) = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        state.withLock { $0.wakeups = continuation }
        return stream
    }

    func wake() { _ = state.withLock { $0.wakeups }?.yield() }

    fileprivate func begin(_ job: QueuedJob, onContact: ContactHandler?) {
        let now = clock.now
        state.withLock { state in
            state.job = job
            state.onContact = onContact
            state.done = job.storedProgress?.done ?? 0
            state.total = job.storedProgress?.total
            // The rate carries over a short break, so that a link that keeps breaking shows what it really achieves.
            state.samples.removeAll { [done = state.done] in now - $0.at > Self.rateWindow || $0.done > done }
            if state.samples.isEmpty { state.samples = [(now, state.done)] }
        }
    }

    fileprivate func end() {
        state.withLock { state in
            state.wakeups = nil
            state.onContact = nil
        }
    }
}

extension JobChange {
    /// Wraps a job that has not changed, for an event.
    fileprivate convenience init(job: QueuedJob) {
        self.init(job: job, from: job.state, wasAttempted: false, wasRemoved: false)
    }
}

extension JobQueue {
    /// How far a job has come, or nil if it is not a transfer.
    package func progress(of job: QueuedJob) -> JobProgress? { transfers.progress(of: job) }
}
