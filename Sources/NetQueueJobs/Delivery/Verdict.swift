import NetQueueCore

/// How one attempt ended, as far as the queue cares.
enum Outcome: Equatable, Sendable {
    /// A complete response from the server.
    case answered(status: Int, retryAfter: Duration? = nil)
    /// The server may have seen the request, but no complete response came.
    case unanswered(String)
    /// The queue is stopping, and gave up on the attempt.
    case interrupted
    /// The server was not reached.
    case unreachable(DestinationState, String)
    /// Something answered that may be a captive portal. Only a redirect can also be the server's own answer.
    case intercepted(String, redirect: Int? = nil, mayHaveBeenSent: Bool = false)
    case loginNeeded(String)
    /// The job cannot be sent as it is.
    case unsendable(EndReason, String)
    /// The job was not started after all.
    case skipped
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
        var mayBeKnown = false
        /// How long the server has been answering 409.
        var inConflictFor = Duration.zero
        /// Whether other jobs got through after this one was first redirected away.
        var othersGetThrough = false
        var jitter = 0.5
    }

    /// The policy with a job's own options laid over it.
    func applying(_ options: JobOptions) -> RetryPolicy {
        var policy = self
        policy.maxAttempts = options.maxAttempts ?? maxAttempts
        policy.retryOn += options.retryOn
        policy.successOn = successOn.filter { !options.retryOn.contains($0) } + options.successOn
        return policy
    }

    func verdict(on outcome: Outcome, _ job: Circumstances) -> Verdict {
        switch outcome {
        case .answered(let status, let retryAfter):
            return verdict(onStatus: status, retryAfter: retryAfter, job)
        case .unanswered(let cause):
            return job.atMostOnce ? .failed(.uncertain, note: cause) : retry(job, after: cause)
        case .interrupted:
            return job.atMostOnce ? .failed(.uncertain, note: Outcome.interruption) : .retry(backoff: .zero)
        case .intercepted(let cause, let redirect, let mayHaveBeenSent):
            if redirect != nil, job.othersGetThrough { return .failed(.rejected, note: cause) }
            return mayHaveBeenSent && job.atMostOnce ? .failed(.uncertain, note: cause) : .wait
        case .unsendable(let reason, let note):
            return .failed(reason, note: note)
        case .unreachable, .loginNeeded, .skipped:
            return .wait
        }
    }

    private func verdict(onStatus status: Int, retryAfter: Duration?, _ job: Circumstances) -> Verdict {
        var answer: String { "the server answered \(status)" }
        switch classify(status: status) {
        case .success:
            return .delivered
        case .retryable where job.atMostOnce && status >= 500:
            return .failed(.uncertain, note: answer)
        case .retryable:
            return retry(job, after: answer, demanded: retryAfter ?? .zero)
        case .final where status == 409 && job.mayBeKnown && !job.atMostOnce && job.inConflictFor < Self.conflictWindow:
            let backoff = min(backoff(afterAttempt: job.attempt, jitter: job.jitter), Self.conflictWindow / 10)
            return .retry(backoff: backoff, demanded: retryAfter ?? .zero)
        case .final:
            return .failed(
                .rejected, note: (300..<400).contains(status) ? answer + ", a redirect that is not followed" : answer)
        }
    }

    private func retry(_ job: Circumstances, after cause: String, demanded: Duration = .zero) -> Verdict {
        guard job.attempt < maxAttempts else {
            return .failed(.exhausted, note: "gave up after \(job.attempt.counting("attempt")); last, \(cause)")
        }
        return .retry(backoff: backoff(afterAttempt: job.attempt, jitter: job.jitter), demanded: demanded)
    }
}

extension Outcome {
    static let interruption = "the queue stopped while it was being sent"

    /// Reads a failure to get a response.
    init(_ error: any Error) {
        guard let error = error as? RequestError else {
            self = error is CancellationError ? .interrupted : .unanswered("\(error)")
            return
        }
        self =
            switch error.kind {
            case .invalidRequest, .forbiddenAddress, .tooManyRedirects: .unsendable(.rejected, error.message)
            case .portal: .intercepted(error.message, mayHaveBeenSent: error.mayHaveBeenSent)
            case .loginNeeded: .loginNeeded(error.message)
            case _ where error.mayHaveBeenSent: .unanswered(error.message)
            case .untrusted: .unreachable(.untrusted, error.message)
            default: .unreachable(.offline, error.message)
            }
    }

    /// Whether the server may have acted on the request without saying so.
    var leavesDoubt: Bool {
        switch self {
        case .unanswered, .interrupted: true
        case .answered(let status, _): status >= 500 || status == 408
        case .intercepted(_, _, let mayHaveBeenSent): mayHaveBeenSent
        default: false
        }
    }

    /// The status and the error for the job's history, if the request may have reached a server.
    var summary: (status: Int?, error: String?)? {
        switch self {
        case .answered(let status, _): (status, nil)
        case .unanswered(let cause): (nil, cause)
        case .interrupted: (nil, Self.interruption)
        case .intercepted(let cause, let redirect, _): (redirect, cause)
        default: nil
        }
    }
}
