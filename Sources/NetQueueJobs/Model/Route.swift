import NetQueueCore

/// How the jobs for the paths under one prefix of an upstream are delivered: the queue's part of an
/// `[[upstream.NAME.route]]`. The longest prefix wins whole, so what it leaves unset comes from the upstream, and not
/// from a shorter route.
package struct Route: PathScoped, Sendable {
    /// Relative to the upstream's `url`.
    package var path: PathPrefix
    /// The query items that the cache leaves out of its keys, and so out of what a delivered write invalidates.
    package var ignoredQuery: [String] = []
    /// Whether a GET here changes something.
    package var getsAreWrites = false
    package var batch: BatchSettings?
    package var compression: Compression?
    package var metered: Metering?
    /// Makes large writes resumable.
    package var upload: UploadKind?

    package init(path: PathPrefix) { self.path = path }

    /// Whether its jobs may be sent in another form than they were given.
    var packsRequests: Bool { batch != nil || compression != nil }
}

extension Upstream {
    /// The route of a URL under this upstream.
    package func route(for url: RawURL) -> Route? {
        if routes.isEmpty { return nil }
        return routes.longestMatch(for: url.target, below: PathPrefix(self.url.target).segmentCount)
    }
}

extension ResolvedTarget {
    package var route: Route? { upstream?.route(for: url) }
}
