import NetQueueCore

/// How a gateway treats the paths under one prefix: its part of an `[[upstream.NAME.route]]`.
package struct GatewayRoute: PathScoped, Equatable, Sendable {
    package var path: PathPrefix
    /// Whether a write that names no lane takes the upstream's.
    package var takesLane = true
    package var collection: CollectionSettings?
    /// Overrides the upstream's.
    package var queueAfter: Duration?
    package var queued = QueuedReply()
    package var kind: RouteKind?
    /// The names of the query items that do not change a response.
    package var ignoredQuery: [String] = []

    package init(path: PathPrefix) { self.path = path }
}
