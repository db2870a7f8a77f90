import FoundationEssentials
import NetQueueCore
import NetQueueGateway
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueWire

/// `POST /v1/import`. The whole file is checked first, and then queued in small batches between other callers' jobs.
struct Import {
    private let queue: JobQueue
    private let staged: StagedImport
    /// The job that each id in an `after` stands for. Other ids are not remembered.
    private var parents: [String: JobID] = [:]
    private var count = ImportCount(imported: 0, skipped: 0)

    static func respond(to call: Call, into queue: JobQueue, scratchFolder: String) async throws -> RawResponse {
        try call.allow([])
        var run = Import(queue: queue, staged: try await StagedImport(for: queue, in: scratchFolder))
        try await run.receive(call.request.body)
        try await run.findParents()
        try await run.checkRoom()
        try Task.checkCancellation()
        try await run.commit()
        Log.info("imported \(run.count.imported.counting("job")), and skipped \(run.count.skipped)")
        return try .json(run.count)
    }

    /// Reads to the end even after a bad line, since a caller who is still sending would not hear the refusal.
    private func receive(_ upload: RawBody) async throws {
        var refusal: (any Error)?
        for try await chunk in upload where refusal == nil {
            do { try await staged.add(chunk) } catch { refusal = error }
        }
        if let refusal { throw refusal }
        try await staged.add(Data(), isLast: true)
    }

    /// Makes sure that each `after` names an earlier line, or else a job in the queue.
    private mutating func findParents() async throws {
        let wanted = await staged.parents
        guard !wanted.isEmpty else { return }
        var inFile: Set<String> = []
        for batch in await staged.batches {
            for (number, line) in try await staged.lines(in: batch) {
                if let after = line.after, !inFile.contains(after), parents[after] == nil {
                    parents[after] = try await existingJob(after)
                    // A dead letter may well have outlived the job that it followed.
                    guard parents[after] != nil || line.job.priorState?.state.hasEnded == true else {
                        throw InputError(
                            "line \(number): after: \(after.quoted) is not the id of an earlier line, "
                                + "nor of a job in this queue")
                    }
                }
                if let id = line.id, wanted.contains(id) { inFile.insert(id) }
            }
        }
    }

    private func existingJob(_ text: String) async throws -> JobID? {
        guard let id = JobID(text) else { return nil }
        do { return try await queue.job(id).id } catch QueueError.noSuchJob { return nil }
    }

    private func checkRoom() async throws {
        guard await staged.demand.refusal(given: try await queue.snapshot(), traits: queue.traits) != nil else {
            return
        }
        // Jobs with known keys take no room, but finding them is worth its cost only now.
        var demand = ImportDemand()
        for batch in await staged.batches {
            for (_, line) in try await staged.lines(in: batch) where try await !isKnown(line.job) {
                try demand.add(line.job, settings: queue.settings)
            }
        }
        if let refusal = demand.refusal(given: try await queue.snapshot(), traits: queue.traits) {
            throw QueueError.full("\(refusal); nothing was imported")
        }
    }

    private func isKnown(_ job: NewJob) async throws -> Bool {
        guard let key = job.options.key else { return false }
        let upstream = try queue.settings.resolve(job.target, publicOnly: job.options.publicOnly).upstream
        let identity = (job.options.credential ?? upstream?.credential).map { Identity(name: $0) }
        let partition = Partition(base: job.target.base, group: job.options.group, identity: identity)
        return try await !queue.jobs(.key(key, keyspace: partition.keyspace), limit: 1).isEmpty
    }

    private mutating func commit() async throws {
        for batch in await staged.batches {
            var pending: [StagedImport.Numbered] = []
            for (number, var line) in try await staged.lines(in: batch) {
                if let after = line.after {
                    // Its parent has an id in this queue only once it has been accepted.
                    if pending.contains(where: { $0.line.id == after }) {
                        try await submit(exchange(&pending, with: []))
                    }
                    line.job.options.after = parents[after]
                }
                pending.append((number, line))
            }
            try await submit(pending)
        }
    }

    /// Submits jobs in order without waiting for each commit, so that they share one. Each can be refused on its own.
    private func results(ofSubmitting jobs: [NewJob]) async -> [Result<Acceptance, any Error>] {
        let replies = AsyncStream<(index: Int, result: Result<Acceptance, any Error>)>.makeStream()
        for (index, job) in jobs.enumerated() {
            // Waiting for a large body to be stored keeps the next job from overtaking it.
            await queue.submit(job) { replies.continuation.yield((index, $0)) }?.value
        }
        var results = [Result<Acceptance, any Error>](repeating: .failure(CancellationError()), count: jobs.count)
        for await (index, result) in replies.stream.prefix(jobs.count) { results[index] = result }
        return results
    }

    private mutating func submit(_ lines: [StagedImport.Numbered]) async throws {
        let wanted = await staged.parents
        var failure: (number: Int, error: any Error)?
        for ((number, line), result) in zip(lines, await results(ofSubmitting: lines.map(\.line.job))) {
            switch result {
            case .success(let accepted):
                if accepted.isNew { count.imported += 1 } else { count.skipped += 1 }
                if let id = line.id, wanted.contains(id) { parents[id] = accepted.id }
            case .failure(let error):
                failure = failure ?? (number, error)
            }
        }
        guard let (number, error) = failure else { return }
        let problem = HTTPProblem(fromQueue: error)
        throw HTTPProblem(
            status: problem.status,
            detail: "line \(number): \(problem.detail). The import stopped after \(count.imported.counting("job")); "
                + "importing again skips those that have keys")
    }
}
