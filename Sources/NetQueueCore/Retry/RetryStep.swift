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
        var wasSeenBefore = false
        while true {
            let outcome = try await attempt(request, next: next)
            if case .success(let response) = outcome, response.status < 400 { return response }
            let failed = FailedAttempt(number: number, request: request, outcome: outcome)
            let advice = try await advice(on: failed)
            guard let wait = advice.wait else {
                guard var error = failed.error else { return try outcome.get() }
                error.mayHaveBeenSent = error.mayHaveBeenSent || wasSeenBefore
                throw error
            }
            try await clock.sleep(for: min(max(wait, .zero), RetryPolicy.longestRetryAfter))
            wasSeenBefore = wasSeenBefore || failed.mayHaveBeenSent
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
    /// What to do when no retrier has an opinion.
    func advice(on failed: FailedAttempt, now: Date, jitter: Double) -> RetryAdvice {
        guard failed.isSafeToRepeat, failed.request.cachePolicy != .offline else { return .stop }
        let backoff = backoff(afterAttempt: failed.number, jitter: jitter)
        switch failed.outcome {
        case .failure(let error):
            return error.isOutOfReach && error.kind != .untrusted ? .retry(after: backoff) : .stop
        case .success(let response):
            let asked = Self.retryAfter(in: response.headers, now: now)
            guard classify(status: response.status, hasRetryAfter: asked != nil) == .retryable else { return .stop }
            // Coming back early is not allowed, and the caller did not agree to wait longer than `backoffMax`.
            return asked ?? .zero > backoffMax ? .stop : .retry(after: max(asked ?? .zero, backoff))
        }
    }
}
