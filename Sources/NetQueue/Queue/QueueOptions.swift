import FoundationEssentials

/// How a request is treated if it is queued. An option that is left out keeps its value from an outer block.
///
///     try await queue.enqueue(report, using: client) { QueueOptions(replace: "position", expire: .seconds(600)) }
public struct QueueOptions: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Takes jobs out of their client's lane, so that they are sent side by side, in any order.
    public static let parallel = QueueOptions(
        parts: .change { settings in
            settings.job.lane = nil
            settings.usesClientLane = false
        })

    /// Leaves `{{after/…}}` in the request as it is, as for text that a person typed. A job that has a ``Placeholder``
    /// does so anyway.
    public static let literal = QueueOptions(parts: .change { $0.job.isLiteral = true })

    /// Makes the job wait until all of these are delivered, and fail if one of them does.
    public static func needs(_ jobs: [JobID]) -> QueueOptions { QueueOptions(parts: .change { $0.job.needs = jobs }) }

    /// Sets options.
    ///
    /// - Parameters:
    ///   - key: The `Idempotency-Key`, random by default. The same key and content again gives the existing job.
    ///   - lane: Jobs in a lane go one at a time, in order. By default all of a client's jobs share one.
    ///   - strict: Whether a failure blocks the lane until the job is retried, cancelled or removed.
    ///   - group: Gives tenants that share a host their own throttling, limits and keys.
    ///   - replace: Cancels older waiting jobs with this tag.
    ///   - after: A job that must be delivered first. `{{after/id}}` in the path or JSON body is taken from its response.
    ///   - delay: How long to wait before the first attempt.
    ///   - at: When to make the first attempt.
    ///   - expire: How long to keep trying. By default a job never expires.
    ///   - priority: Higher goes first, but never out of its lane's order.
    ///   - maxAttempts: How many attempts the server may see. Being offline spends none.
    ///   - atMostOnce: Whether to fail as uncertain instead of repeating what the server may have acted on.
    ///   - retryOn: More statuses to try again after.
    ///   - successOn: More statuses that count as delivered.
    ///   - credential: The name of a credential that the daemon holds.
    ///   - publicOnly: Whether to refuse addresses that are not on the public internet.
    public init(
        key: String? = nil, lane: String? = nil, strict: Bool? = nil, group: String? = nil, replace: String? = nil,
        after: JobID? = nil, delay: Duration? = nil, at: Date? = nil, expire: Duration? = nil, priority: Int? = nil,
        maxAttempts: Int? = nil, atMostOnce: Bool? = nil, retryOn: [Int]? = nil, successOn: [Int]? = nil,
        credential: String? = nil, publicOnly: Bool? = nil
    ) {
        parts = .change { settings in
            if let key { settings.job.key = Placeholder.stabilized(key) }
            if let lane { settings.job.lane = Placeholder.stabilized(lane) }
            if let strict { settings.job.isStrict = strict }
            if let group { settings.job.group = Placeholder.stabilized(group) }
            if let replace { settings.job.replace = Placeholder.stabilized(replace) }
            if let after { settings.job.after = after }
            if let delay { settings.job.delay = delay }
            if let at { settings.job.at = at }
            if let expire { settings.job.expire = expire }
            if let priority { settings.job.priority = priority }
            if let maxAttempts { settings.job.maxAttempts = maxAttempts }
            if let atMostOnce { settings.job.atMostOnce = atMostOnce }
            if let retryOn { settings.job.retryOn = retryOn }
            if let successOn { settings.job.successOn = successOn }
            if let credential { settings.job.credential = credential }
            if let publicOnly { settings.job.publicOnly = publicOnly }
        }
    }

    init(parts: Parts) { self.parts = parts }
}
