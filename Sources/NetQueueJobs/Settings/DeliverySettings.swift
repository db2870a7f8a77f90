import NetQueueCore

/// How jobs are delivered: the `[delivery]` table, or an upstream's version of it.
package struct DeliverySettings: Sendable {
    /// Attempts under way at once, for each destination.
    package var concurrency = 8
    /// Attempts started each second, for each destination. Bursts are at most one second's worth.
    package var rate: Double?
    /// The longest gap between probes of a destination that is out of reach.
    package var probeMax = Duration.seconds(15)
    /// For jobs that name none of their own.
    package var expire: Duration?
    /// The bytes of unfinished jobs that one destination may have.
    package var maxBacklog: Int?
    package var redirectOrigins: [Origin] = []
    /// In the order that they are tried: an upstream's own, and then those of `[delivery]`.
    package var answerRules: [AnswerRule] = []
    /// `max_attempts`, `backoff_min`, `backoff_max`, `retry_on` and `success_on`.
    package var retry = RetryPolicy()
    /// `connect_timeout`, `timeout`, `proxy`, `ca_file`, `client_cert`, `client_key`, `http_version`, `public_only`.
    package var transfer = TransferOptions()

    package init() {}
}
