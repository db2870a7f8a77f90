import FoundationEssentials
import NetQueueCore

/// A stored response, and where it is.
struct Copy {
    let key: CacheKey
    let stored: StoredResponse
}

/// What the cache holds for a request (RFC 9111, section 4).
struct Lookup {
    /// The newest response that fits the request.
    private(set) var match: Copy?
    /// The newest that would fit but for a token or cookie that has changed within one identity.
    private(set) var nearMatch: Copy?
    /// The first part of what is asked for, if the server need only send the rest.
    private(set) var beginning: Copy?
    /// Why there is no match.
    private(set) var miss = CacheStatus.Reason.uriMiss

    mutating func consider(_ record: CacheRecord?, at key: CacheKey, for request: RawRequest, salt: Data) {
        for stored in record?.variants ?? [] where stored.isShared == request.cacheRules.isShared {
            if let match, match.stored.arrival.uptime >= stored.arrival.uptime { continue }
            if stored.status == 206, stored.excerpt(for: request) == .missing {
                miss = .partial
                if request.method == .get, !request.headers.contains(.range), stored.isCompletable, beginning == nil,
                    stored.selector.matches(request, salt: salt)
                {
                    beginning = Copy(key: key, stored: stored)
                }
            } else if stored.selector.matches(request, salt: salt) {
                match = Copy(key: key, stored: stored)
            } else {
                miss = .varyMiss
                if nearMatch == nil, !key.isCommon, request.identity != nil,
                    stored.selector.matches(request, salt: salt, .ignoringSecrets)
                {
                    nearMatch = Copy(key: key, stored: stored)
                }
            }
        }
    }

    /// The copy that may stand in for a server that is out of reach.
    func standIn(for request: RawRequest, at uptime: Duration) -> Copy? {
        guard request.cachePolicy != .reload, let copy = match ?? nearMatch else { return nil }
        let isKept = request.cacheRules.keepsForOffline
        return copy.stored.isUsableOffline(atAge: copy.stored.age(at: uptime), keepsForOffline: isKept) ? copy : nil
    }
}
