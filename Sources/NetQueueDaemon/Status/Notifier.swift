import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import NetQueueWire
import Synchronization

/// Runs the `[notify]` command when jobs have failed or been dropped, or a problem has lasted
/// `stuck_after`. It does not poll: queue
/// events and reloads set a timer, which wakes `run`.
final class Notifier: Sendable {
    /// The delay between an event and the check, which coalesces a burst of events into one notification.
    private static let coalescingDelay = Duration.seconds(1)
    /// While notifications keep coming, the interval between them doubles up to this.
    private static let maxInterval = Duration.seconds(60)
    private static let maxBackoff = Duration.seconds(300)
    private static let timeLimit = Duration.seconds(60)
    private static let pageSize = 256

    /// What `run` carries from one wakeup to the next.
    private struct RunState {
        var cursor: FailureCursor?
        var problems = StuckProblems()
        /// How many of the jobs that were dropped since the start have been reported.
        var dropped = 0
        var failures = 0
        var interval = Duration.zero
        /// The command does not run again before this.
        var nextRunAt = QueueTime.distantPast
    }

    /// What other tasks read and write, under the lock.
    private struct SharedState {
        var settings = Configuration.NotifySettings()
        var subscription: EventHub.Subscription?
        var hasReloaded = false
        var lastFailure: String?
    }

    private let queue: JobQueue
    private let clock: QueueClock
    private let timer: WakeupTimer
    private let shared = Mutex(SharedState())

    init(_ queue: JobQueue, settings: Configuration.NotifySettings) {
        self.queue = queue
        clock = queue.traits.clock
        timer = WakeupTimer(clock)
        update(settings)
    }

    /// Why the last notification failed, or nil if one has succeeded since. The doctor reports it.
    var lastFailure: String? { shared.withLock { $0.lastFailure } }

    func update(_ settings: Configuration.NotifySettings) {
        let subscription =
            settings.command.isEmpty
            ? nil : queue.events.observe { [timer, clock] _ in timer.fire(by: clock.now + Self.coalescingDelay) }
        shared.withLock { $0 = SharedState(settings: settings, subscription: subscription, hasReloaded: true) }
        timer.fire()
    }

    /// Runs until the task is cancelled.
    func run(status: @Sendable () async throws -> StatusView) async {
        var state = RunState()
        while (try? await timer.wait()) != nil {
            let (settings, hasReloaded) = shared.withLock { ($0.settings, exchange(&$0.hasReloaded, with: false)) }
            if hasReloaded {
                state.failures = 0
                state.nextRunAt = .distantPast
            }
            guard !settings.command.isEmpty else { continue }
            guard clock.now >= state.nextRunAt else {
                timer.fire(by: state.nextRunAt)
                continue
            }
            do {
                let start = ContinuousClock.now
                let status = try await status()
                let cost = start.duration(to: .now)
                try await report(status, settings: settings, &state)
                state.failures = 0
                shared.withLock { $0.lastFailure = nil }
                if let due = state.problems.nextDue(stuckAfter: settings.stuckAfter) { timer.fire(by: due) }
                await StatusView.rest(afterBuildingFor: cost)
            } catch {
                if Task.isCancelled { return }
                backOff(after: error, &state)
            }
        }
    }

    private func report(_ status: StatusView, settings: Configuration.NotifySettings, _ state: inout RunState)
        async throws
    {
        let start = if let cursor = state.cursor { cursor } else { try await FailureCursor.load(from: queue) }
        state.cursor = start
        var notification = Notification()
        notification.problems = state.problems.update(
            status.problems, at: clock.now, date: status.now, stuckAfter: settings.stuckAfter)
        notification.droppedCount = (status.totals.dropped ?? 0) - state.dropped
        let cursor = try await addFailures(after: start, to: &notification)
        guard !notification.isEmpty else { return }

        let isSustained = clock.now < state.nextRunAt + state.interval
        try await Subprocess.run(settings.command, input: try notification.encoded(), timeLimit: Self.timeLimit)
        state.problems.markReported(notification.problems)
        state.dropped += notification.droppedCount
        state.interval = isSustained ? min(state.interval * 2, Self.maxInterval) : Self.coalescingDelay * 2
        state.nextRunAt = clock.now + state.interval
        state.cursor = cursor
        if cursor != start { try await queue.setMetadata(cursor.record, for: FailureCursor.metadataKey) }
    }

    private func addFailures(after start: FailureCursor, to notification: inout Notification) async throws
        -> FailureCursor
    {
        // Jobs that fail after this moment go in the next notification, so that the loop ends however fast they fail.
        let end = clock.now
        let settings = queue.settings
        var cursor = start
        while true {
            let page = try await queue.jobs(
                .timer(.failed, after: (cursor.time, cursor.sequence)), limit: Self.pageSize)
            for job in page {
                guard let endedAt = job.endedAt, endedAt <= end else { return cursor }
                cursor = FailureCursor(time: endedAt, sequence: job.id.sequence)
                notification.failedCount += 1
                guard notification.failed.count < Notification.maxJobs else { continue }
                notification.failed.append(EventView(job, at: clock.date(of: endedAt), settings: settings))
            }
            if page.count < Self.pageSize { return cursor }
        }
    }

