import NetQueueCore

// This file decides whether a job is delivered, retried or failed. An attempt's result is reduced to an `Outcome`, and
// `RetryPolicy.verdict(on:_:)`, a pure function, turns that into a `Verdict`.

/// How one attempt ended, as far as the queue cares.
enum Outcome: Equatable, Sendable {
    /// A complete response from the server.
    case answered(status: Int, retryAfter: Duration? = nil, rule: AnswerRule? = nil)
    /// The server may have seen the request, but no complete response came.
    case unanswered(String)
    /// The queue is stopping, and gave up on the attempt.
    case interrupted
    /// The link became metered or used up its budget, and the transfer was stopped part of the way through.
    case stoppedByLink
    /// The server was not reached.
    case unreachable(DestinationState, String)
    /// A captive portal is in the way. `status` is its answer to the job, if the job was sent. With `mayHaveBeenSent`
    /// the portal was found only after an answer, which may have been the server's.
    case intercepted(String, status: Int? = nil, mayHaveBeenSent: Bool = false)
    /// With `isAnswer` the server said so. Otherwise the credential could not be used.
    case loginNeeded(String, isAnswer: Bool = false)
    /// The job cannot be sent as it is.
    case unsendable(EndReason, String)
    /// The job was not started after all.
    case skipped

    static let interruption = "the queue stopped while it was being sent"

    /// Reads a failure to get a response.
    init(_ error: any Error) {
        guard let error = error as? RequestError else {
            self = error is CancellationError ? .interrupted : .unanswered("\(error)")
            return
        }
        self =
            switch error.kind {
            case _ where error.cause == .cancelled: error.mayHaveBeenSent ? .interrupted : .skipped
            case _ where error.cause == .link: error.mayHaveBeenSent ? .stoppedByLink : .skipped
            case .invalidRequest, .forbiddenAddress, .tooManyRedirects: .unsendable(.rejected, error.message)
            case .portal:
                .intercepted(error.message, status: error.response?.status, mayHaveBeenSent: error.mayHaveBeenSent)
            case .loginNeeded: .loginNeeded(error.message)
            case _ where error.mayHaveBeenSent: .unanswered(error.message)
            case .untrusted: .unreachable(.untrusted, error.message)
            default: .unreachable(.offline, error.message)
            }
    }

    var isAnswer: Bool {
        switch self {
        case .answered, .loginNeeded(_, isAnswer: true): true
        default: false
        }
    }

    /// Whether the server may have acted on the request.
    var mayHaveActed: Bool {
        switch self {
        case .unanswered, .interrupted, .stoppedByLink: true
        case .answered(let status, _, let rule): AttemptEvidence.answer(status: status, rule: rule).mayHaveActed
        case .intercepted(_, _, let mayHaveBeenSent): mayHaveBeenSent
        case .unreachable, .loginNeeded, .unsendable, .skipped: false
        }
    }

    /// Whether the server may know the job's key from now on. A 408 may come from a front end that passed it on.
    var mayHaveBeenSeen: Bool {
        if case .answered(408, _, _) = self { true } else { mayHaveActed }
    }

    /// The rule that gave the answer its meaning.
    var rule: AnswerRule? {
        if case .answered(_, _, let rule) = self { rule } else { nil }
    }

    /// The status and the error for the job's history, if the request may have reached a server.
    var summary: (status: Int?, error: String?)? {
        switch self {
        case .answered(let status, _, let rule):
            (status, rule == nil || rule?.means == .delivered ? nil : RawResponse.summary(status: status, rule: rule))
        case .unanswered(let cause): (nil, cause)
        case .interrupted: (nil, Self.interruption)
        case .intercepted(let cause, let status, _): (status, cause)
        case .unreachable, .loginNeeded, .unsendable, .skipped, .stoppedByLink: nil
        }
    }
}

/// What the queue does with a job after one attempt.
enum Verdict: Equatable, Sendable {
    case delivered
    /// The job waits for the longer of the two. A flush cuts only the backoff short.
    case retry(backoff: Duration, demanded: Duration = .zero)
    /// The server never saw the request, so no attempt is spent.
    case wait
    case failed(EndReason, note: String)
}

extension RetryPolicy {
    /// How long a 409 may mean that the server is still working on an earlier attempt with the same key.
    static let conflictWindow = Duration.seconds(300)

    /// What is known about a job, apart from its outcome, that bears on the verdict.
    struct Circumstances {
        /// This attempt's number, from 1.
        var attempt = 1
        var atMostOnce = false
        /// Whether an earlier attempt may have been seen.
        var mayHaveBeenSeen = false
        /// How long the server has been answering 409.
        var inConflictFor = Duration.zero
        /// Whether a captive portal seems to have answered an earlier attempt.
        var wasIntercepted = false
        var jitter = 0.5

        /// Whether a 409 may mean that the server is still working on an earlier attempt.
        fileprivate var mayStillBeInProgress: Bool { mayHaveBeenSeen && !atMostOnce && inConflictFor < conflictWindow }
    }

