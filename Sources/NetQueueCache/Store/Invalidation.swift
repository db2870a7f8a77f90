import NetQueueCore
import NetQueueSystem
import Synchronization

/// Keeps a generation number for each URL being fetched, so that a response requested before a write is not stored.
final class InvalidationTracker: Sendable {
    /// Taken before a request is sent. Its response may be stored only while the token is valid.
    final class Token: Sendable {
        private let tracker: InvalidationTracker
        private let resource: Digest
        private let generation: Int

        init(for resource: Digest, at url: RawURL, in tracker: InvalidationTracker) {
            self.tracker = tracker
            self.resource = resource
            generation = tracker.inFlight.withLock { inFlight in
                inFlight[resource, default: (url, 0, 0)].holders += 1
                return inFlight[resource]?.generation ?? 0
            }
        }

        deinit {
            tracker.inFlight.withLock { inFlight in
                inFlight[resource]?.holders -= 1
                if inFlight[resource]?.holders == 0 { inFlight[resource] = nil }
            }
        }

        var isValid: Bool { tracker.inFlight.withLock { $0[resource]?.generation == generation } }
    }

    private let inFlight = Mutex<[Digest: (url: RawURL, holders: Int, generation: Int)]>([:])

    var isEmpty: Bool { inFlight.withLock { $0.isEmpty } }

    func invalidate(_ resource: Digest) { inFlight.withLock { $0[resource]?.generation += 1 } }

    func invalidate(where matches: (RawURL) -> Bool) {
        inFlight.withLock { $0 = $0.mapValues { ($0.url, $0.holders, $0.generation + (matches($0.url) ? 1 : 0)) } }
    }

    func invalidateAll() { invalidate { _ in true } }
}

/// Counts changes to records, so that a fresh hit can be checked cheaply. URLs share counters, so false alarms occur.
final class ChangeCounters: Sendable {
    struct Snapshot {
        fileprivate let counter: Int
        fileprivate let count: Int
    }

    private static let counters: UInt64 = 1024

    private let counts = Mutex([Int](repeating: 0, count: Int(counters)))

    func snapshot(of resource: Digest) -> Snapshot {
        let counter = Int(resource.low % Self.counters)
        return Snapshot(counter: counter, count: counts.withLock { $0[counter] })
    }

    func isCurrent(_ snapshot: Snapshot) -> Bool { counts.withLock { $0[snapshot.counter] == snapshot.count } }

    func recordChange(to resource: Digest) { counts.withLock { $0[Int(resource.low % Self.counters)] &+= 1 } }
}
