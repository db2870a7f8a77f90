import FoundationEssentials

/// How a request is treated if it is queued. An option that is left out keeps its value from further out.
///
///     try await queue.enqueue(report, using: client) { QueueOptions(replace: "position", expire: .seconds(600)) }
public struct QueueOptions: RequestPart {
    /// What this part stands for.
    public let parts: Parts

    /// Takes jobs out of their client's lane, so that they are sent side by side, in any order.
    public static let parallel = QueueOptions(
        parts: .change { settings in
            settings.job.lane = nil
            settings.usesClientLane = false
        })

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
            func set<Option>(_ option: WritableKeyPath<JobOptions, Option>, _ value: Option?) {
                if let value { settings.job[keyPath: option] = value }
            }
            func set<Option>(optional option: WritableKeyPath<JobOptions, Option?>, _ value: Option?) {
                if let value { settings.job[keyPath: option] = value }
            }
            set(optional: \.key, key)
            set(optional: \.lane, lane)
            set(\.isStrict, strict)
            set(optional: \.group, group)
            set(optional: \.replace, replace)
            set(optional: \.after, after)
            set(optional: \.delay, delay)
            set(optional: \.at, at)
            set(optional: \.expire, expire)
            set(\.priority, priority)
            set(optional: \.maxAttempts, maxAttempts)
            set(\.atMostOnce, atMostOnce)
            set(\.retryOn, retryOn)
            set(\.successOn, successOn)
            set(optional: \.credential, credential)
            set(\.publicOnly, publicOnly)
        }
    }

    private init(parts: Parts) { self.parts = parts }
}