    /// The policy with a job's own options laid over it.
    package func applying(_ options: JobOptions) -> RetryPolicy {
        var policy = self
        policy.maxAttempts = options.maxAttempts ?? maxAttempts
        if options.retryOn.isEmpty, options.successOn.isEmpty { return policy }
        policy.retryOn += options.retryOn
        policy.successOn = successOn.filter { !options.retryOn.contains($0) } + options.successOn
        return policy
    }

    /// What an answer means: what its rule says, or else what its status does.
    func meaning(ofStatus status: Int, retryAfter: Duration?, rule: AnswerRule?) -> AnswerRule.Meaning.Kind {
        if let rule { return rule.means }
        return switch classify(status: status, hasRetryAfter: retryAfter != nil) {
        case .success: .delivered
        case .retryable: .retry
        case .final: .rejected
        }
    }

    func verdict(on outcome: Outcome, _ job: Circumstances) -> Verdict {
        let isUncertain = job.atMostOnce && outcome.mayHaveActed
        switch outcome {
        case .answered(let status, let retryAfter, let rule):
            var answer: String { RawResponse.summary(status: status, rule: rule) }
            switch meaning(ofStatus: status, retryAfter: retryAfter, rule: rule) {
            case .delivered:
                return .delivered
            case .retry:
                return isUncertain ? .failed(.uncertain, note: answer) : retry(job, after: answer, demanded: retryAfter)
            case .pause:
                return isUncertain ? .failed(.uncertain, note: answer) : .retry(backoff: .zero)
            case .offline:
                return .wait
            case .rejected where rule == nil && status == 409 && job.mayStillBeInProgress:
                let backoff = min(backoff(afterAttempt: job.attempt, jitter: job.jitter), Self.conflictWindow / 10)
                return .retry(backoff: backoff, demanded: retryAfter ?? .zero)
            case .rejected where rule == nil && (300..<400).contains(status):
                let doubt = outcome.mayHaveActed ? "; it may have acted" : ""
                return .failed(.rejected, note: answer + ", a redirect that is not followed" + doubt)
            case .rejected, .login:
                return .failed(.rejected, note: answer)
            }
        case .unanswered(let cause):
            return isUncertain ? .failed(.uncertain, note: cause) : retry(job, after: cause)
        case .interrupted:
            return isUncertain ? .failed(.uncertain, note: Outcome.interruption) : .retry(backoff: .zero)
        case .stoppedByLink:
            return isUncertain
                ? .failed(.uncertain, note: "the metered link stopped it while it was being sent") : .wait
        case .intercepted(let cause, let status, let mayHaveBeenSent):
            if isUncertain { return .failed(.uncertain, note: cause) }
            guard job.wasIntercepted, status != nil || mayHaveBeenSent else { return .wait }
            // A GET got through just before this attempt, so the answer may well be the server's own. Spending the
            // attempt bounds how often a server that only looks like a portal gets the job.
            let mayHaveActed = status.map { AttemptEvidence.answer(status: $0).mayHaveActed } ?? true
            return job.atMostOnce && mayHaveActed ? .failed(.uncertain, note: cause) : retry(job, after: cause)
        case .unsendable(let reason, let note):
            return .failed(reason, note: note)
        case .unreachable, .loginNeeded, .skipped:
            return .wait
        }
    }

    private func retry(_ job: Circumstances, after cause: String, demanded: Duration? = nil) -> Verdict {
        guard job.attempt < maxAttempts else {
            return .failed(.exhausted, note: "gave up after \(job.attempt.counting("attempt")); last, \(cause)")
        }
        return .retry(backoff: backoff(afterAttempt: job.attempt, jitter: job.jitter), demanded: demanded ?? .zero)
    }
}

extension JobExecutor.Result {
    /// Decides what becomes of a job after this result. `recoveredAt` is when its store was last opened after a crash.
    func verdict(for job: QueuedJob, recoveredAt: QueueTime?, at now: QueueTime, jitter: () -> Double) -> Verdict {
        // An answer that a waiting caller gets is that caller's to act on.
        if handover != nil { return .delivered }
        if let repacking, repacking != .afresh { return .retry(backoff: .zero) }
        if case .continues(let delay) = transferEnd { return .retry(backoff: .zero, demanded: delay) }
        if case .answered(let status, let retryAfter, let rule) = outcome,
            policy.meaning(ofStatus: status, retryAfter: retryAfter, rule: rule) == .delivered
        {
            // This spares a delivery the drawing of a random number.
            return .delivered
        }
        let circumstances = RetryPolicy.Circumstances(
            attempt: job.countedAttempts + 1, atMostOnce: job.options.atMostOnce,
            mayHaveBeenSeen: job.mayHaveBeenSeen || job.unblockedAt <= recoveredAt ?? .distantPast,
            inConflictFor: now - (job.conflictSince ?? now), wasIntercepted: wasIntercepted, jitter: jitter())
        return policy.verdict(on: outcome, circumstances)
    }
}
