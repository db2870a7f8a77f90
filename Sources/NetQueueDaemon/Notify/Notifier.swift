import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire
import Synchronization

/// Runs the `[notify]` command for failed jobs and lasting problems. It sleeps until something has happened.
final class Notifier: Sendable {
    /// How long after a change it looks, so that a burst makes one notification.
    private static let gathering = Duration.seconds(1)
    /// While notifications keep coming, the pause after each doubles up to this.
    private static let longestPause = Duration.seconds(60)
    private static let longestBackoff = Duration.seconds(300)
    private static let timeLimit = Duration.seconds(60)
    private static let pageSize = 256

    private struct Progress {
        var watermark: Watermark?
        var problems = StuckProblems()
        var failures = 0
        var pause = Duration.zero
        /// The command does not run again before this.
        var restsUntil = QueueTime.distantPast
    }

    private struct Shared {
        var settings = Configuration.Notify()
        var subscription: EventHub.Subscription?
        var hasReloaded = false
        var lastFailure: String?
    }

    private let queue: JobQueue
    private let clock: QueueClock
    private let alarm: WakeupTimer
    private let shared = Mutex(Shared())

    init(_ queue: JobQueue, settings: Configuration.Notify) {
        self.queue = queue
        clock = queue.traits.clock
        alarm = WakeupTimer(queue.traits.clock)
        update(settings)
    }

    /// Why the last notification did not get out, unless one has since.
    var lastFailure: String? { shared.withLock { $0.lastFailure } }

    func update(_ settings: Configuration.Notify) {
        let subscription =
            settings.command.isEmpty
            ? nil : queue.events.observe { [alarm, clock] _ in alarm.fire(by: clock.now + Self.gathering) }
        shared.withLock { $0 = Shared(settings: settings, subscription: subscription, hasReloaded: true) }
        alarm.fire()
    }

    /// Runs until the task is cancelled.
    func run(status: @Sendable () async throws -> StatusView) async {
        var progress = Progress()
        while (try? await alarm.wait()) != nil {
            let (settings, hasReloaded) = shared.withLock { ($0.settings, exchange(&$0.hasReloaded, with: false)) }
            if hasReloaded { (progress.failures, progress.restsUntil) = (0, .distantPast) }
            guard !settings.command.isEmpty else { continue }
            guard clock.now >= progress.restsUntil else {
                alarm.fire(by: progress.restsUntil)
                continue
            }
            do {
                try await report(try await status(), settings: settings, &progress)
                progress.failures = 0
                shared.withLock { $0.lastFailure = nil }
                if let due = progress.problems.nextDue(stuckAfter: settings.stuckAfter) { alarm.fire(by: due) }
            } catch {
                if Task.isCancelled { return }
                backOff(after: error, &progress)
            }
        }
    }

    private func report(_ status: StatusView, settings: Configuration.Notify, _ progress: inout Progress) async throws {
        if progress.watermark == nil {
            progress.watermark = try Watermark(note: try await queue.metadata(Watermark.metadataKey))
        }
        var notification = Notification()
        notification.problems = progress.problems.update(
            status.problems, at: clock.now, date: status.now, stuckAfter: settings.stuckAfter)
        let watermark = try await addFailures(after: progress.watermark ?? Watermark(), to: &notification)
        guard !notification.isEmpty else { return }

        let isSustained = clock.now < progress.restsUntil + progress.pause
        try await Subprocess.run(settings.command, input: try notification.encoded(), timeLimit: Self.timeLimit)
        progress.problems.markReported(notification.problems)
        progress.pause = isSustained ? min(progress.pause * 2, Self.longestPause) : Self.gathering * 2
        progress.restsUntil = clock.now + progress.pause
        guard exchange(&progress.watermark, with: watermark) != watermark else { return }
        try await queue.setMetadata(watermark.note, for: Watermark.metadataKey)
    }

    private func addFailures(after start: Watermark, to notification: inout Notification) async throws -> Watermark {
        // Jobs that fail from now on are left to the next notification, so that this one gets out.
        let (end, settings) = (clock.now, queue.settings)
        var mark = start
        while true {
            let page = try await queue.jobs(.timer(.failed, after: (mark.time, mark.sequence)), limit: Self.pageSize)
            for job in page {
                guard let endedAt = job.endedAt, endedAt <= end else { return mark }
                mark = Watermark(time: endedAt, sequence: job.id.sequence)
                notification.failedCount += 1
                guard notification.failed.count < Notification.mostJobs else { continue }
                notification.failed.append(EventView(job, at: clock.date(of: endedAt), settings: settings))
            }
            if page.count < Self.pageSize { return mark }
        }
    }

    private func backOff(after error: any Error, _ progress: inout Progress) {
        progress.failures += 1
        let wait = RetryPolicy.backoff(
            afterAttempt: progress.failures, from: Self.gathering, to: Self.longestBackoff, jitter: 0.5)
        Log.warning("cannot notify: \(error); trying again in \(wait.roughText)")
        shared.withLock { $0.lastFailure = "\(error)" }
        progress.restsUntil = clock.now + wait
        alarm.fire(by: progress.restsUntil)
    }
}
