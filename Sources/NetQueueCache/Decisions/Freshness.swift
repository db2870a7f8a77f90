import NetQueueCore

/// A response's freshness lifetime and its rules for stale use, computed once from its headers. Times are in seconds.
struct Freshness: Equatable {
    /// The heuristically cacheable statuses, which need no explicit permission to be stored (RFC 9110, section 15.1).
    static let heuristicStatuses: Set = [200, 203, 204, 206, 300, 301, 308, 404, 405, 410, 414, 501]
    private static let maxHeuristicLifetime = 86400

    /// The age at which the response becomes stale.
    let lifetime: Int
    /// Whether the server stated the lifetime.
    let isExplicit: Bool
    /// Whether `no-cache` requires validation before every use, at any age.
    let needsValidation: Bool
    let forbidsStale: Bool
    let isImmutable: Bool
    let staleWhileRevalidate: Int
    let staleIfError: Int

    /// Follows RFC 9111, sections 4.2.1 and 4.2.2. `receivedAt`, in milliseconds, replaces a malformed `Date`.
    init(status: Int, headers: Headers, directives: Directives, isShared: Bool, receivedAt: Int) {
        // Most responses have `max-age`, and then no date is parsed.
        lazy var date = headers.date(.date) ?? receivedAt
        var stated = (isShared ? directives.sharedMaxAge : nil) ?? directives.maxAge
        if stated == nil, !directives.areTargeted, headers.contains(.expires) {
            stated = max(0, (headers.date(.expires) ?? date) - date) / 1000
        }
        var heuristic = 0
        if stated == nil, Self.heuristicStatuses.contains(status) || directives.isPublic,
            let changed = headers.date(.lastModified)
        {
            heuristic = min(max(0, date - changed) / 1000 / 10, Self.maxHeuristicLifetime)
        }
        lifetime = stated ?? heuristic
        isExplicit = stated != nil
        needsValidation = directives.noCache
        forbidsStale =
            directives.mustRevalidate || (isShared && (directives.proxyRevalidate || directives.sharedMaxAge != nil))
        isImmutable = directives.isImmutable
        staleWhileRevalidate = directives.staleWhileRevalidate ?? 0
        staleIfError = directives.staleIfError ?? 0
    }

    /// How old a response was on arrival, in milliseconds like the arguments (RFC 9111, section 4.2.3).
    static func initialAge(of headers: Headers, receivedAt: Int, delay: Int) -> Int {
        // `Date` has a resolution of one second, so the apparent age is rounded down to whole seconds.
        let apparent = max(0, receivedAt - (headers.date(.date) ?? receivedAt)) / 1000 * 1000
        let stated = headers.members(of: .age).first.flatMap {
            Int(deltaSeconds: $0.utf8.prefix { $0 != UInt8(ascii: ";") })
        }
        return max(apparent, (stated ?? 0) * 1000 + delay)
    }
}
