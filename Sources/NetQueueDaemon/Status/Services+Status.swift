import FoundationEssentials
import NetQueueCore
import NetQueueGateway
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

extension Services {
    /// The reply to `/v1/status`.
    func status() async throws -> StatusView {
        let (snapshot, traits) = (try await queue.snapshot(), queue.traits)
        let survey = Survey(snapshot)

        var storage = StatusView.Storage(backend: traits.backend)
        (storage.transient, storage.size, storage.maxSize) = (
            traits.isTransient, snapshot.jobCounts.kept.size, snapshot.settings.maxSize
        )
        if let folder = traits.folder, let space = try? await disk.run({ try Files.space(at: folder) }), space.total > 0
        {
            (storage.diskFree, storage.diskSize) = (space.free, space.total)
        }

        var status = StatusView(version: netqueueVersion, now: Date(), startedAt: startedAt, storage: storage)
        let totals = queue.events.totals
        (status.totals.accepted, status.totals.attempts) = (totals.accepted, totals.attempts)
        (status.totals.delivered, status.totals.failed) = (totals.delivered, totals.failed)
        status.totals.refused = totals.refused
        (status.cache.entries, status.cache.size) = cache.totals
        status.cache.maxSize = cache.maxSize
        status.jobs = survey.counts
        status.daemons = try await queue.daemons()
        status.paused = snapshot.activity.pauseState.pausesAll

        let listed = survey.places.prefix(status.destinationLimit)
        let oldest = try await queue.oldestJobs(in: listed.flatMap { $0.partitions.prefix(20) })
        status.destinationCount = survey.places.count
        status.destinations = listed.map {
            $0.view(oldest: $0.partitions.compactMap { oldest[$0] }.min(), clock: traits.clock)
        }

        let diagnosis = Diagnosis(
            survey: survey, snapshot: snapshot, storage: storage, clock: traits.clock,
            configurationFile: paths.configuration,
            folder: traits.folder, credential: { self.credentials[$0] },
            damagedCredentials: credentials.all.filter(\.isDamaged), silentUpstreams: await gateways.silentUpstreams)
        status.problems = diagnosis.problems
        if let loss = snapshot.loss, try await disk.run({ Files.exists(loss.keptAt) }) {
            let cure = "Check that the server has the latest jobs. Then remove the damaged files"
            let command = "rm -r \(loss.keptAt.shellWord)"
            status.problems.insert(.init("loss", "Storage was damaged: \(loss.cause).", cure, command), at: 0)
        }
        return status
    }
}
