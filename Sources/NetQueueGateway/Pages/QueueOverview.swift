import NetQueueCore
import NetQueueJobs

/// What the page at `/.netqueue/` tells one caller. It reads a bounded number of jobs, however long the backlog is.
struct QueueOverview {
    private static let maxListed = 50
    private static let maxPartitions = 32
    private static let maxAnswerSize = 4096
    private static let maxExcerpt = 240

    struct Failure {
        let job: QueuedJob
        /// The start of the server's last answer, if that is text.
        let answer: String?
    }

    private(set) var waiting: [QueuedJob] = []
    private(set) var waitingCount = 0
    private(set) var failed: [Failure] = []
    private(set) var hasMoreFailed = false
    private(set) var needsLogin = false
    /// Never out of reach unless the queue is trying one of these jobs, since nothing else would show the server's return.
    private(set) var destination: DestinationState

    init(of caller: CallerResolver.Caller, in queue: GatewayQueue, upstream: Upstream) async throws {
        let owners = caller.isIsolated ? caller.credentialNames : nil
        let backlogs = try await queue.jobs.backlogs(at: .upstream(upstream.name))
            .filter { owners?.contains($0.partition.identity?.name) ?? true }
        let unfinished = backlogs.filter { $0.unfinished.count > 0 }.sorted { $0.partition.id < $1.partition.id }
        let partitions = unfinished.prefix(Self.maxPartitions).map(\.partition)
        let activity = queue.jobs.activity(of: partitions)
        destination = activity.status(of: Destination(origin: upstream.url.origin, group: nil)).state
        needsLogin = activity.blocks.values.contains(where: \.needsLogin)

        waitingCount = unfinished.reduce(0) { $0 + $1.unfinished.count }
        for partition in partitions {
            let jobs = try await queue.jobs.jobs(.unfinished(in: partition.id), limit: Self.maxListed)
            let own = jobs.filter { queue.has($0, for: caller) }
            // Jobs that were sent to the upstream through the socket share its partitions.
            waitingCount -= jobs.count - own.count
            waiting = Array((waiting + own).sorted { $0.id.sequence < $1.id.sequence }.prefix(Self.maxListed))
        }
        let isTrying = !needsLogin && waiting.contains { $0.state == .waiting }
        if destination.isOutOfReach, !isTrying { destination = .online }

        guard backlogs.contains(where: \.hasFailedJobs) else { return }
        var filter = JobFilter()
        filter.states = [.failed]
        filter.label = queue.labelPrefix
        filter.owners = owners
        let (jobs, next) = try await queue.jobs.jobs(matching: filter, limit: Self.maxListed)
        hasMoreFailed = next != nil
        for job in jobs { failed.append(Failure(job: job, answer: await Self.excerpt(of: job, in: queue.jobs))) }
    }

    /// An answer that cannot be read is left out, since the job's note says what happened.
    private static func excerpt(of job: QueuedJob, in queue: JobQueue) async -> String? {
        guard let size = job.response?.body.size, (1...maxAnswerSize).contains(size),
            let message = try? await queue.message(.response, of: job.id), message.headers.mediaType != "text/html",
            let text = message.body.data.flatMap({ String(validating: $0, as: UTF8.self) })
        else { return nil }
        let line = text.split(whereSeparator: \.isWhitespace).joined(separator: " ")
        return line.count > maxExcerpt ? line.prefix(maxExcerpt) + "…" : line
    }
}
