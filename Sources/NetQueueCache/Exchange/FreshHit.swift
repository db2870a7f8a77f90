import FoundationEssentials
import NetQueueCore

// The short path of a GET that a fresh, small response answers. It makes the same lookup and decision as `CacheRead`,
// but never suspends, so the event loop needs no task for it. Whatever it does not answer goes to `CacheRead`.

extension ResponseCache {
    package enum FreshHit {
        case found(RawResponse, Validity)
        /// There is a record, but not in memory. ``ResponseCache/resume(_:then:)`` reads it.
        case inStorage(SuspendedLookup)
        case notFound
    }

    /// Tells how long a fresh hit may be repeated unchanged: until its `Age` increases or its URL's records change.
    package struct Validity: Sendable {
        fileprivate let until: Duration
        fileprivate let snapshot: ChangeCounters.Snapshot
    }

    /// A lookup that has come to a record which must be read from the storage.
    package struct SuspendedLookup: Sendable {
        fileprivate let request: RawRequest
        fileprivate let salt: Data
        fileprivate let snapshot: ChangeCounters.Snapshot
        fileprivate var lookup: CacheLookup
    }

    package func freshHit(for request: RawRequest) -> FreshHit {
        guard request.method == .get, request.isCacheableRead, let salt = store.salt else { return .notFound }
        let key = CacheKey(request, salt: salt)
        let snapshot = store.changes.snapshot(of: key.resource)
        let lookup = CacheLookup(for: request, key: key)
        return advance(SuspendedLookup(request: request, salt: salt, snapshot: snapshot, lookup: lookup))
    }

    /// Finishes a lookup. `completion` gets the fresh hit, or nil if there is none after all, on any thread.
    package func resume(_ suspended: SuspendedLookup, then completion: @escaping @Sendable (RawResponse?) -> Void) {
        guard let key = suspended.lookup.nextKey else { return completion(nil) }
        store.readRecord(key, unlessChangedSince: suspended.snapshot) { [self] record in
            guard let record else { return completion(nil) }
            var resumed = suspended
            resumed.lookup.add(record, for: suspended.request, salt: suspended.salt)
            switch advance(resumed) {
            case .found(let response, _): completion(response)
            case .inStorage(let next): resume(next, then: completion)
            case .notFound: completion(nil)
            }
        }
    }

    package func isStillValid(_ validity: Validity) -> Bool {
        time.uptime < validity.until && store.changes.isCurrent(validity.snapshot)
    }

    private func advance(_ state: consuming SuspendedLookup) -> FreshHit {
        let request = state.request
        while let key = state.lookup.nextKey {
            switch store.locate(key) {
            case .memory(let record): state.lookup.add(record, for: request, salt: state.salt)
            case .nowhere: state.lookup.add(nil, for: request, salt: state.salt)
            case .storage: return .inStorage(state)
            case .unknown: return .notFound
            }
        }
        guard let stored = state.lookup.match?.stored, case .inline = stored.body else { return .notFound }
        let age = stored.age(at: time.uptime)
        let directives = Directives(request: request.headers)
        guard stored.strategy(atAge: age, for: directives, policy: request.cachePolicy) == .serve else {
            return .notFound
        }
        let response = ConstructedResponse(from: stored, for: request, age: age, status: .hit).response
        return .found(response, Validity(until: stored.uptime(atAge: age + 1), snapshot: state.snapshot))
    }
}
