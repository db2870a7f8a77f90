import Glibc

/// Spaces attempts out to a rate, with bursts of at most one second's worth.
struct RateLimiter: Sendable {
    /// When the attempts started so far will have been paid for.
    private var paidUntil = QueueTime.distantPast

    /// How many attempts may start now.
    func allowance(rate: Double, at now: QueueTime) -> Int {
        let owed = max(0, (paidUntil - now).seconds) * rate
        return Int(max(0, min(max(1, rate.rounded(.down)) - owed + 1e-6, 1e9)))
    }

    /// When the next one may.
    func nextAllowance(rate: Double) -> QueueTime {
        paidUntil - .seconds((max(1, rate.rounded(.down)) - 1) / rate) + .microseconds(1)
    }

    mutating func spend(rate: Double, at now: QueueTime) { paidUntil = max(paidUntil, now) + .seconds(1 / rate) }

    /// Whether forgetting this limiter would let nothing through early.
    func isRested(at now: QueueTime) -> Bool { paidUntil <= now }
    var restsAt: QueueTime { paidUntil }
}

/// How often something has happened lately, with older events fading out.
struct RateMeter: Sendable {
    private static let memory = 10.0

    private var weight = 0.0
    private var first: QueueTime?
    private var last = QueueTime.distantPast

    mutating func tick(at now: QueueTime) {
        if (now - last).seconds > 3 * Self.memory { (weight, first) = (0, now) }
        weight = weight * fading(from: last, to: now) + 1
        last = now
    }

    func perSecond(at now: QueueTime) -> Double {
        guard let first, (now - last).seconds <= 3 * Self.memory else { return 0 }
        // A young meter has watched for less than its whole memory.
        let span = Self.memory * (1 - fading(from: first, to: max(now, first + .seconds(1))))
        return weight * fading(from: last, to: now) / span
    }

    private func fading(from start: QueueTime, to end: QueueTime) -> Double {
        exp(-(end - start).seconds / Self.memory)
    }
}
