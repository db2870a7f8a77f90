/// Decides whether a failed request is tried again, and can mend it first.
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
