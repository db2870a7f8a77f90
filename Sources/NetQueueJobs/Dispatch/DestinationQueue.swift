import Glibc
import NetQueueCore

/// The dispatcher's state for one destination, which is one group at one host: its limits, its throttle, its due
/// partitions and its attempts under way.
///
/// It holds no jobs. Those stay in the store until they are claimed.
final class DestinationQueue: Schedulable {
    /// What the destination can do now.
    enum Plan {
        case claim(limit: Int)
        case sleep(until: QueueTime)
        /// Nothing, until an attempt ends or a job arrives.
        case idle
    }

    /// What attempts have shown about this group alone.
    final class History {
        var health: DestinationHealth
        /// The setting or the party to blame for the latest attempt that failed for this group's own reasons.
        var errorCause: RequestError.Cause?
        var limiter = RateLimiter()
        var deliveries = RateMeter()
        /// Answers that a rule calls `pause`, and whose pauses are not committed yet.
        var pendingPauses = 0

        init(since: QueueTime) { health = DestinationHealth(at: since) }
    }

    /// How many partitions one claim covers. The others are next in the round robin.
    private static let partitionsPerClaim = 16

    let host: HostQueue
    let group: String?
    private let createdAt: QueueTime
    /// Nil before the first attempt, so that the groups which wait out a pause or an outage take little memory.
    private(set) var knownHistory: History?
    /// The partitions that have a job to claim now, in the order that they get slots.
    private var due = FIFO<PartitionQueue>()
    var partitionCount = 0
    /// How many of its partitions have a ``PartitionBlock`` with a backoff.
    var backingOffCount = 0
    /// Attempts under way, and slots that are reserved for a claim.
    var sending = 0
    /// Attempts that are over, and whose outcomes are not committed yet.
    var recording = 0
    /// Whether it is among its host's ready or parked groups.
    var isListed = false
    var isRemoved = false
    /// The state that observers were last told of.
    var announcedState = DestinationState.online

    init(group: String?, at host: HostQueue, now: QueueTime) {
        self.host = host
        self.group = group
        createdAt = now
    }

    var destination: Destination { Destination(origin: host.origin, group: group) }
    var hasDuePartitions: Bool { !due.isEmpty }
    var isOnline: Bool { host.isReachable && knownHistory?.health.state ?? .online == .online }

    var history: History {
        let history = knownHistory ?? History(since: createdAt)
        knownHistory = history
        return history
    }

    /// The health that decides its state. A wait that the server asked of this group comes before the host's outage.
    func condition(at now: QueueTime) -> (health: DestinationHealth, errorCause: RequestError.Cause?) {
        let own = knownHistory?.health ?? DestinationHealth(at: createdAt)
        if own.state == .throttled, own.nextProbe > now { return (own, knownHistory?.errorCause) }
        let isHosts = !host.isReachable || (own.state == .online && host.reachability.since > own.since)
        return isHosts ? (host.reachability, host.errorCause) : (own, knownHistory?.errorCause)
    }

    /// How many of its attempts may be under way now, provided that the host admits any.
    func limit(concurrency: Int, at now: QueueTime) -> Int {
        let own = knownHistory?.health.limit(concurrency: concurrency, at: now) ?? concurrency
        return min(own, host.isReachable ? host.reachability.limit(concurrency: concurrency, at: now) : 1)
    }

    func addDue(_ partitionQueue: PartitionQueue) {
        guard !partitionQueue.isListed else { return }
        due.prune(live: partitionCount) { $0.destinationQueue === self }
        partitionQueue.isListed = true
        due.append(partitionQueue)
    }

