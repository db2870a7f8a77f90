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
        // Its cost grows with the number of partitions, so it is made on a thread that accepts no jobs.
        let summary = try await disk.run { [queue] in BacklogSummary(snapshot, activity: queue.activity) }

        var storage = StatusView.Storage(backend: traits.backend)
        storage.transient = traits.isTransient
        storage.size = snapshot.kept.size
        storage.maxSize = snapshot.settings.maxSize
        storage.deliveredSize = snapshot.deliveredSize
        storage.keepDeliveredSize = snapshot.settings.keepDeliveredSize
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
        status.totals.dropped = totals.dropped
        let link = LinkView(queue.link)
        status.link = link
        (status.cache.entries, status.cache.size) = cache.totals
        status.cache.maxSize = cache.maxSize
        let prefetch = await gateways.prefetchStatus
        status.cache.prefetch = prefetch.isEmpty ? nil : prefetch
        status.jobs = summary.counts
        status.daemons = try await queue.daemons()
        status.paused = summary.pauseState.pausesAll

        let listed = summary.destinations.best
        let oldest = try await queue.oldestJobs(in: listed.flatMap(\.partitions))
        status.destinationCount = summary.destinations.count
        status.destinationLimit = summary.destinations.limit
        status.destinations = listed.map {
            $0.view(oldest: $0.partitions.compactMap { oldest[$0] }.min(), clock: traits.clock)
        }

        let diagnosis = Diagnosis(
            summary: summary, snapshot: snapshot, storage: storage, link: link, clock: traits.clock,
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

extension StatusView {
    /// Keeps a task that builds one status after another to about a tenth of the time, however many destinations there
    /// are. Such tasks wait a second after an event anyway.
    static func rest(afterBuildingFor cost: Duration) async {
        let rest = min(cost * 10, .seconds(10)) - .seconds(1)
        if rest > .zero { try? await SystemTime().sleep(for: rest) }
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
