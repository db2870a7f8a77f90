import NetQueueCore

/// Everything about a queue that can change while it runs.
package struct QueueSettings: Sendable {
    /// Enough for a caller to collect a result. It is what is left of retention when space is short.
    package static let shortestRetention = Duration.seconds(5)

    /// The bytes that unfinished and failed jobs may take.
    package var maxSize = 10 << 30
    /// How long delivered and cancelled jobs, and so their keys, are kept. Nil is for ever.
    package var keepDelivered: Duration? = .seconds(7 * 86400)
    package var keepFailed: Duration?
    /// Attempts under way at once, for all destinations together.
    package var maxInFlight = 256
    package var delivery = DeliverySettings()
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
    package func route(to target: JobTarget, publicOnly: Bool = false) throws(InputError) -> Route {
        switch target.base {
        case .upstream(let name):
            let upstream = try upstream(named: name)
            return Route(url: upstream.url(for: target.path), upstream: upstream, delivery: upstream.delivery)
        case .origin(let origin):
            let url = RawURL(origin: origin, target: target.path)
            let upstream = publicOnly ? nil : upstream(above: url)
            return Route(url: url, upstream: upstream, delivery: upstream?.delivery ?? delivery)
        }
    }
}

/// A target, resolved.
package struct Route: Sendable {
    package var url: RawURL
    package var upstream: Upstream?
    package var delivery: DeliverySettings
}