    /// Decides how many jobs to claim. `slots` is its share of `max_in_flight`, and `later` gets each partition that
    /// turns out not to be due.
    func plan(slots: Int, at now: QueueTime, later: (PartitionQueue) -> Void) -> Plan {
        guard let settings = firstDue(at: now, later: later)?.settings else { return .idle }
        let limit = limit(concurrency: settings.value.concurrency, at: now)
        guard limit > 0 else { return .sleep(until: history.health.nextProbe) }
        // Sending goes on while outcomes are synced, up to twice the limit, since a crash sends all of those again.
        var free = min(slots, limit - sending, 2 * limit - sending - recording)
        if recording > 0, !isOnline { free = 0 }
        guard free > 0 else { return .idle }
        if let rate = settings.value.rate {
            let limiter = knownHistory?.limiter ?? RateLimiter()
            free = min(free, limiter.allowance(rate: rate, at: now))
            guard free > 0 else { return .sleep(until: limiter.nextAllowance(rate: rate)) }
        }
        return .claim(limit: free)
    }

    /// Takes the partitions for one claim: the first that is due, and those after it that have the same settings.
    func takeDue(at now: QueueTime, later: (PartitionQueue) -> Void) -> [PartitionQueue] {
        var taken: [PartitionQueue] = []
        for _ in 0..<min(due.count, isOnline ? Self.partitionsPerClaim : 1) {
            guard let candidate = firstDue(at: now, later: later) else { break }
            due.popFirst()
            if taken.isEmpty || candidate.settings === taken[0].settings {
                candidate.isListed = false
                candidate.due = nil
                taken.append(candidate)
            } else {
                due.append(candidate)
            }
        }
        return taken
    }

    /// Drops entries that are out of date from the front of the list, and returns the first that is not.
    private func firstDue(at now: QueueTime, later: (PartitionQueue) -> Void) -> PartitionQueue? {
        while let first = due.first {
            let isOwn = first.destinationQueue === self && first.isListed
            if isOwn, first.settings.isCurrent, first.nextClaim ?? .distantFuture <= now { return first }
            due.popFirst()
            guard isOwn else { continue }
            first.isListed = false
            later(first)
        }
        return nil
    }
}

/// Limits attempts to a rate, with bursts of at most one second's worth: the generic cell rate algorithm.
struct RateLimiter: Sendable {
    /// When the attempts so far would have ended if they had been evenly spaced. From then on the limiter can be
    /// dropped without letting anything through early.
    private(set) var idleAt = QueueTime.distantPast

    /// How many attempts may start now.
    func allowance(rate: Double, at now: QueueTime) -> Int {
        let used = max(0, (idleAt - now).seconds) * rate
        return Int(max(0, min(max(1, rate.rounded(.down)) - used + 1e-6, 1e9)))
    }

    /// When the next attempt may start.
    func nextAllowance(rate: Double) -> QueueTime {
        idleAt - .seconds((max(1, rate.rounded(.down)) - 1) / rate) + .microseconds(1)
    }

    mutating func spend(rate: Double, at now: QueueTime) { idleAt = max(idleAt, now) + .seconds(1 / rate) }
}

/// Measures events a second, as an exponentially weighted moving average.
struct RateMeter: Sendable {
    /// In seconds. After three of these without an event, the meter starts again.
    private static let timeConstant = 10.0

    private var weight = 0.0
    private var first: QueueTime?
    private var last = QueueTime.distantPast

    mutating func record(_ count: Int = 1, at now: QueueTime) {
        if (now - last).seconds > 3 * Self.timeConstant {
            weight = 0
            first = now
        }
        weight = weight * decay(from: last, to: now) + Double(count)
        last = now
    }

    func perSecond(at now: QueueTime) -> Double {
        guard let first, (now - last).seconds <= 3 * Self.timeConstant else { return 0 }
        // A new meter divides by the time that it has been running, or it would start far too low.
        let span = Self.timeConstant * (1 - decay(from: first, to: max(now, first + .seconds(1))))
        return weight * decay(from: last, to: now) / span
    }

    private func decay(from start: QueueTime, to end: QueueTime) -> Double {
        exp(-(end - start).seconds / Self.timeConstant)
    }
}
