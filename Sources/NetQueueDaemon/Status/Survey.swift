import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// A snapshot's counts, regrouped from partitions into destinations.
struct Survey {
    /// A destination that has unfinished jobs, or a pause of its own. It is a class because there may be very many to
    /// sort and filter.
    final class Place {
        let destination: Destination
        let flow: QueueSnapshot.DestinationStatus
        var partitions: [Partition.ID] = []
        var waiting = 0
        var running = 0
        var held = 0
        var bytes = 0
        /// How many of its jobs are being retried, by their last status; 0 stands for no response.
        var retrying: [Int: Int] = [:]

        init(destination: Destination, flow: QueueSnapshot.DestinationStatus) { (self.destination, self.flow) = (destination, flow) }

        var unfinished: Int { waiting + running + held }
    }

    /// Failed jobs that have a cause in common.
    struct DeadLetters: Hashable {
        var base: JobTarget.Base
        var reason: EndReason
        var status: Int?
    }

    private(set) var counts = StatusView.Counts()
    /// Worst first, and then largest first.
    private(set) var places: [Place] = []
    private(set) var deadLetters: [DeadLetters: Int] = [:]
    /// Unfinished jobs whose upstream is not configured, by its name.
    private(set) var orphans: [String: Int] = [:]

    init(_ snapshot: QueueSnapshot) {
        var places: [Destination: Place] = [:]
        func place(_ destination: Destination) -> Place {
            if let known = places[destination] { return known }
            let new = Place(destination: destination, flow: snapshot.activity.status(of: destination))
            places[destination] = new
            return new
        }
        for destination in snapshot.activity.paused { _ = place(destination) }

        for (bucket, tally) in snapshot.jobCounts.buckets {
            counts[keyPath: bucket.state.counter] += tally.count
            guard let partition = snapshot.jobCounts.backlogs[bucket.partition]?.partition else { continue }
            let cause = bucket.cause.fields(separatedBy: " ")
            if bucket.state == .failed {
                let reason = EndReason(rawValue: cause[0]) ?? .damaged
                deadLetters[
                    DeadLetters(base: partition.base, reason: reason, status: cause.last.flatMap { Int($0) }), default: 0] +=
                    tally.count
            } else if let destination = snapshot.settings.destination(of: partition) {
                place(destination).add(tally, in: bucket)
            } else {
                orphans[partition.upstream ?? "unknown", default: 0] += tally.count
            }
        }
        for backlog in snapshot.jobCounts.backlogs.values where backlog.unfinished.count > 0 {
            let running = snapshot.running[backlog.partition.id] ?? 0
            counts.waiting -= running
            counts.running += running
            guard let destination = snapshot.settings.destination(of: backlog.partition) else { continue }
            places[destination]?.partitions.append(backlog.partition.id)
            places[destination]?.waiting -= running
            places[destination]?.running += running
        }
        let severity = Dictionary(uniqueKeysWithValues: zip(DestinationState.allCases, 0...))
        self.places = places.values.map {
            (key: (severity[$0.flow.state] ?? 0, -$0.unfinished, $0.destination.description), place: $0)
        }
        .sorted { $0.key < $1.key }.map(\.place)
    }
}

extension Survey.Place {
    fileprivate func add(_ tally: JobCounts.Total, in bucket: JobCounts.Bucket) {
        bytes += tally.size
        if bucket.state == .held { held += tally.count } else { waiting += tally.count }
        if let status = Int(bucket.cause) { retrying[status, default: 0] += tally.count }
    }

    func view(oldest: Date?, clock: QueueClock) -> StatusView.Destination {
        var view = StatusView.Destination(origin: destination.origin.description, state: flow.state)
        (view.group, view.since, view.error) = (destination.group, flow.since.map(clock.date), flow.cause)
        (view.waiting, view.running, view.held, view.bytes) = (waiting, running, held, bytes)
        (view.oldestAt, view.nextTryAt) = (oldest, flow.nextTry.map(clock.date))
        view.rate = (flow.rate * 100).rounded() / 100
        if flow.state == .online, view.rate > 0 {
            let drain = (Double(waiting + running) / flow.rate).rounded(.up)
            // The rate says nothing about jobs that are not due until later.
            view.drainSeconds = flow.nextTry.map { ($0 - clock.now).seconds > drain } == true ? nil : drain
        }
        return view
    }
}

extension JobState {
    var counter: WritableKeyPath<StatusView.Counts, Int> {
        switch self {
        case .waiting: \.waiting
        case .running: \.running
        case .held: \.held
        case .delivered: \.delivered
        case .failed: \.failed
        case .cancelled: \.cancelled
        }
    }
}
