import FoundationEssentials
import NetQueueCore

/// Whether a request is served from the cache or goes to the server (RFC 9111, section 4). Decided without I/O.
enum CacheStrategy: Equatable {
    case serve
    /// Serve the stale response, and revalidate it in the background (RFC 5861, section 3).
    case serveAndRefresh
    case forward(CacheStatus.Reason)
}

extension StoredResponse {
    /// Decides for a response that is `age` seconds old.
    func strategy(atAge age: Int, for directives: Directives, policy: CachePolicy) -> CacheStrategy {
        if isFallbackOnly || freshness.needsValidation { return .forward(.stale) }
        let remaining = freshness.lifetime - age
        if policy == .preferCache, remaining > 0 || !freshness.forbidsStale { return .serve }

        // A reload's `max-age` does not apply to a fresh `immutable` response (RFC 8246, section 2.1).
        let isTooOld =
            directives.maxAge.map { age > $0 || $0 == 0 } == true && !(freshness.isImmutable && remaining > 0)
        if policy.alwaysValidates || directives.noCache || directives.noStore || isTooOld
            || remaining < directives.minFresh ?? .min
        {
            return .forward(remaining > 0 ? .request : .stale)
        }
        if remaining > 0 { return .serve }
        if freshness.forbidsStale { return .forward(.stale) }
        if -remaining < freshness.staleWhileRevalidate { return .serveAndRefresh }
        return -remaining <= directives.maxStale ?? -1 ? .serve : .forward(.stale)
    }

    /// Whether the response may be served when the server is out of reach (RFC 9111, section 4.2.4).
    func isUsableOffline(atAge age: Int, keepsForOffline: Bool) -> Bool {
        if keepsForOffline, (200..<300).contains(status) { return true }
        // A response that was stored only because of `keepsForOffline` is not served to a request without that rule.
        if isKeptForOffline && isFallbackOnly { return false }
        return !freshness.needsValidation && (age < freshness.lifetime || !freshness.forbidsStale)
    }

    /// Whether the response is kept for offline use, and `error` is a proxy's report that the server behind it is
    /// unreachable. Some CDNs use 520 to 530 for that.
    func replacesGatewayError(_ error: Int, rules: CacheRules) -> Bool {
        rules.keepsForOffline && (200..<300).contains(status)
            && ((502...504).contains(error) || (520...530).contains(error))
    }

    /// Whether `stale-if-error` lets the response replace an answer with the status `error` (RFC 5861, section 4).
    func allowsStaleIfError(_ error: Int, atAge age: Int, for directives: Directives) -> Bool {
        guard [500, 502, 503, 504].contains(error), !isFallbackOnly, isUsableOffline(atAge: age, keepsForOffline: false)
        else { return false }
        let allowance = max(freshness.staleIfError, directives.staleIfError ?? 0)
        return allowance > 0 && age - freshness.lifetime <= allowance
    }
}

/// A stored response that a lookup selected, with the key of its record.
struct CacheCandidate {
    let key: CacheKey
    let stored: StoredResponse
}

/// Selects the stored responses that can serve a request (RFC 9111, section 4). It does no I/O: ``CacheRead`` and
/// ``ResponseCache/freshHit(for:)`` pass it the records.
struct CacheLookup {
    /// The newest response that matches the request.
    private(set) var match: CacheCandidate?
    /// The newest response that would match, had the identity's token or cookie not changed. Only a fallback.
    private var nearMatch: CacheCandidate?
    /// The response that was prefetched, if the request differs from the prefetch only in its preferences.
    private var prefetched: CacheCandidate?
    /// A 206 with the first bytes of what is requested, so that the server need only send the rest.
    private(set) var prefix: CacheCandidate?
    private var missReason: CacheStatus.Reason
    /// The key of the record to add next: the caller's own and then, in a shared cache, the one for all callers.
    private(set) var nextKey: CacheKey?

    init(for request: RawRequest, key: CacheKey) {
        missReason = request.cachePolicy == .reload ? .request : .uriMiss
        nextKey = request.cachePolicy == .reload ? nil : key
    }

    /// Searches the record that is stored under `nextKey`, if there is one, and advances `nextKey`.
    mutating func add(_ record: CacheRecord?, for request: RawRequest, salt: Data) {
        guard let key = nextKey else { return }
        nextKey = request.cacheRules.isShared && !key.isForAllCallers ? key.forAllCallers : nil
        for stored in record?.variants ?? [] where stored.isShared == request.cacheRules.isShared {
            if let match, match.stored.arrival.uptime >= stored.arrival.uptime { continue }
            if stored.status == 206, stored.rangeSelection(for: request) == .missing {
                missReason = .partial
                if request.method == .get, !request.headers.contains(.range), stored.isCompletable, prefix == nil,
                    stored.selector.matches(request, salt: salt)
                {
                    prefix = CacheCandidate(key: key, stored: stored)
                }
            } else if stored.selector.matches(request, salt: salt) {
                match = CacheCandidate(key: key, stored: stored)
            } else {
                missReason = .varyMiss
                if request.cacheRules.isPrefetched, prefetched == nil, stored.status == 200 {
                    var plain = request
                    plain.headers = request.headers.withoutPreferences
                    if stored.selector.matches(plain, salt: salt, ignoringSecrets: !key.isForAllCallers) {
                        prefetched = CacheCandidate(key: key, stored: stored)
                    }
                }
                if nearMatch == nil, request.cacheRules.acceptsAnyVariant, !key.isForAllCallers, stored.status == 200 {
                    nearMatch = CacheCandidate(key: key, stored: stored)
                }
                if nearMatch == nil, !key.isForAllCallers, request.identity != nil,
                    stored.selector.matches(request, salt: salt, ignoringSecrets: true)
                {
                    nearMatch = CacheCandidate(key: key, stored: stored)
                }
            }
        }
    }

    func strategy(for directives: Directives, policy: CachePolicy, at uptime: Duration) -> CacheStrategy {
        guard let stored = match?.stored else { return .forward(missReason) }
        return stored.strategy(atAge: stored.age(at: uptime), for: directives, policy: policy)
    }

    /// The response to serve if the server is out of reach.
    func fallback(for request: RawRequest, at uptime: Duration) -> CacheCandidate? {
        guard request.cacheRules.allowsFallback, let candidate = newer(match ?? nearMatch, or: prefetched) else {
            return nil
        }
        let isKept = request.cacheRules.keepsForOffline
        return candidate.stored.isUsableOffline(atAge: candidate.stored.age(at: uptime), keepsForOffline: isKept)
            ? candidate : nil
    }

    /// The prefetched response replaces the request's own only if it is newer, and of the same type and language.
    private func newer(_ own: CacheCandidate?, or prefetched: CacheCandidate?) -> CacheCandidate? {
        guard let own, let prefetched else { return own ?? prefetched }
        let isAlike = [.contentType, .contentLanguage].allSatisfy {
            own.stored.headers[$0] == prefetched.stored.headers[$0]
        }
        return isAlike && prefetched.stored.arrival.uptime > own.stored.arrival.uptime ? prefetched : own
    }
}

extension Headers {
    private static let preferences: [Header.Name] = [.accept, .acceptEncoding, .acceptLanguage, .userAgent, "Origin"]

    /// The headers as a prefetch has them, which asks for a response that any client can use.
    package var withoutPreferences: Headers {
        let kept = filter { !Self.preferences.contains($0.name) && !$0.name.hasPrefix("Sec-") }
        return Headers(kept + [Header(.accept, "*/*"), Header(.userAgent, netqueueUserAgent)])
    }
}
