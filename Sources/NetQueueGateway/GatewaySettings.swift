import NetQueueCore
import NetQueueHTTPServer

/// What an upstream's table says about its gateway and its cache. Paths are whole-segment prefixes.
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
    /// The name of callers that give none.
    package var identity: String?
    package var identityHeaders: [Header.Name] = ["X-API-Key"]
    package var resendUnanswered = false
    /// If set, a write is stored before it is sent, and its caller waits this long for the server's answer.
    package var queueAfter: Duration?
    /// As a browser writes them in `Origin`: in lower case, without a default port or a last slash.
    package var allowOrigins: [String] = []

    package init() {}
}
