import FoundationEssentials

/// Which statuses are retried, and the backoff between attempts. The client and the queue share it.
package struct RetryPolicy: Sendable, Equatable {
    /// What a status code says about trying again.
    package enum StatusClass: Sendable {
        case success
        case retryable
        case final
    }

    /// The upper bound on a `Retry-After`.
    package static let longestRetryAfter = Duration.seconds(86400)

    package var maxAttempts = 40
    package var backoffMin = Duration.seconds(1)
    package var backoffMax = Duration.seconds(3600)
    package var retryOn: [Int] = []
    package var successOn: [Int] = []

    package init() {}

    /// The statuses that the caller has given a meaning, so that none is taken for a redirect, a login or a portal.
    package var ownStatuses: [Int] { retryOn.isEmpty ? successOn : successOn + retryOn }

    /// A 403, 413 or 423 is final, unless it comes with `Retry-After`: rate limiters and quotas answer that way.
    package func classify(status: Int, hasRetryAfter: Bool = false) -> StatusClass {
        if successOn.contains(status) { return .success }
        if retryOn.contains(status) || (hasRetryAfter && [403, 413, 423].contains(status)) { return .retryable }
        switch status {
        case 200..<300: return .success
        case 501, 505, 511: return .final
        case 408, 425, 429, 500..<600: return .retryable
        default: return .final
        }
    }

    /// Whether `Retry-After` with this status is meant for all requests to the server, not only for this one.
    package static func throttles(status: Int) -> Bool { [403, 413, 429, 503].contains(status) }

    /// The wait after the given number of failed attempts.
    package func backoff(afterAttempt attempt: Int, jitter: Double) -> Duration {
        Self.backoff(afterAttempt: attempt, from: backoffMin, to: backoffMax, jitter: jitter)
    }

    /// Exponential backoff within the bounds. `jitter`, from 0 to 1, picks a point in the range for this attempt.
    package static func backoff(afterAttempt attempt: Int, from least: Duration, to most: Duration, jitter: Double)
        -> Duration
    {
        let doublings = min(max(attempt, 1) - 1, 40)
        let ceiling = min(least.seconds * Double(1 << doublings) * 1.5, most.seconds)
        let floor = min(max(ceiling / 1.5, least.seconds), ceiling)
        return .seconds(floor + (ceiling - floor) * jitter)
    }

    /// The wait that a response asks for (RFC 9110, section 10.2.3), or nil if it asks for none that can be read.
    ///
    /// A date is measured from the response's own `Date`, so that a wrong clock here does not matter.
    package static func retryAfter(in headers: Headers, now: Date) -> Duration? {
        guard let value = headers.values(of: .retryAfter).first else { return nil }
        if let seconds = Int(digits: value.utf8.trimmed) { return min(.seconds(seconds), longestRetryAfter) }
        guard let date = HTTPDate.parse(value) else { return nil }
        let serverNow = headers[.date].flatMap(HTTPDate.parse) ?? now
        return min(.seconds(max(0, date.timeIntervalSince(serverNow))), longestRetryAfter)
    }
}
