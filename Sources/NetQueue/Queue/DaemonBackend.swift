import NetQueueWire
import Synchronization

/// The backend of `RequestQueue.daemon`: it calls the socket API of `netqueued`, which stores and sends the jobs.
final class DaemonBackend: QueueBackend {
    private let daemon: DaemonClient
    /// Listings are limited to the jobs of these clients, because other programs use the daemon too.
    private let clientNames: Mutex<Set<String>>

    init(_ daemon: DaemonClient, clients: [Client]) {
        self.daemon = daemon
        clientNames = Mutex(Set(clients.map(\.jobName)))
    }

    func register(_ client: Client) { _ = clientNames.withLock { $0.insert(client.jobName) } }

    func submit(_ job: NewJob, settings: RequestSettings, client: Client) async throws -> JobID {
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
        return try await daemon.submit(job).value.id
    }

    func job(_ id: JobID) async throws -> JobStatus { try await JobStatus(daemon.job(id, reveal: true).value) }

    func waitForEnd(of id: JobID) async throws -> JobStatus {
        try await JobStatus(daemon.waitForEnd(of: id, reveal: true).value)
    }

    func response(of id: JobID) async throws -> (response: RawResponse, isTruncated: Bool)? {
        guard let head = try await daemon.job(id, reveal: true).value.response else { return nil }
        let lines = (head.headers ?? []).compactMap { $0.count == 2 ? Header(Header.Name($0[0]), $0[1]) : nil }
        let body = try await daemon.response(of: id).body
        return (RawResponse(status: head.status, headers: Headers(lines), body: body), head.truncated == true)
    }

    func jobs(_ filter: JobFilter, limit: Int) async throws -> [JobStatus] {
        var found: [JobStatus] = []
        for label in filter.label.map({ [$0] }) ?? clientNames.withLock({ $0.map { JobMetadata.label(client: $0) } }) {
            var filter = filter
            filter.label = label
            var cursor: String?
            repeat {
                let page = try await daemon.jobs(filter, limit: min(limit, 500), cursor: cursor, reveal: true).value
                found += try page.jobs.map(JobStatus.init)
                cursor = page.next
            } while cursor != nil && found.count < limit
        }
        return found.sorted { $0.id.sequence < $1.id.sequence }
    }

    func isStalled() async throws -> Bool {
        // An unknown state, from a newer daemon, may be temporary, so it does not count as stalled.
        let stalled = Dictionary(grouping: try await daemon.status().value.destinations, by: \.origin).filter {
            $1.allSatisfy { $0.running == 0 && $0.state.known?.isStalled(hasNextTry: $0.nextTryAt != nil) == true }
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
    func close() {}

    func resume(_ origin: Origin) async throws {
        try await daemon.setPaused(false, destination: origin.description, group: nil)
    }
}
