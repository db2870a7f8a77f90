import NetQueueWire
import Synchronization

/// The backend of `RequestQueue.embedded`: it runs a `JobQueue` in this process, which sends through the app's clients.
final class EmbeddedBackend: QueueBackend {
    /// How long to wait for another process to release the store.
    private static let lockTimeout = Duration.seconds(2)
    private static let shutdownTimeout = Duration.seconds(10)

    private let queue: JobQueue
    private let senders: JobSenderRegistry
    private let signals = OpenSignals()
    private let isClosed = Atomic(false)

    init(store: RequestQueue.Store, clients: [Client], settings: RequestQueue.Settings, time: any TimeSource)
        async throws
    {
        let senders = JobSenderRegistry()
        for client in clients {
            guard senders.add(client, replacing: false).isNew else {
                throw InputError("two clients are named \(client.jobName.quoted); give each a name of its own")
            }
        }
        self.senders = senders
        queue = try await Self.open(store, senders: senders, settings: QueueSettings(settings), time: time)
        senders.watchLogins { [queue] name in Task { await queue.identityChanged(name) } }
    }

    private static func open(
        _ store: RequestQueue.Store, senders: JobSenderRegistry, settings: QueueSettings, time: any TimeSource
    ) async throws
        -> JobQueue
    {
        let deadline = ContinuousClock.now + lockTimeout
        while true {
            do {
                return try await JobQueue(
                    store: { try store.open(time) }, settings: settings,
                    signsWebhooks: { senders.signsWebhooks($0) },
                    pipeline: { senders.transport(for: $0, redirects: $1) })
            } catch is StoreInUse where ContinuousClock.now < deadline {
                try await Task.sleep(for: .milliseconds(50))
            }
        }
    }

    func register(_ client: Client) async {
        senders.add(client, replacing: true)
        await queue.identityChanged(client.jobName)
    }

    func submit(_ job: NewJob, effects: WriteEffects?, settings: RequestSettings, client: Client) async throws -> JobID
    {
        guard job.options.credential == nil else {
            throw InputError("an embedded queue has no named credentials; give the client a Credential instead")
        }
        guard settings.pipeline.stepsToken === client.settings.pipeline.stepsToken else {
            throw InputError(
                "middleware, credentials, cookies and answer rules cannot be stored with a job; give them to its client"
            )
        }
        let (sender, isNew) = senders.add(client, replacing: false)
        if isNew { await queue.identityChanged(sender.name) }
        guard sender.client.settings.pipeline.stepsToken === client.settings.pipeline.stepsToken else {
            throw InputError(
                "the queue knows another client as \(client.jobName.quoted); register this one, or give it its own name"
            )
        }
        var new = job
        new.headers = sender.headersToStore(of: job, effects: effects)
        new.options.credential = sender.name
        return try await queue.submit(new).id
    }

    func job(_ id: JobID) async throws -> JobStatus { try await statuses(of: [queue.job(id)])[0] }

    func waitForEnd(of id: JobID) async throws -> JobStatus {
        let job = try await queue.wait(for: id)
        guard job.state.hasEnded else { throw QueueError.stopped }
        return try await statuses(of: [job])[0]
    }

    private func statuses(of jobs: [QueuedJob]) async throws -> [JobStatus] {
        try await queue.views(of: jobs, revealing: true).map(JobStatus.init)
    }

    func response(of id: JobID) async throws -> (response: RawResponse, isTruncated: Bool)? {
        guard let summary = try await queue.job(id).response else { return nil }
        let message = try await queue.message(.response, of: id)
        return (RawResponse(status: summary.status, headers: message.headers, body: message.body), summary.isTruncated)
    }

    func jobs(_ filter: JobFilter, limit: Int) async throws -> [JobStatus] {
        try await statuses(of: queue.jobs(matching: filter, limit: limit).jobs)
    }

    func perform(_ action: DaemonClient.Action, on id: JobID) async throws {
        let action: JobAction =
            switch action {
            case .retry: .retry()
            case .cancel: .cancel
            case .hold: .hold
            case .release: .release
            case .remove: .remove
            }
        try await queue.perform(action, on: id)
    }

    func flush() async throws { try await queue.flush() }

    func resume(_ origin: Origin) async throws { _ = try await queue.set(paused: false, Destination(origin: origin)) }

    func isStalled() async throws -> Bool {
        let snapshot = try await queue.snapshot()
        guard snapshot.running.values.allSatisfy({ $0 == 0 }) else { return false }
        let partitions = snapshot.backlogs.filter { $0.unfinished.count > 0 }.map(\.partition)
        let activity = queue.activity(of: partitions)
        return partitions.allSatisfy { partition in
            if activity.blocks[partition.id]?.needsLogin == true { return true }
            let flow = snapshot.settings.destination(of: partition).map(activity.status(of:))
            return flow?.state.isStalled(hasNextTry: flow?.nextTry != nil) ?? true
        }
    }

    func status() async throws -> QueueStatus {
        let snapshot = try await queue.snapshot()
        var status = QueueStatus()
        for (bucket, total) in snapshot.buckets { status.add(total.count, in: bucket.state) }
        let partitions = snapshot.backlogs.filter { $0.unfinished.count > 0 }.map(\.partition)
        let activity = queue.activity(of: partitions)
        for partition in partitions {
            if activity.blocks[partition.id]?.needsLogin == true {
                status.needsLogin = true
            } else if snapshot.settings.destination(of: partition).map(activity.status)?.state.isOutOfReach == true {
                status.isOffline = true
            }
        }
        return status
    }

    func watch(label: String?, _ signal: ChangeSignal) -> Cleanup {
        let subscription = queue.events.observe { events in
            let isOfInterest = events.contains { event in
                // The end of any job can let another go on, which has no event of its own.
                guard case .job(let change) = event, let label, change.from == nil else { return true }
                return change.job.options.label?.hasBytePrefix(label) == true
            }
            if isOfInterest { signal.raise() }
        }
        let cleanup = signals.add(signal) { subscription.cancel() }
        if isClosed.load(ordering: .relaxed) { signal.finish() }
        return cleanup
    }

    func close() async throws {
        if isClosed.exchange(true, ordering: .relaxed) { return }
        signals.finishAll()
        senders.watchLogins(nil)
        try await queue.stop(grace: Self.shutdownTimeout)
    }
}
