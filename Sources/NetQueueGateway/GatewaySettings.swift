import FoundationEssentials
import NetQueueCore
import NetQueueHTTPServer

/// An upstream's settings for its gateway and its cache, which the daemon reads from the configuration file.
/// docs/gateway.md describes each. The lists of paths hold prefixes, matched by whole segments.
package struct GatewaySettings: Equatable, Sendable {
    package enum CacheMode: CaseIterable, Sendable {
        case `private`
        case shared
        case off
    }

    /// Nil if the upstream has no gateway.
    package var listen: ListenAddress?
    package var cache = CacheMode.private
    package var queue = ["/"]
    package var neverQueue: [String] = []
    package var offlinePaths: [String] = []
    /// Targets, each of which is kept ready for an outage.
    package var prefetch: [String] = []
    package var prefetchInterval = Duration.seconds(3600)
    /// The content of the `offline_page` file.
    package var offlinePage: Data?
    /// The name of callers that give none.
    package var identity: String?
    package var identitySource: IdentitySource?
    /// The path at which the server is asked whether a login is good.
    package var identityCheck: String?
    package var identityHeaders: [Header.Name] = ["X-API-Key"]
    package var resendUnanswered = false
    /// If set, a write is stored before it is sent, and its caller waits this long for the server's answer.
    package var queueAfter: Duration?
    /// As a browser writes them in `Origin`: in lower case, without a default port or a last slash.
    package var allowOrigins: [String] = []
    package var routes: [GatewayRoute] = []

    package init() {}

    /// The route for a path, with the upstream's value in each key that it lacks.
    func route(for path: @autoclosure () -> String) -> GatewayRoute {
        var route = routes.longestMatch(for: path()) ?? Self.rootRoute
        route.queueAfter = route.queueAfter ?? queueAfter
        return route
    }

    private static let rootRoute = GatewayRoute(path: PathPrefix("/"))
}

extension [String] {
    /// Whether one of these paths is a prefix of `path`, comparing whole normalized segments.
    func cover(_ path: String) -> Bool {
        if isEmpty { return false }
        let segments = PathPrefix.segments(of: path)
        return contains { PathPrefix($0).covers(segments) }
    }
}
