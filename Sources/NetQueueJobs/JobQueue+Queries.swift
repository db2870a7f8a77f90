import FoundationEssentials
import NetQueueCore
import NetQueueSystem

// Finding jobs and reading them. A query over many jobs reads a page at a time, so that new jobs are not held up.

extension JobQueue {
    /// How many jobs one step reads or changes.
    static let bulkSize = 256
    /// How many jobs one step counts, which decodes none.
    private static let countingSize = 2048

    package func job(_ id: JobID) async throws -> QueuedJob { try await committer.read { try $0.job(id) } }

    /// The headers of a job's request or last response, or nil if there are none or they are damaged.
    package func headers(_ part: JobPart, of id: JobID) async throws -> Headers? {
        let payload = try await committer.read { try $0.store.payload(part, of: id) }
        return try? payload?.headers()
    }

    /// A job's request or last response.
    package func message(_ part: JobPart, of id: JobID) async throws -> StoredMessage {
        try await committer.message(part, of: id)
    }

    /// The requests or responses of a few jobs, read in one step. Any that is gone or damaged is left out.
    package func messages(_ part: JobPart, of ids: [JobID]) async throws -> [JobID: StoredMessage] {
        guard !ids.isEmpty else { return [:] }
        let stored = try await committer.read { machine in
            try ids.compactMap { id in try machine.find(id).map { ($0, try machine.store.payload(part, of: id)) } }
        }
        var messages: [JobID: StoredMessage] = [:]
        for case (let job, let payload?) in stored {
            guard let body = part == .request ? job.body : job.response?.body else { continue }
            do {
                messages[job.id] = StoredMessage(
                    job: job, headers: try payload.headers(), body: try await traits.spool.load(body, from: payload))
            } catch  where error is QueueError || error as? RecordError == .damaged {
                continue
            }
        }
        return messages
    }

    /// A few jobs, read in one step. Any that is gone is left out.
    package func jobs(withSequences sequences: [Int]) async throws -> [QueuedJob] {
        guard !sequences.isEmpty else { return [] }
        return try await committer.read { machine in
            try sequences.flatMap { try machine.store.jobs(.sequence($0), limit: 1) }
        }
    }

    /// Returns a job once it has ended, the time is up, or the queue is stopping.
    package func wait(for id: JobID, timeout: Duration? = nil) async throws -> QueuedJob {
        if timeout == .zero { return try await job(id) }
        let (endings, continuation) = events.endings(of: id)
        let timer = timeout.map { timeout in
            Task(executorPreference: executor) { [time = traits.clock.source] in
                try await time.sleep(for: timeout)
                continuation.finish()
            }
        }
        defer {
            timer?.cancel()
            continuation.finish()
        }
        var signals = endings.makeAsyncIterator()
        var isOver = false
        while true {
            let job = try await job(id)
            if job.state.hasEnded || isOver { return job }
            isOver = await signals.next() == nil
            try Task.checkCancellation()
        }
    }

    /// Up to `limit` jobs, oldest first, and the cursor of the next page if there may be one.
    package func jobs(matching filter: JobFilter, after cursor: Int = 0, limit: Int) async throws -> (
        jobs: [QueuedJob], next: Int?
    ) {
        let selection = try await selection(filter)
        var found: [QueuedJob] = []
        var position = Optional(cursor)
        while let after = position, found.count <= limit {
            try Task.checkCancellation()
            // The first step reads no more than is needed if every job matches.
            let size = after == cursor ? min(limit, Self.bulkSize - 1) + 1 : Self.bulkSize
            let page = try await readStep { try selection.page(in: $0.store, after: after, limit: size) }
            found += page.jobs
            position = page.last
        }
        return (Array(found.prefix(limit)), found.count > limit ? found[limit - 1].id.sequence : nil)
    }

    /// Counts the next page of the unfinished jobs with a label. `report` runs on the store's thread, so it comes after
    /// the events of the changes that it has seen and before all others.
    package func countUnfinished(
        label: String, after sequence: Int, report: @escaping @Sendable (_ count: Int, _ last: Int?) -> Void
    ) async throws {
        try await readStep { machine in
            let page = try machine.store.countUnfinished(label: label, after: sequence, limit: Self.countingSize)
            report(page.count, page.last)
        }
    }

    /// Runs one step of a query over many jobs.
    func readStep<Value: Sendable>(_ query: @escaping @Sendable (JobStateMachine) throws -> Value) async throws -> Value
    {
        try await bulkSteps.withLock { try await committer.read(query) }
    }

    /// Runs one of the store's own queries.
    package func jobs(_ query: JobQuery, limit: Int) async throws -> [QueuedJob] {
        try await committer.read { try $0.store.jobs(query, limit: limit) }
    }

    /// Whether the store's indexes lead to each of these jobs. One that they miss may never be sent.
    package func hasIndexed(_ jobs: [QueuedJob]) async throws -> Bool {
        try await committer.read { try $0.store.hasIndexed(jobs.map(\.id.sequence)) }
    }

    /// Whether a new job in this lane would have to wait for another.
    package func isOccupied(lane: String) async throws -> Bool { try await !jobs(.lane(lane), limit: 1).isEmpty }

    /// A small value that is stored beside the jobs, such as how far notifications have come.
    package func metadata(_ name: String) async throws -> Data? {
        try await committer.read { try $0.store.metadata(name) }
    }

    package func setMetadata(_ value: Data?, for name: String) async throws {
        try await committer.write { try $0.store.setMetadata(value, for: name) }
    }
}

extension GroupCommitter {
    /// A job's stored request or response, checked against its checksums.
    func message(_ part: JobPart, of id: JobID) async throws -> StoredMessage {
        let (job, payload) = try await read { (try $0.job(id), try $0.store.payload(part, of: id)) }
        guard let body = part == .request ? job.body : job.response?.body else { throw QueueError.noResponse(id) }
        let stored = try payload.orThrow(RecordError.damaged)
        return StoredMessage(
            job: job, headers: try stored.headers(), body: try await traits.spool.load(body, from: stored))
    }
}

/// The request of a job, or its last response.
package struct StoredMessage: Sendable {
    package var job: QueuedJob
    package var headers: Headers
    package var body: RawBody
}
