import NetQueueCore

/// What a stored response can do for a request (RFC 9111, section 4).
enum Reuse: Equatable {
    case serve
    /// Serve it, and ask the server for a newer one meanwhile (RFC 5861, section 3).
    case serveAndRefresh
    case validate(CacheStatus.Reason)
}

extension StoredResponse {
    /// Decides for a response that is `age` seconds old.
    func reuse(atAge age: Int, for asked: Directives, policy: CachePolicy) -> Reuse {
        if isUnvalidated || freshness.needsValidation { return .validate(.stale) }
        let remaining = freshness.lifetime - age
        if policy == .preferCache, remaining > 0 || !freshness.forbidsStale { return .serve }

        // A reload does not apply to what the server promised never to change (RFC 8246, section 2.1).
        let isTooOld = asked.maxAge.map { age > $0 || $0 == 0 } == true && !(freshness.isImmutable && remaining > 0)
        if policy == .revalidate || asked.noCache || asked.noStore || isTooOld || remaining < asked.minFresh ?? .min {
            return .validate(remaining > 0 ? .request : .stale)
        }
        if remaining > 0 { return .serve }
        if freshness.forbidsStale { return .validate(.stale) }
        if -remaining < freshness.staleWhileRevalidate { return .serveAndRefresh }
        return -remaining <= asked.maxStale ?? -1 ? .serve : .validate(.stale)
    }

    /// Whether it may stand in for a server that is out of reach (RFC 9111, section 4.2.4).
    func isUsableOffline(atAge age: Int, keepsForOffline: Bool) -> Bool {
        if keepsForOffline, (200..<300).contains(status) { return true }
        // One that was stored only because of that setting is of no use without it.
        if isKeptForOffline && isUnvalidated { return false }
        return !freshness.needsValidation && (age < freshness.lifetime || !freshness.forbidsStale)
    }

    /// Whether it is kept for offline use, and `error` is a front end's report that the server behind it is away.
    /// Some CDNs use 520 to 530 for that.
    func isKept(inPlaceOf error: Int, rules: CacheRules) -> Bool {
        rules.keepsForOffline && (200..<300).contains(status)
            && ((502...504).contains(error) || (520...530).contains(error))
    }

    /// Whether it may stand in for an answer with the status `error` (RFC 5861, section 4).
    func isUsable(inPlaceOf error: Int, atAge age: Int, for asked: Directives) -> Bool {
        guard [500, 502, 503, 504].contains(error), !isUnvalidated, isUsableOffline(atAge: age, keepsForOffline: false)
        else { return false }
        let allowance = max(freshness.staleIfError, asked.staleIfError ?? 0)
        return allowance > 0 && age - freshness.lifetime <= allowance
    }
}
