import NetQueueCore

/// What the cache did with a request, as the `Cache-Status` header tells it (RFC 9211).
package enum CacheStatus: Equatable, Sendable {
    /// Why a request went on to the server.
    package enum Reason: String, Sendable {
        case bypass, method, request, stale, partial
        case uriMiss = "uri-miss"
        case varyMiss = "vary-miss"
    }

    /// Answered from storage.
    case hit
    /// Answered from storage because the server is out of reach.
    case offline
    /// Answered with what another request had just fetched.
    case collapsed(Reason)
    case forwarded(Reason, isStored: Bool)
    /// Answered from storage after the server said `status`: a confirmation, or an error.
    case consulted(Reason, status: Int)
    /// The server is out of reach and nothing stored can stand in.
    case unavailable

    /// The header. `ttl` is the number of seconds for which the response stays fresh, negative if it is stale.
    package func header(ttl: Int? = nil) -> Header {
        let parameters =
            switch self {
            case .hit, .offline: "hit"
            case .collapsed(let reason): "fwd=\(reason.rawValue); collapsed"
            case .forwarded(let reason, let isStored): "fwd=\(reason.rawValue)\(isStored ? "; stored" : "")"
            case .consulted(let reason, let status): "fwd=\(reason.rawValue); fwd-status=\(status)"
            case .unavailable: "fwd=miss"
            }
        let detail = self == .offline || self == .unavailable ? "; detail=offline" : ""
        return Header(.cacheStatus, "netqueue; \(parameters)\(ttl.map { "; ttl=\($0)" } ?? "")\(detail)")
    }
}
