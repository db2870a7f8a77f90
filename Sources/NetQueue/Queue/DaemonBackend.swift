import NetQueueWire
import Synchronization

/// The backend of `RequestQueue.daemon`: it calls the socket API of `netqueued`, which stores and sends the jobs.
final class DaemonBackend: QueueBackend {
    private let daemon: DaemonClient
    /// Listings are limited to the jobs of these clients, because other programs use the daemon too.
    private let clientNames: Mutex<Set<String>>
    private let follower: DeliveryFollower
    private let signals = OpenSignals()

    init(_ daemon: DaemonClient, clients: [Client]) {
        self.daemon = daemon
        clientNames = Mutex([])
        follower = DeliveryFollower(daemon)
        for client in clients { register(client) }
    }

    func register(_ client: Client) {
        if clientNames.withLock({ $0.insert(client.jobName).inserted }) { signals.raiseAll() }
        follower.add(client)
    }

    func submit(_ job: NewJob, effects: WriteEffects?, settings: RequestSettings, client: Client) async throws -> JobID
    {
        let steps = settings.pipeline.steps
        guard steps.middleware.isEmpty, steps.transport is CurlTransport else {
            throw InputError("the daemon cannot run a client's middleware or transport; use an embedded queue")
        }
        guard steps.answerRules.isEmpty else {
            throw InputError("the daemon cannot use a client's answer rules; put them in its configuration")
        }
        var job = job
        if job.options.credential == nil {
            guard steps.auth == nil else {
                throw InputError(
                    "the daemon cannot use a client's Credential; name one of its own in QueueOptions(credential:)")
            }
            if let jar = steps.cookies {
                job.headers = try await jar.addingCookies(to: job.headers, for: RawURL(job.target.description))
            }
        }
        register(client)
        job.options.userInfo = JobMetadata.userInfo(job.options.userInfo, adding: effects)
        let id = try await daemon.submit(job).value.id
        follower.didSubmit(id)
        return id
    }

    func job(_ id: JobID) async throws -> JobStatus { try await statuses(of: [daemon.job(id, reveal: true).value])[0] }

    func waitForEnd(of id: JobID) async throws -> JobStatus {
        try await statuses(of: [daemon.waitForEnd(of: id, reveal: true).value])[0]
    }

    private func statuses(of jobs: [JobView]) async throws -> [JobStatus] {
        await follower.didRead(jobs)
        return try jobs.map(JobStatus.init)
    }

    func response(of id: JobID) async throws -> (response: RawResponse, isTruncated: Bool)? {
        guard let head = try await daemon.job(id, reveal: true).value.response else { return nil }
        let body = try await daemon.response(of: id).body
        return (RawResponse(status: head.status, headers: head.parsedHeaders, body: body), head.truncated == true)
    }

    func jobs(_ filter: JobFilter, limit: Int) async throws -> [JobStatus] {
        var found: [JobStatus] = []
        for label in filter.label.map({ [$0] }) ?? clientNames.withLock({ $0.map { JobMetadata.label(client: $0) } }) {
            var filter = filter
            filter.label = label
            var cursor: String?
            repeat {
                let page = try await daemon.jobs(filter, limit: min(limit, 500), cursor: cursor, reveal: true).value
                found += try await statuses(of: page.jobs)
                cursor = page.next
            } while cursor != nil && found.count < limit
        }
        // An app that has drained the queue may read next, so every delivery must have been applied by then.
        if filter.label == nil, found.isEmpty, filter.states == RequestQueue.unfinished { await follower.settle() }
        return found.sorted { $0.id.sequence < $1.id.sequence }
    }

    func isStalled() async throws -> Bool {
        // An unknown state, from a newer daemon, may be temporary, so it does not count as stalled.
        let stalled = Dictionary(grouping: try await daemon.status().value.destinations, by: \.origin).filter {
            $1.allSatisfy {
                $0.isHeldBackByLink
                    || ($0.running == 0 && $0.state.known?.isStalled(hasNextTry: $0.nextTryAt != nil) == true)
            }
        }
        if stalled.isEmpty { return false }
        var filter = JobFilter()
        filter.states = RequestQueue.unfinished
        // The oldest job is checked first. It usually gives the answer, which avoids listing a large backlog.
        for limit in [1, .max] {
            let jobs = try await jobs(filter, limit: limit)
            guard jobs.allSatisfy({ stalled[$0.url.origin.description] != nil }) else { return false }
        }
        return true
    }

    func perform(_ action: DaemonClient.Action, on id: JobID) async throws { try await daemon.perform(action, on: id) }
    func flush() async throws { try await daemon.flush() }

    func status() async throws -> QueueStatus {
        var status = QueueStatus()
        let jobs = try await jobs(JobFilter(states: RequestQueue.kept, label: nil), limit: .max)
        for job in jobs { status.add(1, in: job.state) }
        status.isOffline = jobs.contains(where: \.isOffline)
        status.needsLogin = jobs.contains(where: \.needsLogin)
        return status
    }

    /// An event does not say whose job it is about, so every event raises the signal.
    func watch(label: String?, _ signal: ChangeSignal) -> Cleanup {
        let task = Task { [daemon] in await daemon.followEvents { _ in signal.raise() } }
        return signals.add(signal) { task.cancel() }
    }

    func close() {
        signals.finishAll()
        follower.removeClients()
    }

    func resume(_ origin: Origin) async throws {
        try await daemon.setPaused(false, destination: origin.description, group: nil)
    }
}

extension JobView.Response {
    var parsedHeaders: Headers {
        Headers((headers ?? []).compactMap { $0.count == 2 ? Header(Header.Name($0[0]), $0[1]) : nil })
    }
}
