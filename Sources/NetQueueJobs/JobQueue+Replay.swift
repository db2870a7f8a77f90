import NetQueueCore
import NetQueueSystem

// Sending delivered jobs again, after their server has lost them. Each job keeps its id, and so its place in its lane.

package struct ReplayOptions: Sendable {
    /// Whether each job gets a fresh idempotency key, for a server that still remembers the first.
    package var renewsKeys: Bool
    package var isDryRun: Bool

    package init(renewsKeys: Bool = false, isDryRun: Bool = false) {
        self.renewsKeys = renewsKeys
        self.isDryRun = isDryRun
    }
}

/// What a replay did, or in a dry run would do.
package struct ReplayReport: Codable, Sendable {
    package enum SkipReason: String, Codable, Sendable {
        case bodyGone = "body_gone"
        case atMostOnce = "at_most_once"
        case superseded
        /// A gateway's caller got the server's error, and so knows that the write did not happen.
        case gotError = "got_error"
    }

    package struct Skipped: Codable, Sendable {
        package var reason: SkipReason
        package var count = 0
        /// The oldest of them, up to a limit.
        package var ids: [JobID] = []
    }

    private static let listedLimit = 10_000

    package var replayed = 0
    package var skipped: [Skipped] = []

    fileprivate mutating func add(_ id: JobID, skippedAs reason: SkipReason?) {
        guard let reason else { return replayed += 1 }
        let index = skipped.firstIndex { $0.reason == reason } ?? skipped.count
        if index == skipped.count { skipped.append(Skipped(reason: reason)) }
        skipped[index].count += 1
        if skipped[index].ids.count < Self.listedLimit { skipped[index].ids.append(id) }
    }
}

extension JobQueue {
    /// Replays the delivered jobs that match. The filter's times are those of delivery.
    package func replay(_ filter: JobFilter, _ options: ReplayOptions) async throws -> ReplayReport {
        guard filter.states.isEmpty || filter.states.contains(.delivered) else {
            throw InputError("only delivered jobs are replayed; for failed ones, use retry")
        }
        var selection = try await selection(filter).keeping([.delivered])
        selection.endClock = traits.clock
        return try await replay(options, named: []) { [selection] job in
            // A download and the clean-up after an upload gave the server nothing that it could lose.
            selection.matches(job) && !job.keepsDownload && job.sections.cleanup == nil
        }
    }

    /// Replays these jobs, in the order of their lanes. If one is not a delivered job, nothing is changed.
    package func replay(_ ids: [JobID], _ options: ReplayOptions) async throws -> ReplayReport {
        for id in ids {
            let state = try await job(id).visibleState
            guard state != .delivered else { continue }
            let hint = state == .failed ? "; use retry" : ""
            throw QueueError.conflict("job \(id) is \(state), so it cannot be replayed\(hint)")
        }
        let named = Set(ids)
        return try await replay(options, named: named) { named.contains($0.id) }
    }

    /// It runs to its end even if the caller leaves, so that no lane is left held.
    private func replay(
        _ options: ReplayOptions, named: Set<JobID>, isSelected: @escaping @Sendable (QueuedJob) -> Bool
    ) async throws -> ReplayReport {
        if options.isDryRun { return try await requeue(options, named: named, isSelected: isSelected) }
        return try await Task(executorPreference: executor) { [self] in
            try await replays.withLock {
                let report = try await requeue(options, named: named, isSelected: isSelected)
                try await forEachPage(in: [.held]) { page in
                    let ids = page.filter(\.isHeldForReplay).map(\.id)
                    if !ids.isEmpty { try await writeStep { for id in ids { try $0.releaseAfterReplay(id) } } }
                }
                dispatcher.probeNow()
                return report
            }
        }.value
    }

