import NetQueueCore

/// A circuit breaker. A host has one for whether it can be reached, and each of its groups one for how it is answered.
/// It does no I/O.
///
/// While it is online, attempts run up to the concurrency. Once it is not, one attempt at a time is a probe, with
/// backoff. After a probe succeeds, concurrency ramps up again as in TCP's slow start.
struct DestinationHealth: Sendable {
    /// What one attempt says about its destination.
    enum Signal: Equatable, Sendable {
        /// Any answer that is not worth a retry.
        case answered
        /// The request got through to a host, but no answer came.
        case connected
        case retryable(job: Int, cause: String)
        case throttled(until: QueueTime, cause: String)
        case unreachable(DestinationState, cause: String)
    }

    /// How many different jobs in a row must get a retryable outcome before the destination is to blame.
    private static let failingThreshold = 3
    /// A server that has been down this long, while others answer, is probed more slowly.
    private static let longOutage = Duration.seconds(3600)
    private static let slowestProbe = Duration.seconds(300)

    /// Never `paused`, which is kept in ``PauseState``.
    private(set) var state = DestinationState.online
    private(set) var since: QueueTime
    private(set) var cause: String?
    /// While it is not online, when the next single request may try it.
    private(set) var nextProbe = QueueTime.distantPast
    private var failedProbes = 0
    /// How many attempts may run at once. After an outage it grows by one for each answer, doubling each round trip.
    private var window = Int.max
    private var failingJobs: Set<Int> = []
    /// When the state last got worse. The result of an attempt that began earlier is out of date.
    private var worsenedAt = QueueTime.distantPast

    init(at now: QueueTime) { since = now }

    /// How many attempts may be under way now.
    func limit(concurrency: Int, at now: QueueTime) -> Int {
        state == .online ? min(window, concurrency) : now >= nextProbe ? 1 : 0
    }

    /// `othersAnswer` says whether any other destination has answered lately, so that the fault is not our link's.
    mutating func record(
        _ signal: Signal, startedAt: QueueTime, at now: QueueTime, settings: DeliverySettings,
        othersAnswer: Bool = false, jitter: Double = 0.5
    ) {
        // An attempt that was under way when the server asked for a wait cannot end that wait.
        let isCurrent = startedAt >= (state == .throttled ? nextProbe : worsenedAt)
        func probeLater(as new: DestinationState, _ cause: String) {
            guard isCurrent else { return }
            enter(new, cause: cause, at: now)
            failedProbes += 1
            let isLongOutage = othersAnswer && now - since >= Self.longOutage
            let longest = isLongOutage ? max(settings.probeMax, Self.slowestProbe) : settings.probeMax
            let shortest = min(settings.retry.backoffMin, .seconds(1), longest)
            let backoff = RetryPolicy.backoff(afterAttempt: failedProbes, from: shortest, to: longest, jitter: jitter)
            nextProbe = now + backoff
        }

        switch signal {
        case .answered:
            failingJobs = []
            if state == .online {
                if window < .max { window += 1 }
            } else if isCurrent || state == .failing || state == .portal {
                recover(at: now)
            }
        case .connected:
            if state != .online, isCurrent { recover(at: now) }
        case .retryable(let job, let cause):
            if failingJobs.count < Self.failingThreshold { failingJobs.insert(job) }
            if failingJobs.count >= Self.failingThreshold {
                probeLater(as: .failing, cause)
            } else if state != .online, isCurrent {
                recover(at: now)
            }
        case .throttled(let until, let cause):
            throttle(until: until, cause: cause, at: now)
        case .unreachable(let state, let cause):
            probeLater(as: state, cause)
        }
    }

    mutating func throttle(until: QueueTime, cause: String, at now: QueueTime) {
        nextProbe = state == .throttled ? max(nextProbe, until) : until
        enter(.throttled, cause: cause, at: now)
    }

    /// Brings the next probe forward, unless the server asked for the wait.
    mutating func probeNow() {
        guard state != .throttled else { return }
        nextProbe = .distantPast
        failedProbes = 0
    }

    private mutating func enter(_ new: DestinationState, cause: String, at now: QueueTime) {
        if new != state { since = now }
        state = new
        self.cause = cause
        worsenedAt = now
    }

    private mutating func recover(at now: QueueTime) {
        state = .online
        since = now
        cause = nil
        failedProbes = 0
        window = 2
    }
}

extension DestinationHealth.Signal {
    /// Nil if the attempt says nothing about the destination.
    init?(_ result: JobExecutor.Result, of job: JobID, at now: QueueTime) {
        switch result.outcome {
        case .answered(let status, let retryAfter, let rule):
            // An answer that a caller got is that caller's to act on.
            guard result.handover == nil,
                result.policy.meaning(ofStatus: status, retryAfter: retryAfter, rule: rule) == .retry
            else {
                self = .answered
                return
            }
            if let retryAfter, retryAfter > .zero, RetryPolicy.throttles(status: status) {
                self = .throttled(until: now + retryAfter, cause: "it answered \(status) with Retry-After")
            } else if case .continues = result.transferEnd {
                self = .answered
            } else {
                let cause = rule == nil ? "it answers \(status)" : RawResponse.summary(status: status, rule: rule)
                self = .retryable(job: job.sequence, cause: cause)
            }
        case .loginNeeded(_, isAnswer: true):
            self = .answered
        case .unanswered where result.transferEnd != nil:
            self = .answered
        case .unanswered(let cause):
            self = .retryable(job: job.sequence, cause: cause)
        case .unreachable(let state, let cause):
            if let wait = result.offlineFor, wait > .zero {
                self = .throttled(until: now + wait, cause: cause + ", with Retry-After")
            } else {
                self = .unreachable(state, cause: cause)
            }
        case .intercepted(let cause, _, _):
            self = .unreachable(.portal, cause: cause)
        case .interrupted, .stoppedByLink, .loginNeeded, .unsendable, .skipped:
            return nil
        }
    }
}
