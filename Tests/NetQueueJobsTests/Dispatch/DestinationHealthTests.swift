import NetQueueCore
import Testing

@testable import NetQueueJobs

@Suite struct DestinationHealthTests {
    private struct Subject {
        var now = QueueTime(microseconds: 0)
        var health = DestinationHealth(at: QueueTime(microseconds: 0))
        var limit: Int { health.limit(concurrency: 8, at: now) }

        mutating func see(_ signal: DestinationHealth.Signal, startedAgo: Duration = .zero, othersAnswer: Bool = false)
        {
            now = now + .milliseconds(1)
            health.record(
                signal, startedAt: now - startedAgo, at: now, settings: DeliverySettings(), othersAnswer: othersAnswer,
                jitter: 1)
        }

        /// Fails probes for two hours, and returns the longest gap between them.
        mutating func longestGap(othersAnswer: Bool) -> Duration {
            var longest = Duration.zero
            while now.microseconds < 7_200_000_000 {
                see(.unreachable(.offline, cause: ""), othersAnswer: othersAnswer)
                longest = max(longest, health.nextProbe - now)
                now = health.nextProbe
            }
            return longest
        }
    }

    @Test func anOutageEndsWithOneProbeAndARamp() {
        var subject = Subject()
        #expect(subject.limit == 8)
        subject.see(.unreachable(.offline, cause: ""))
        #expect(subject.limit == 0)
        subject.now = subject.health.nextProbe
        var limits = [subject.limit]
        for _ in 0..<8 {
            subject.see(.answered)
            limits.append(subject.limit)
        }
        #expect(limits == [1, 2, 3, 4, 5, 6, 7, 8, 8])
    }

    @Test func probesSlowDownOnlyForAServerThatIsAloneInBeingDown() {
        var (alone, together) = (Subject(), Subject())
        #expect(together.longestGap(othersAnswer: false) == .seconds(15))
        #expect(alone.longestGap(othersAnswer: true) == .seconds(300))
    }

    @Test func oneBadJobDoesNotMakeADestinationFail() {
        var subject = Subject()
        for _ in 0..<10 { subject.see(.retryable(job: 1, cause: "")) }
        #expect(subject.health.state == .online)
        for job in 2...3 { subject.see(.retryable(job: job, cause: "")) }
        #expect(subject.health.state == .failing)
        subject.see(.answered)
        #expect(subject.health.state == .online)
    }

    @Test func nothingCutsAThrottleShort() {
        var subject = Subject()
        let until = subject.now + .seconds(60)
        subject.see(.throttled(until: until, cause: ""))
        subject.see(.answered, startedAgo: .seconds(1))
        subject.see(.throttled(until: until - .seconds(50), cause: ""), startedAgo: .seconds(1))
        subject.see(.unreachable(.offline, cause: ""), startedAgo: .seconds(1))
        subject.see(.answered)
        subject.see(.retryable(job: 1, cause: ""))
        subject.health.probeNow()
        #expect(subject.health.state == .throttled && subject.health.nextProbe == until)
    }

    @Test(arguments: [0.5, 1, 50]) func aRateAllowsAtMostOneSecondsBurst(rate: Double) {
        var (limiter, now, started) = (RateLimiter(), QueueTime(microseconds: 0), 0)
        #expect(limiter.allowance(rate: rate, at: now) == max(1, Int(rate)))
        while now.microseconds < 10_000_000 {
            for _ in 0..<limiter.allowance(rate: rate, at: now) {
                limiter.spend(rate: rate, at: now)
                started += 1
            }
            now = limiter.nextAllowance(rate: rate)
        }
        #expect((Int(rate * 10)...Int(rate * 11)).contains(started))
    }
}
