import FoundationEssentials
import NetQueueCore
import NetQueueGateway
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

extension DaemonComponents {
    /// Builds the reply to `/v1/status`, on which metrics, notifications, the doctor and systemd's status are based.
    func status() async throws -> StatusView {
        let snapshot = try await queue.snapshot()
        let traits = queue.traits
        let summary = BacklogSummary(snapshot)

        var storage = StatusView.Storage(backend: traits.backend)
        storage.transient = traits.isTransient
        storage.size = snapshot.jobCounts.kept.size
        storage.maxSize = snapshot.settings.maxSize
        if let folder = traits.folder, let space = try? await disk.run({ try Files.space(at: folder) }), space.total > 0
        {
            storage.diskFree = space.free
            storage.diskSize = space.total
        }

        var status = StatusView(version: netqueueVersion, now: Date(), startedAt: startedAt, storage: storage)
        let totals = queue.events.totals
        status.totals.accepted = totals.accepted
        status.totals.attempts = totals.attempts
        status.totals.delivered = totals.delivered
        status.totals.failed = totals.failed
        status.totals.refused = totals.refused
        (status.cache.entries, status.cache.size) = cache.totals
        status.cache.maxSize = cache.maxSize
        status.jobs = summary.counts
        status.daemons = try await queue.daemons()
        status.paused = snapshot.activity.pauseState.pausesAll

        let listed = summary.destinations.prefix(status.destinationLimit)
        let oldest = try await queue.oldestJobs(in: listed.flatMap { $0.partitions.prefix(20) })
        status.destinationCount = summary.destinations.count
        status.destinations = listed.map {
            $0.view(oldest: $0.partitions.compactMap { oldest[$0] }.min(), clock: traits.clock)
        }

        let diagnosis = Diagnosis(
            summary: summary, snapshot: snapshot, storage: storage, clock: traits.clock,
            configurationFile: paths.configuration, folder: traits.folder, credentials: credentials,
            silentUpstreams: await gateways.silentUpstreams)
        status.problems = diagnosis.problems
        if let loss = snapshot.loss, try await disk.run({ Files.exists(loss.keptAt) }) {
            let cure = "Check that the server has the latest jobs. Then remove the damaged files"
            let command = "rm -r \(loss.keptAt.shellWord)"
            status.problems.insert(.init("loss", "Storage was damaged: \(loss.cause).", cure, command), at: 0)
        }
        return status
    }
}

/// A snapshot's job counts, regrouped from partitions into destinations, for status and for an import's space check.
struct BacklogSummary {
    /// A destination that has unfinished jobs, or a pause of its own. It is a class so that sorting and filtering very
    /// many of them copies only references.
    final class DestinationBacklog {
        let destination: Destination
        let status: QueueSnapshot.DestinationStatus
        var partitions: [Partition.ID] = []
        var waiting = 0
        var running = 0
        var held = 0
        var bytes = 0
        /// How many of its jobs are being retried, by their last status; 0 stands for no response.
        var retrying: [Int: Int] = [:]

        init(destination: Destination, status: QueueSnapshot.DestinationStatus) {
            self.destination = destination
            self.status = status
        }

        var unfinished: Int { waiting + running + held }

        fileprivate func add(_ total: JobCounts.Total, in bucket: JobCounts.Bucket) {
            bytes += total.size
            if bucket.state == .held { held += total.count } else { waiting += total.count }
            if let status = Int(bucket.cause) { retrying[status, default: 0] += total.count }
        }

        func view(oldest: Date?, clock: QueueClock) -> StatusView.Destination {
            var view = StatusView.Destination(origin: destination.origin.description, state: status.state)
            view.group = destination.group
            view.since = status.since.map(clock.date)
            view.error = status.cause
            view.waiting = waiting
            view.running = running
            view.held = held
            view.bytes = bytes
            view.oldestAt = oldest
            view.nextTryAt = status.nextTry.map(clock.date)
            view.rate = (status.rate * 100).rounded() / 100
            if status.state == .online, view.rate > 0 {
                let drain = (Double(waiting + running) / status.rate).rounded(.up)
                // The rate says nothing about jobs that are not due until later.
                view.drainSeconds = status.nextTry.map { ($0 - clock.now).seconds > drain } == true ? nil : drain
            }
            return view
        }
    }

    /// Failed jobs that have a cause in common.
    struct DeadLetterGroup: Hashable {
        var base: JobTarget.Base
        var reason: EndReason
        var status: Int?
    }

    private(set) var counts = StatusView.Counts()
    /// Sorted by the severity of their state, and then by their number of unfinished jobs.
    private(set) var destinations: [DestinationBacklog] = []
    private(set) var deadLetters: [DeadLetterGroup: Int] = [:]
    /// Unfinished jobs whose upstream is not configured, by its name.
    private(set) var unknownUpstreams: [String: Int] = [:]

    init(_ snapshot: QueueSnapshot) {
        var destinations: [Destination: DestinationBacklog] = [:]
        func entry(for destination: Destination) -> DestinationBacklog {
            if let known = destinations[destination] { return known }
            let new = DestinationBacklog(destination: destination, status: snapshot.activity.status(of: destination))
            destinations[destination] = new
            return new
        }
        for destination in snapshot.activity.paused { _ = entry(for: destination) }

        for (bucket, total) in snapshot.jobCounts.buckets {
            counts[keyPath: bucket.state.counter] += total.count
            guard let partition = snapshot.jobCounts.backlogs[bucket.partition]?.partition else { continue }
            if bucket.state == .failed {
                let cause = bucket.cause.fields(separatedBy: " ")
                let reason = EndReason(rawValue: cause[0]) ?? .damaged
                let group = DeadLetterGroup(
                    base: partition.base, reason: reason, status: cause.last.flatMap { Int($0) })
                deadLetters[group, default: 0] += total.count
            } else if let destination = snapshot.settings.destination(of: partition) {
                entry(for: destination).add(total, in: bucket)
            } else {
                unknownUpstreams[partition.upstream ?? "unknown", default: 0] += total.count
            }
        }
        for backlog in snapshot.jobCounts.backlogs.values where backlog.unfinished.count > 0 {
            // The store counts a running job as waiting.
            let running = snapshot.running[backlog.partition.id] ?? 0
            counts.waiting -= running
            counts.running += running
            guard let destination = snapshot.settings.destination(of: backlog.partition) else { continue }
            destinations[destination]?.partitions.append(backlog.partition.id)
            destinations[destination]?.waiting -= running
            destinations[destination]?.running += running
        }
        let severity = Dictionary(uniqueKeysWithValues: zip(DestinationState.allCases, 0...))
        self.destinations = destinations.values.map {
            (key: (severity[$0.status.state] ?? 0, -$0.unfinished, $0.destination.description), backlog: $0)
        }
        .sorted { $0.key < $1.key }.map(\.backlog)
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
