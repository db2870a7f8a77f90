import NetQueueCore
import Synchronization

/// The fetches under way, so that concurrent misses share one (RFC 9111, section 4).
final class Flights: Sendable {
    enum Outcome {
        /// Whatever could be stored has been.
        case landed
        case outOfReach(RequestError)
        /// The request that led it went away, so another should lead.
        case abandoned
    }

    enum Role {
        case leader(Flight)
        case follower(Promise<Outcome>)
        /// The last response could not be shared, so waiting for the next would only add delay.
        case alone
    }

    /// The leader's duty to tell the followers. Dropping it abandons them.
    final class Flight: Sendable {
        private let flights: Flights
        private let key: CacheKey
        private let outcome: Promise<Outcome>

        fileprivate init(flights: Flights, key: CacheKey, outcome: Promise<Outcome>) {
            self.flights = flights
            self.key = key
            self.outcome = outcome
        }

        deinit { end(.abandoned) }

        func end(_ result: Outcome) {
            flights.state.withLock { if $0.underWay[key] === outcome { $0.underWay[key] = nil } }
            outcome.resolve(result)
        }
    }

    private static let mostUnshared = 4096

    private let state = Mutex((underWay: [CacheKey: Promise<Outcome>](), unshared: RecencyList<CacheKey, Void>()))

    func join(_ key: CacheKey) -> Role {
        state.withLock { state in
            if state.unshared.use(key) != nil { return .alone }
            if let outcome = state.underWay[key] { return .follower(outcome) }
            let outcome = Promise<Outcome>()
            state.underWay[key] = outcome
            return .leader(Flight(flights: self, key: key, outcome: outcome))
        }
    }

    /// Records whether the latest response under `key` could serve other requests too.
    func note(isShareable: Bool, _ key: CacheKey) {
        state.withLock { state in
            if isShareable { state.unshared.remove(key) } else { state.unshared.set((), cost: 1, for: key) }
            if state.unshared.count > Self.mostUnshared, let oldest = state.unshared.oldest {
                state.unshared.remove(oldest)
            }
        }
    }
}
