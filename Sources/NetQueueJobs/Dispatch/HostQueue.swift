import NetQueueCore

/// Something that the scheduler can put to sleep until a time.
class Schedulable {
    /// The time of its entry in the scheduler's timers, or the distant future. Any other entry is out of date.
    final var wakesAt = QueueTime.distantFuture
}

/// The dispatcher's state for one origin: whether it can be reached, and which of its groups goes next.
///
/// An origin has one for each upstream that leads to it, and one for its other URLs. Each may have a proxy,
/// certificates and a probe of its own, so that one gets through where another does not.
///
/// While it is out of reach, the groups that have jobs due are parked here and cost nothing. They take turns to make
/// its one probe.
final class HostQueue: Schedulable {
    let origin: Origin
    /// The name of the upstream that it is reached through, if any.
    let upstream: String?
    var groups: [String?: DestinationQueue] = [:]
    var reachability: DestinationHealth
    /// The setting or the party to blame for the latest attempt that did not reach it.
    var errorCause: RequestError.Cause?
    /// Whether it was last out of reach for want of a connection, and not by a rule, a proxy or a certificate.
    var refusesConnections = false
    var runningProbes = 0
    /// When the latest probe must have connected, if it is still running. It may then be a long upload or wait for a
    /// slow answer, so another group may probe beside it.
    var probeConnectedBy = QueueTime.distantPast
    /// Whether it has answered, and has not let an attempt hang since.
    var isAnswering: Bool
    /// The groups that have jobs due, in the order that they get slots.
    var ready = FIFO<DestinationQueue>()
    /// Groups that were ready while the host was out of reach. They go before the others.
    var parked = FIFO<DestinationQueue>()
    /// The slots that it holds in each pool.
    var slots = PerPool(0)
    /// Whether it is in each pool's list of waiting hosts.
    var isWaiting = PerPool(false)
    /// The last review that brought its probe forward, so that a review does it once and not for each group.
    var lastReview = 0

    init(_ origin: Origin, upstream: String?, isAnswering: Bool, at now: QueueTime) {
        self.origin = origin
        self.upstream = upstream
        self.isAnswering = isAnswering
        reachability = DestinationHealth(at: now)
    }

    var isReachable: Bool { reachability.state == .online }
    var readyCount: Int { ready.count + parked.count }

    /// While it is out of reach, when a probe may next start.
    var nextProbe: QueueTime { max(reachability.nextProbe, runningProbes > 0 ? probeConnectedBy : .distantPast) }

    /// Whether one of its groups may claim jobs now.
    func admitsAttempts(at now: QueueTime) -> Bool { isReachable || now >= nextProbe }

    /// Takes the group whose turn it is. For `idleOnly` it skips busy groups, of which there are at most
    /// `max_in_flight`.
    func nextGroup(idleOnly: Bool) -> DestinationQueue? {
        guard idleOnly else { return parked.popFirst() ?? ready.popFirst() }
        return parked.popFirst { $0.sending == 0 } ?? ready.popFirst { $0.sending == 0 }
    }

    /// Breaks the reference cycles with its groups.
    func removeAllGroups() {
        groups = [:]
        ready = FIFO()
        parked = FIFO()
    }
}

/// The origins that were answering when their last job ended. It keeps the latest few thousand.
struct AnsweringOrigins {
    private static let generationSize = 2048

    private var newer: Set<Origin> = []
    private var older: Set<Origin> = []

    var isEmpty: Bool { newer.isEmpty && older.isEmpty }

    mutating func insert(_ origin: Origin) {
        if newer.count >= Self.generationSize {
            older = newer
            newer = []
        }
        newer.insert(origin)
    }

    /// Removes an origin, and returns whether it was there.
    mutating func take(_ origin: Origin) -> Bool { (newer.remove(origin) ?? older.remove(origin)) != nil }
}
