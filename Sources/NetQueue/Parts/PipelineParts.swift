/// How long a request may wait. The defaults are 60 seconds without progress, and 10 to connect.
public struct Timeout: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Limits the time in which no byte is sent or received. Connecting gets no longer than that, unless `connect` says so.
    public init(_ idle: Duration, connect: Duration? = nil) {
        parts = .change { settings in
            guard min(idle, connect ?? idle) > .zero else { throw InputError("a timeout must be longer than zero") }
            settings.transfer.timeout = min(idle, .longest)
            settings.transfer.connectTimeout = min(connect ?? min(idle, TransferOptions().connectTimeout), .longest)
        }
    }
}

/// Changes the connection's options: the proxy, the trusted authorities, a client certificate.
///
///     Transfer { $0.caFile = "/etc/shop/ca.pem" }
public struct Transfer: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Edits the options.
    public init(_ edit: @escaping @Sendable (inout TransferOptions) -> Void) { parts = .change { edit(&$0.transfer) } }
}

/// Whether redirects are followed, as they are by default, up to 10 in a row.
public struct FollowRedirects: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// With false, a redirect is the response. Name its status in ``Expect`` to read it.
    public init(_ follows: Bool) { parts = .change { $0.pipeline.followsRedirects = follows } }
}

/// The most that a response's body may take in memory, after decompression. The default is 64 MiB.
public struct ResponseLimit: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Sets the limit. Downloads have none.
    public init(bytes: Int) { parts = .change { $0.pipeline.bodyLimit = max(bytes, 0) } }
}

/// How often a request is tried while its caller waits. Without this part it is tried once.
///
/// A request is tried again if the server was out of reach or answered 408, 425, 429 or a transient 5xx. A POST or
/// PATCH is sent again only if nothing went out or it has an `Idempotency-Key`.
public struct Retry: RequestPart {
    /// The settings that this part applies.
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
        let backoff = (backoff ?? Duration.milliseconds(200)...Duration.seconds(30)).clamped(
            to: .zero...Self.longestRetryAfter)
        self.init()
        maxAttempts = attempts
        backoffMin = backoff.lowerBound
        backoffMax = backoff.upperBound
        retryOn = statuses
    }
}

extension ResponseCache: RequestPart {
    /// The cache as a part.
    public var parts: Parts { Parts.change { $0.pipeline.steps.cache = self } }
}

extension CachePolicy: RequestPart {
    /// The policy as a part.
    public var parts: Parts { Parts.change { $0.cachePolicy = self } }
}

extension AnswerRule: RequestPart {
    /// Adds the rule to a client, for the jobs that an embedded queue sends through it.
    public var parts: Parts {
        Parts.change { settings in
            try validate()
            var rule = self
            rule.name = "#\(settings.pipeline.steps.answerRules.count + 1) of its client"
            settings.pipeline.steps.answerRules.append(rule)
        }
    }
}

/// Puts code of your own into the path of a request.
public struct Use: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Adds a step around the request. A client's steps run outside a request's.
    public init(_ middleware: some Middleware) {
        // The cache and the cookie jar are middleware too, but have fixed positions in the pipeline.
        parts = (middleware as? any RequestPart)?.parts ?? .change { $0.pipeline.steps.middleware.append(middleware) }
    }

    /// Replaces the network stack.
    public init(_ transport: some Transport) { parts = .change { $0.pipeline.steps.transport = transport } }

    /// Adds a retrier, which is asked before those from an outer block. Without ``Retry`` it gets 3 attempts.
    public init(_ retrier: some Retrier) { parts = .change { $0.pipeline.retriers.insert(retrier, at: 0) } }

    /// Replaces the clock of retries, deadlines and traces. The cache, the cookie jar and the credential take it too,
    /// unless they were given their own. One that several clients share follows the last clock that it was passed.
    public init(_ clock: some TimeSource) { parts = .change { $0.pipeline.clock = clock } }
}