    /// Goes through the jobs a page at a time, oldest first: once to learn what is superseded, and once to requeue.
    private func requeue(_ options: ReplayOptions, named: Set<JobID>, isSelected: @escaping (QueuedJob) -> Bool)
        async throws -> ReplayReport
    {
        let start = traits.clock.now
        var plan = ReplayPlan(named: named, start: start, keepsBatches: !options.renewsKeys, isSelected: isSelected)
        try await forEachPage(in: []) { for job in $0 { plan.learn(from: job) } }

        var report = ReplayReport()
        try await forEachPage(in: [.delivered]) { page in
            var ids: [JobID] = []
            for job in page where plan.includes(job) {
                let reason = plan.reasonToSkip(job)
                report.add(job.id, skippedAs: reason)
                if reason == nil { ids.append(job.id) }
            }
            guard !options.isDryRun, !ids.isEmpty else { return }
            report.replayed -= try await writeStep { [ids] machine in
                try ids.count { try !machine.requeue($0, renewingKey: options.renewsKeys) }
            }
        }
        return report
    }

    private func forEachPage(in states: Set<JobState>, _ body: ([QueuedJob]) async throws -> Void) async throws {
        var position: Int? = 0
        while let after = position {
            let page = try await readStep { try $0.store.page(after: after, states: states, limit: Self.bulkSize) }
            try await body(page.jobs)
            position = page.last
        }
    }

    private func writeStep<Value: Sendable>(_ change: @escaping @Sendable (JobStateMachine) throws -> Value)
        async throws -> Value
    {
        try await bulkSteps.withLock { try await committer.write(.immediately, change) }
    }
}

/// Decides which jobs a replay sends. It must first be shown every job, oldest first.
private struct ReplayPlan {
    private let named: Set<JobID>
    private let isSelected: (QueuedJob) -> Bool
    private let wasDelivered: (QueuedJob) -> Bool
    /// For each replace tag of a selected job, the newest job that has it. Delivered jobs are in no index of tags.
    private var newestByTag: [Digest: Int] = [:]

    /// Whether a batch goes again whole. With new keys its jobs are taken one by one, and batched afresh.
    private let keepsBatches: Bool
    /// By their keys, the batches of several jobs: whether one is selected, and how many can be sent again.
    private var batches: [String: (isSelected: Bool, intact: Int)] = [:]

    init(named: Set<JobID>, start: QueueTime, keepsBatches: Bool, isSelected: @escaping (QueuedJob) -> Bool) {
        self.named = named
        self.keepsBatches = keepsBatches
        // A job that is delivered during the replay has reached the server as it is now.
        let wasDelivered = { (job: QueuedJob) in job.state == .delivered && job.endedAt ?? start <= start }
        self.wasDelivered = wasDelivered
        self.isSelected = { wasDelivered($0) && isSelected($0) }
    }

    mutating func learn(from job: QueuedJob) {
        if let batch = batch(of: job) {
            let known = batches[batch.key] ?? (false, 0)
            batches[batch.key] = (
                known.isSelected || isSelected(job), known.intact + (job.body.place == .dropped ? 0 : 1)
            )
        }
        // A cancelled job, or one that the server refused to its caller's face, has replaced nothing there.
        if let tag = Self.tag(of: job), job.state != .cancelled, !job.gaveErrorToCaller,
            newestByTag[tag] != nil || isSelected(job)
        {
            newestByTag[tag] = job.id.sequence
        }
    }

    func includes(_ job: QueuedJob) -> Bool {
        batch(of: job).flatMap { batches[$0.key]?.isSelected } ?? isSelected(job)
    }

    private func batch(of job: QueuedJob) -> SentBatch? {
        job.lastBatch.flatMap { keepsBatches && $0.count > 1 && wasDelivered(job) ? $0 : nil }
    }

    func reasonToSkip(_ job: QueuedJob) -> ReplayReport.SkipReason? {
        if let batch = batch(of: job) { return batches[batch.key]?.intact ?? 0 < batch.count ? .bodyGone : nil }
        if job.gaveErrorToCaller { return .gotError }
        if job.isSuperseded || Self.tag(of: job).flatMap({ newestByTag[$0] }) ?? 0 > job.id.sequence {
            return .superseded
        }
        if job.isDamaged || job.body.place == .dropped { return .bodyGone }
        return job.options.atMostOnce && !named.contains(job.id) ? .atMostOnce : nil
    }

    private static func tag(of job: QueuedJob) -> Digest? {
        job.options.replace.map { tag in
            var writer = RecordWriter(version: 1)
            writer.write(job.partition.keyspace)
            writer.write(tag)
            return writer.digest
        }
    }
}
