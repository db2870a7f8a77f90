import NetQueueCore

/// Everything about a queue that can change while it runs.
package struct QueueSettings: Sendable {
    /// How long ended jobs are kept when space is short: just enough for a caller to collect a result.
    package static let shortestRetention = Duration.seconds(5)

    /// The bytes that unfinished and failed jobs may take.
    package var maxSize = 10 << 30
    /// How long delivered and cancelled jobs, and so their keys, are kept. Nil is for ever.
    package var keepDelivered: Duration? = .seconds(7 * 86400)
    package var keepFailed: Duration?
    /// Whether delivered jobs keep their bodies whole, so that they can be replayed.
    package var keepsBodies = false
    /// The bytes that delivered jobs' bodies and responses may take.
    package var keepDeliveredSize: Int?
    /// Attempts under way at once, for all destinations together.
    package var maxInFlight = 256
    package var link = LinkSettings()
    @Indirect package var delivery = DeliverySettings()
    /// By name.
    package var upstreams: [String: Upstream] = [:]

    package init() {}

    /// The upstream whose settings apply to a plain URL: the one with the longest base above it.
    package func upstream(above url: RawURL) -> Upstream? {
        if upstreams.isEmpty { return nil }
        return upstreams.values.filter { url.isUnder($0.url) }
            .max { ($0.url.target.utf8.count, $1.name) < ($1.url.target.utf8.count, $0.name) }
    }

    package func upstream(named name: String) throws(InputError) -> Upstream {
        if let upstream = upstreams[name] { return upstream }
        let hint = name.nearest(in: upstreams.keys.sorted()).map { "did you mean \($0)?" } ?? "none is configured"
        let asHost = name.contains(".") ? " (for a server, write https://\(name))" : ""
        throw InputError("there is no upstream named \(name.quoted)\(asHost); \(hint)")
    }

    /// Where a target leads now, and by which settings.
    ///
    /// A URL that a stranger supplied gets nothing from an upstream that it happens to lie under.
    package func resolve(_ target: JobTarget, publicOnly: Bool = false) throws(InputError) -> ResolvedTarget {
        switch target.base {
        case .upstream(let name):
            let upstream = try upstream(named: name)
            return ResolvedTarget(url: upstream.url(for: target.path), upstream: upstream, settings: self)
        case .origin(let origin):
            let url = RawURL(origin: origin, target: target.path)
            let upstream = publicOnly ? nil : upstream(above: url)
            return ResolvedTarget(url: url, upstream: upstream, settings: self)
        }
    }

    /// Where a partition's jobs go now, or nil if their upstream is no longer configured.
    package func destination(of partition: Partition) -> Destination? {
        switch partition.base {
        case .origin(let origin): Destination(origin: origin, group: partition.group)
        case .upstream(let name): upstreams[name].map { Destination(origin: $0.url.origin, group: partition.group) }
        }
    }

    /// The upstream whose concurrency and rate apply to a partition.
    func upstream(limiting partition: Partition) -> Upstream? {
        let named = partition.upstream.flatMap { upstreams[$0] }
        guard case .origin(let origin) = partition.base, named?.url.origin != origin else { return named }
        return upstream(above: RawURL(origin: origin, target: "/"))
    }

    /// Every base that leads to an origin.
    func bases(leadingTo origin: Origin) -> [JobTarget.Base] {
        [.origin(origin)] + upstreams.values.filter { $0.url.origin == origin }.map { .upstream($0.name) }
    }
}

/// A job's target, with its upstream looked up in the current settings.
package struct ResolvedTarget: Sendable {
    package var url: RawURL
    package var upstream: Upstream?
    fileprivate var settings: QueueSettings

    package var delivery: DeliverySettings { upstream?.delivery ?? settings.delivery }
}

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
    package var whenFull = WhenFull.refuse
    package var order = ClaimOrder.oldestFirst
    /// For jobs that have none of their own, and none from their route.
    package var metered = Metering.allow
    package var redirectOrigins: [Origin] = []
    /// In the order that they are tried: an upstream's own, and then those of `[delivery]`.
    package var answerRules: [AnswerRule] = []
    /// `max_attempts`, `backoff_min`, `backoff_max`, `retry_on` and `success_on`.
    package var retry = RetryPolicy()
    /// `connect_timeout`, `timeout`, `proxy`, `ca_file`, `client_cert`, `client_key`, `http_version`, `public_only`.
    package var transfer = TransferOptions()

    package init() {}
}

/// What a destination does with a new job that would take it over `max_backlog`.
package enum WhenFull: String, CaseIterable, Sendable, CustomStringConvertible {
    case refuse
    case dropOldest = "drop_oldest"

    package var description: String { rawValue }
}

/// Which of the due jobs of one priority goes first.
package enum ClaimOrder: String, CaseIterable, Sendable, CustomStringConvertible {
    case oldestFirst = "oldest_first"
    case newestFirst = "newest_first"

    package var description: String { rawValue }
}

/// A server with a name and settings of its own.
package struct Upstream: Sendable {
    /// A URL whose answer tells the real network from a captive portal.
    package struct Probe: Hashable, Sendable {
        package var url: RawURL
        package var status: Int

        package init(url: RawURL, status: Int) {
            self.url = url
            self.status = status
        }
    }

    package var name: String
    /// The base of its targets. It has no query.
    package var url: RawURL
    @Indirect package var delivery: DeliverySettings
    /// The credential of jobs that name none.
    package var credential: String?
    package var probe: Probe?
    package var routes: [Route] = []

    package init(name: String, url: RawURL, delivery: DeliverySettings = DeliverySettings()) {
        self.name = name
        self.url = url
        self.delivery = delivery
    }

    /// Whether `name:/path` can be told from a URL.
    package static func isValid(name: String) -> Bool {
        !name.isEmpty && name.utf8.count <= Limits.name && name.utf8.allSatisfy(\.isUnreserved)
            && !name.equalsIgnoringCase("http") && !name.equalsIgnoringCase("https")
    }

    /// The URL of a path and query, which starts with a slash, under this upstream.
    package func url(for path: String) -> RawURL {
        RawURL(
            origin: url.origin, target: (url.target.hasSuffix("/") ? String(url.target.dropLast()) : url.target) + path)
    }
}
