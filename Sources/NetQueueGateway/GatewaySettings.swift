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

extension [String] {
    /// Whether one of these paths is a prefix of `path`, comparing whole normalized segments.
    func cover(_ path: String) -> Bool {
        if isEmpty { return false }
        let segments = path.normalizedSegments
        return contains { segments.starts(with: $0.normalizedSegments) }
    }
}

extension String {
    /// The segments as a server reads them: decoded, without parameters, and without empty and "." ones.
    fileprivate var normalizedSegments: [ArraySlice<UInt8>] {
        utf8.percentDecoded.split(separator: UInt8(ascii: "/")).map { $0.prefix { $0 != UInt8(ascii: ";") } }
            .filter { !$0.isEmpty && !$0.elementsEqual(".".utf8) }
    }
}
