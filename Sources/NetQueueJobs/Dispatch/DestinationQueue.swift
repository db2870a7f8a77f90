import Glibc
import NetQueueCore

/// The dispatcher's state for one destination: its health, its limits, its partitions and its attempts under way.
///
/// It holds no jobs. Those stay in the store until they are claimed.
final class DestinationQueue {
    /// What the destination can do now.
    enum Plan {
        case claim([PartitionQueue], limit: Int)
        case sleep(until: QueueTime)
        /// Nothing, until an attempt ends or a job arrives.
        case idle
    }

    /// How many partitions one claim covers. The others are next in the round robin.
    private static let partitionsPerClaim = 16

    let destination: Destination
    var partitionQueues: [PartitionQueue] = []
    var health: DestinationHealth
    /// The setting or the party to blame for the latest attempt that did not reach it.
    var errorCause: RequestError.Cause?
    /// Answers that a rule calls `pause`, and whose pauses are not committed yet.
    var pendingPauses = 0
    var limiter = RateLimiter()
    var deliveries = RateMeter()
    /// Attempts under way, and slots that are reserved for a claim.
    var sending = 0
    /// Attempts that are over, and whose outcomes are not committed yet.
    var recording = 0
    /// Whether it is in the scheduler's list of ready destinations.
    var isReady = false
    /// The time of its entry in the scheduler's timers. Any other entry is out of date.
    var wakesAt: QueueTime?
    private var roundRobinStart = 0

    init(_ destination: Destination, at now: QueueTime) {
        self.destination = destination
        health = DestinationHealth(at: now)
    }

    /// Decides how many jobs to claim, and from which partitions. `slots` is its share of `max_in_flight`.
    func plan(slots: Int, at now: QueueTime) -> Plan {
        var due: [PartitionQueue] = []
        var nextDue: QueueTime?
        let most = health.state == .online ? Self.partitionsPerClaim : 1
        for offset in partitionQueues.indices where due.count < most {
            let candidate = partitionQueues[(roundRobinStart + offset) % partitionQueues.count]
            guard let time = candidate.nextClaim else { continue }
            if time > now {
                nextDue = min(nextDue ?? time, time)
            } else if due.isEmpty || candidate.settings === due[0].settings {
                due.append(candidate)
            }
        }
        guard let first = due.first else { return nextDue.map(Plan.sleep) ?? .idle }

        let settings = first.settings.value
        let limit = health.limit(concurrency: settings.concurrency, at: now)
        guard limit > 0 else { return .sleep(until: health.nextProbe) }
        // Sending goes on while outcomes are synced, up to twice the limit, since a crash sends all of those again.
        var free = min(slots, limit - sending, 2 * limit - sending - recording)
        if health.state != .online, recording > 0 { free = 0 }
        guard free > 0 else { return .idle }
        if let rate = settings.rate {
            free = min(free, limiter.allowance(rate: rate, at: now))
            guard free > 0 else { return .sleep(until: limiter.nextAllowance(rate: rate)) }
        }
        roundRobinStart = (partitionQueues.firstIndex { $0 === first } ?? 0) + 1
        return .claim(due, limit: free)
    }

    func status(at now: QueueTime) -> QueueSnapshot.DestinationStatus {
        let due = partitionQueues.lazy.compactMap(\.nextClaim).min()
        // If no job can get a token, the destination is as good as offline.
        let tokenFailure =
            partitionQueues.allSatisfy { $0.tokenFailure != nil } ? partitionQueues.first?.tokenFailure : nil
        let errorCause = health.state == .online && tokenFailure != nil ? .tokenEndpoint : errorCause
        let health = health.state == .online ? tokenFailure ?? health : health
        let next = health.state == .online ? due : max(health.nextProbe, due ?? .distantPast)
        return QueueSnapshot.DestinationStatus(
            state: health.state, since: health.since, cause: health.cause, errorCause: errorCause,
            nextTry: next.flatMap { $0 > now ? $0 : nil }, rate: deliveries.perSecond(at: now))
    }
}

/// The dispatcher's state for one ``Partition`` that has unfinished jobs.
final class PartitionQueue {
    /// One copy of an upstream's settings, shared by all of its partitions to save memory.
    final class SharedSettings {
        let value: DeliverySettings

        init(_ value: DeliverySettings) { self.value = value }
    }

    let partition: Partition
    /// Nil while its upstream is not configured.
    var destinationQueue: DestinationQueue?
    var settings: SharedSettings
    /// The earliest time at which it may have a job to claim. This is a hint, and the claim finds out.
    var due: QueueTime?
    /// Why its jobs wait for a login, if they do.
    var loginNeeded: (cause: String, since: QueueTime)?
    /// Set while its credential's token endpoint fails. It backs off alone, so other identities' jobs go on.
    var tokenFailure: DestinationHealth?
    /// The job that made the last probe, if the next probe should be made with the one after it.
    var lastProbe = ClaimPosition.start

    init(_ partition: Partition, settings: SharedSettings) {
        self.partition = partition
        self.settings = settings
    }

    /// When a claim is next worth making.
    var nextClaim: QueueTime? { loginNeeded == nil ? due.map { max($0, tokenFailure?.nextProbe ?? $0) } : nil }

    func markDue(at time: QueueTime?) {
        if let time { due = min(due ?? time, time) }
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

    mutating func record(at now: QueueTime) {
        if (now - last).seconds > 3 * Self.timeConstant {
            weight = 0
            first = now
        }
        weight = weight * decay(from: last, to: now) + 1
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
