import FoundationEssentials
import NetQueueCore

extension ResponseCache {
    /// For how long a hit stays exactly as it is: until its age moves on, or its URL's entries change.
    package struct Validity: Sendable {
        fileprivate let until: Duration
        fileprivate let mark: ChangeMarks.Mark
    }

    /// The response to a GET, if a fresh one is in memory. It never waits, so an event thread can call it.
    package func freshHit(for request: RawRequest) -> (response: RawResponse, validity: Validity)? {
        guard request.method == .get, request.isCacheableRead, request.cachePolicy != .reload, let salt = store.salt
        else { return nil }
        let key = CacheKey(request, salt: salt)
        let mark = store.changes.mark(of: key.resource)
        var lookup = Lookup()
        lookup.consider(store.recordInMemory(key), at: key, for: request, salt: salt)
        if request.cacheRules.isShared {
            lookup.consider(store.recordInMemory(key.common), at: key.common, for: request, salt: salt)
        }
        guard let stored = lookup.match?.stored, case .inline = stored.body else { return nil }
        let age = stored.age(at: time.uptime)
        guard stored.reuse(atAge: age, for: Directives(request: request.headers), policy: request.cachePolicy) == .serve
        else { return nil }
        let shown = Presentation(of: stored, to: request, age: age, status: .hit)
        return (shown.response, Validity(until: stored.uptime(atAge: age + 1), mark: mark))
    }

    package func holds(_ validity: Validity) -> Bool {
        time.uptime < validity.until && store.changes.isCurrent(validity.mark)
    }
}
