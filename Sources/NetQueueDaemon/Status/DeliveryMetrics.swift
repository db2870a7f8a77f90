import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import Synchronization

/// The metrics that are counted from a queue's events: how long deliveries took, and each destination's outcomes.
final class DeliveryMetrics: Sendable {
    private struct Counts {
        var delivered = 0
        var failed = 0
        var cancelled = 0
        /// Attempts that did not end their job.
        var retried = 0
        var sent = 0
        var received = 0

        mutating func add(_ change: JobChange) {
            let job = change.job
            if change.wasAttempted {
                sent += job.body.size
                // The members of a batch have copies of the one response that its leader got.
                let isCopy = job.state.hasEnded && job.lastBatch?.leader ?? job.id != job.id
                if job.history.last?.status != nil, !isCopy { received += job.response?.body.size ?? 0 }
            }
            switch job.state {
            case .delivered: delivered += 1
            case .failed: failed += 1
            case .cancelled: cancelled += 1
            case .waiting, .running, .held: retried += 1
            }
        }
    }

    private struct State {
        var settings: QueueSettings
        var deliveryTime = Histogram()
        /// Nil stands for all those past the limit.
        var destinations: [Destination?: Counts] = [:]

        mutating func add(_ changes: some Sequence<JobChange>, at now: Date) {
            for change in changes {
                var destination = settings.destination(of: change.job.partition)
                if destinations.count >= destinationLimit, destinations[destination] == nil { destination = nil }
                destinations[destination, default: Counts()].add(change)
                if change.job.state == .delivered { deliveryTime.add(now.timeIntervalSince(change.job.createdAt)) }
            }
        }
    }

    /// Lets the observer count without holding on to its own subscription.
    private final class SharedState: Sendable {
        let value: Mutex<State>

        init(_ state: State) { value = Mutex(state) }
    }

    /// How many destinations get series of their own. A counter must never vanish, so the first ones keep theirs.
    private static let destinationLimit = 200

    private let state: SharedState
    private let subscription: EventHub.Subscription

    init(_ events: EventHub, settings: QueueSettings) {
        state = SharedState(State(settings: settings))
        subscription = events.observe { [state] events in
            let outcomes = events.lazy.compactMap(Self.outcome)
            if !outcomes.isEmpty { state.value.withLock { $0.add(outcomes, at: Date()) } }
        }
    }

    func update(_ settings: QueueSettings) { state.value.withLock { $0.settings = settings } }

    /// The change, if it spent an attempt or ended a job that was in the queue.
    private static func outcome(of event: QueueEvent) -> JobChange? {
        guard case .job(let change) = event, let from = change.from, !change.wasRemoved else { return nil }
        return change.wasAttempted || (change.job.state.hasEnded && from != change.job.state) ? change : nil
    }

    func write(to page: inout PrometheusText) {
        let (deliveryTime, destinations) = state.value.withLock { ($0.deliveryTime, $0.destinations) }
        let rows = destinations.sorted { $0.key?.description ?? "" < $1.key?.description ?? "" }.map {
            destination, counts in
            let origin: PrometheusText.Labels = [("origin", destination?.origin.description ?? "other")]
            return (labels: origin + (destination?.group.map { [("group", $0)] } ?? []), counts: counts)
        }
        page.add("delivery_seconds", "The time from a job's acceptance to its delivery.", histogram: deliveryTime)
        let outcomes: [(String, KeyPath<Counts, Int>)] = [
            ("delivered", \.delivered), ("failed", \.failed), ("cancelled", \.cancelled), ("retried", \.retried),
        ]
        page.add(
            .counter, "destination_outcomes_total",
            "A destination's jobs that ended, and its attempts that ended none.",
            series: rows.flatMap { row in outcomes.map { (row.labels + [("outcome", $0)], row.counts[keyPath: $1]) } })
        page.add(
            .counter, "destination_sent_bytes_total", "The size of the job's body, for each attempt that was spent.",
            series: rows.map { ($0.labels, $0.counts.sent) })
        page.add(
            .counter, "destination_received_bytes_total", "The size of the responses' bodies, as they were stored.",
            series: rows.map { ($0.labels, $0.counts.received) })
    }
}

/// Counts durations in buckets that reach from a fast link to a week's outage.
struct Histogram {
    /// The upper bounds, in seconds.
    static let bounds = [0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 900, 3600, 14400, 86400, 604_800]

    /// One for each bound, and the last for what exceeds them all.
    private(set) var counts = [Int](repeating: 0, count: bounds.count + 1)
    private(set) var sum = 0.0

    /// A negative duration, which a step of the wall clock can give, counts as zero.
    mutating func add(_ seconds: Double) {
        counts[Self.bounds.firstIndex { seconds <= $0 } ?? Self.bounds.count] += 1
        sum += max(0, seconds)
    }
}
