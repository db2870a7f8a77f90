/// How often a request is tried while its caller waits. Without this part it is tried once.
///
/// A request is tried again if the server was out of reach or answered 408, 425, 429 or a passing 5xx. A POST or
/// PATCH is sent again only if nothing went out or it has an `Idempotency-Key`.
public struct Retry: RequestPart {
    static let standardBackoff = Duration.milliseconds(200)...Duration.seconds(30)

    /// What this part stands for.
    public let parts: Parts

    /// Allows this many attempts in all. Waits double within `backoff`; a longer `Retry-After` ends the attempts.
    public init(attempts: Int, backoff: ClosedRange<Duration>? = nil, alsoOn statuses: [Int] = []) {
        parts = .change { settings in
            guard attempts >= 1 else { throw InputError("Retry needs at least 1 attempt, not \(attempts)") }
            settings.pipeline.retry = RetryPolicy(attempts: attempts, backoff: backoff, alsoOn: statuses)
        }
    }
}

extension RetryPolicy {
    init(attempts: Int, backoff: ClosedRange<Duration>? = nil, alsoOn statuses: [Int] = []) {
        let backoff = (backoff ?? Retry.standardBackoff).clamped(to: .zero...Self.longestRetryAfter)
        self.init()
        maxAttempts = attempts
        backoffMin = backoff.lowerBound
        backoffMax = backoff.upperBound
        retryOn = statuses
    }
}