    private func backOff(after error: any Error, _ state: inout RunState) {
        state.failures += 1
        let wait = RetryPolicy.backoff(
            afterAttempt: state.failures, from: Self.coalescingDelay, to: Self.maxBackoff, jitter: 0.5)
        Log.warning("cannot notify: \(error); trying again in \(wait.roughText)")
        shared.withLock { $0.lastFailure = "\(error)" }
        state.nextRunAt = clock.now + wait
        timer.fire(by: state.nextRunAt)
    }
}

/// What the `[notify]` command reads on its standard input. It holds no path, query, header or key.
struct Notification: Encodable {
    static let maxJobs = 100

    let format = 1
    let host = ProcessInfo.processInfo.hostName
    let at = Date()
    /// One line for a person.
    var summary = ""
    /// How many jobs have failed since the last notification.
    var failedCount = 0
    /// The first `maxJobs` of them.
    var failed: [EventView] = []
    /// How many jobs have been dropped at `max_backlog` since the last notification.
    var droppedCount = 0
    var problems: [StatusView.Problem] = []

    var isEmpty: Bool { failedCount == 0 && droppedCount == 0 && problems.isEmpty }

    func encoded() throws -> Data {
        var copy = self
        let failures = failedCount > 0 ? ["\(failedCount.counting("job")) failed."] : []
        let drops = droppedCount > 0 ? ["\(droppedCount.counting("job")) dropped at max_backlog."] : []
        let others = problems.count > 1 ? ["And \((problems.count - 1).counting("other problem"))."] : []
        copy.summary = (failures + drops + problems.prefix(1).map(\.cause) + others).joined(separator: " ").printable
        return try WireCoding.encode(copy) + "\n".utf8
    }
}

/// Tracks, for the notifier, how long each problem has lasted and whether it has been reported. It does no I/O.
struct StuckProblems {
    /// Identifies a problem from one status to the next.
    private struct ProblemKey: Hashable {
        /// These kinds count as one problem, since a server that goes from one to another has not recovered.
        private static let outages: Set = [
            "offline", "untrusted", "portal", "failing", "throttled", "retrying", "silent", "slow",
        ]

        var kind: String
        var names: [String?]

        init(_ problem: StatusView.Problem) {
            kind = Self.outages.contains(problem.kind) ? "outage" : problem.kind
            names = [problem.destination, problem.lane, problem.credential]
        }
    }

    private var known: [ProblemKey: (since: QueueTime, isReported: Bool)] = [:]

    /// Records the current problems, and returns the unreported ones that have lasted `stuckAfter`. `date` is `now` on
    /// the wall clock.
    mutating func update(_ problems: [StatusView.Problem], at now: QueueTime, date: Date, stuckAfter: Duration)
        -> [StatusView.Problem]
    {
        // Failed and dropped jobs are reported separately, as they end.
        let problems = problems.filter { $0.kind != "failed" && $0.kind != "dropped" }
        let earlier = exchange(&known, with: [:])
        for problem in problems where known[ProblemKey(problem)] == nil {
            let age = problem.since.map { max(0, date.milliseconds - $0.milliseconds) } ?? 0
            known[ProblemKey(problem)] = earlier[ProblemKey(problem)] ?? (now - .milliseconds(age), false)
        }
        return problems.filter { known[ProblemKey($0)].map { !$0.isReported && $0.since + stuckAfter <= now } ?? false }
    }

    mutating func markReported(_ problems: [StatusView.Problem]) {
        for problem in problems { known[ProblemKey(problem)]?.isReported = true }
    }

    /// When the next problem will have lasted long enough, unless it ends first.
    func nextDue(stuckAfter: Duration) -> QueueTime? {
        known.values.filter { !$0.isReported }.map { $0.since + stuckAfter }.min()
    }
}

/// The position of the last failed job that was reported. It is kept in the store's metadata, so that after a crash the
/// notifier resumes from there and misses none.
struct FailureCursor: Equatable {
    static let metadataKey = "notified"
    private static let format = 1

    var time = QueueTime.distantPast
    var sequence = 0

    var record: Data {
        var writer = RecordWriter(version: Self.format)
        writer.write(time.microseconds)
        writer.write(sequence)
        return writer.checkedData
    }

    /// Without a valid record it starts from the first job, since reporting a failure twice is better than never.
    static func load(from queue: JobQueue) async throws -> FailureCursor {
        guard let record = try await queue.metadata(metadataKey) else { return FailureCursor() }
        return try RecordError.nilIfDamaged {
            var reader = try RecordReader(checked: record, version: format)
            return FailureCursor(time: try reader.time(), sequence: try reader.int())
        } ?? FailureCursor()
    }
}
