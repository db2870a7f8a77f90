import FoundationEssentials

/// The step that tries a request again while its caller waits. The queue schedules its own attempts instead.
package struct RetryStep: Middleware {
    private let policy: RetryPolicy
    private let retriers: [any Retrier]
    private let bodyLimit: Int?
    private let clock: any TimeSource

    /// With a `bodyLimit` an attempt includes reading the body, so that one cut short is also tried again.
    package init(policy: RetryPolicy, retriers: [any Retrier] = [], bodyLimit: Int?, clock: any TimeSource) {
        self.policy = policy
        self.retriers = retriers
        self.bodyLimit = bodyLimit
        self.clock = clock
    }

    package func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        var request = request
        var number = 1
        var earlierAttemptWasSent = false
        while true {
            let outcome = try await attempt(request, next: next)
            if case .success(let response) = outcome, response.status < 400 { return response }
            let failed = FailedAttempt(number: number, request: request, outcome: outcome)
            let advice = try await advice(on: failed)
            guard let wait = advice.wait else {
                guard var error = failed.error else { return try outcome.get() }
                error.mayHaveBeenSent = error.mayHaveBeenSent || earlierAttemptWasSent
                throw error
            }
            try await clock.sleep(for: min(max(wait, .zero), RetryPolicy.longestRetryAfter))
            earlierAttemptWasSent = earlierAttemptWasSent || failed.mayHaveBeenSent
            request = advice.request ?? request
            number += 1
        }
    }

    private func attempt(_ request: RawRequest, next: any Transport) async throws -> Result<RawResponse, RequestError> {
        var wasAnswered = false
        do {
            var response = try await next.send(request)
            wasAnswered = true
            if let bodyLimit { response.body = RawBody(try await response.body.collect(upTo: bodyLimit)) }
            return .success(response)
        } catch var error as RequestError {
            if wasAnswered { error.mayHaveBeenSent = true }
            return .failure(error)
        }
    }

    private func advice(on failed: FailedAttempt) async throws -> RetryAdvice {
        guard failed.number < policy.maxAttempts, failed.request.body.isReplayable else { return .stop }
        if failed.isSafeToRepeat || failed.wasRefused {
            for retrier in retriers {
                if let advice = try await retrier.advice(on: failed) { return advice }
            }
        }
        return policy.advice(on: failed, now: clock.now, jitter: .random(in: 0...1))
    }
}

extension RetryPolicy {
    /// The built-in rules, which apply when no retrier gives advice.
    func advice(on failed: FailedAttempt, now: Date, jitter: Double) -> RetryAdvice {
        guard failed.isSafeToRepeat, failed.request.cachePolicy != .offline else { return .stop }
        let backoff = backoff(afterAttempt: failed.number, jitter: jitter)
        switch failed.outcome {
        case .failure(let error):
            return error.isOutOfReach && error.kind != .untrusted ? .retry(after: backoff) : .stop
        case .success(let response):
            let asked = Self.retryAfter(in: response.headers, now: now)
            guard classify(status: response.status, hasRetryAfter: asked != nil) == .retryable else { return .stop }
            // Never retry before `Retry-After`. If that is longer than `backoffMax`, the caller's limit, give up.
            return asked ?? .zero > backoffMax ? .stop : .retry(after: max(asked ?? .zero, backoff))
        }
    }
}

/// Decides whether a failed request is tried again, and can change it first.
///
/// It is asked only while attempts remain, and never where a repeat could do a write twice.
public protocol Retrier: Sendable {
    /// Returns what to do, or nil to leave that to the next retrier and, last, to the built-in rules.
    func advice(on attempt: FailedAttempt) async throws -> RetryAdvice?
}

/// An attempt that ended with an error, or with a status of 400 or more.
public struct FailedAttempt: Sendable {
    /// Which attempt this was, counting from 1.
    public let number: Int
    /// What was sent.
    public let request: RawRequest
    let outcome: Result<RawResponse, RequestError>

    /// The response, if there was a complete one.
    public var response: RawResponse? { if case .success(let response) = outcome { response } else { nil } }
    /// The error, if there was no complete response.
    public var error: RequestError? { if case .failure(let error) = outcome { error } else { nil } }

    var mayHaveBeenSent: Bool { error?.mayHaveBeenSent ?? true }

    /// Whether the server answered, and declined to act.
    var wasRefused: Bool { response?.evidence.mayHaveActed == false }

    var isSafeToRepeat: Bool {
        !mayHaveBeenSent || request.method.isIdempotent || request.headers.contains(.idempotencyKey)
    }
}

/// What follows a failed attempt.
public struct RetryAdvice: Sendable {
    let wait: Duration?
    let request: RawRequest?

    /// Give the failure to the caller.
    public static let stop = Self(wait: nil, request: nil)

    /// Try again, with a changed request if one is given.
    public static func retry(after wait: Duration = .zero, with request: RawRequest? = nil) -> Self {
        Self(wait: wait, request: request)
    }
}
