import FoundationEssentials
import NetQueueCore
import NetQueueGateway
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

/// Serves `POST /v1/import`. It checks the whole file first, and then queues the jobs in small batches, so that other
/// clients are not held up.
struct Importer {
    private let queue: JobQueue
    private let staged: StagedImport
    /// The queued job for each id that some line names in `after`. Other ids are not kept, which bounds memory.
    private var parents: [String: JobID] = [:]
    private var count = ImportCount(imported: 0, skipped: 0)

    static func respond(to request: APIRequest, into queue: JobQueue, scratchFolder: ScratchFolder) async throws
        -> RawResponse
    {
        try request.allow([])
        var importer = Importer(queue: queue, staged: try await StagedImport(for: queue, in: scratchFolder))
        try await importer.receive(request.raw.body)
        try await importer.findParents()
        try await importer.checkSpace()
        try Task.checkCancellation()
        try await importer.commit()
        Log.info("imported \(importer.count.imported.counting("job")), and skipped \(importer.count.skipped)")
        return try .json(importer.count)
    }

    /// Reads the whole upload even after a bad line, since a client that is still sending would not see the error.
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
                for after in line.parents where !inFile.contains(after) && parents[after] == nil {
                    parents[after] = try await existingJob(after)
                    // An ended job may have been kept longer than its parent, so it needs none.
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

    private func checkSpace() async throws {
        if try await staged.estimate.refusal(by: queue) == nil { return }
        // Estimate again without the jobs whose keys exist, which take no space. That costs a lookup for each job, so
        // it is done only when the first estimate does not fit.
        var estimate = ImportSpaceEstimate()
        for batch in await staged.batches {
            for (_, line) in try await staged.lines(in: batch) where try await !isKnown(line.job) {
                try estimate.add(line.job, settings: queue.settings)
            }
        }
        if let refusal = try await estimate.refusal(by: queue) {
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
                if !line.parents.isEmpty {
                    // Submit a pending parent first, since it gets its id in this queue only once it is accepted.
                    if pending.contains(where: { $0.line.id.map(line.parents.contains) == true }) {
                        try await submit(exchange(&pending, with: []))
                    }
                    line.link(to: parents)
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

/// Adds up the space that an import needs, so that one which cannot fit is refused before any of it is queued.
struct ImportSpaceEstimate: Sendable {
    private var total = JobCounts.Total()
    /// Only for destinations that have a `max_backlog`.
    private var backlogs: [Destination: (size: Int, limit: Int)] = [:]

    mutating func add(_ job: NewJob, settings: QueueSettings) throws {
        let state = job.priorState?.state ?? .waiting
        guard state != .delivered, state != .cancelled else { return }
        total += JobCounts.Total(count: 1, size: job.storedSize)
        let route = try settings.resolve(job.target, publicOnly: job.options.publicOnly)
        guard let limit = route.delivery.maxBacklog, !state.hasEnded else { return }
        let destination = Destination(origin: route.url.origin, group: job.options.group)
        // Where older jobs make room, only a job that is larger than the limit cannot fit.
        guard route.delivery.whenFull == .refuse || job.storedSize > limit else { return }
        backlogs[destination, default: (0, limit)].size += job.storedSize
    }

    /// Why it does not fit, if it does not.
    func refusal(by queue: JobQueue) async throws -> String? {
        let snapshot = try await queue.snapshot()
        let kept = snapshot.kept
        let maxSize = snapshot.settings.maxSize
        guard total.count > 0 else { return nil }
        if kept.size + total.size > maxSize {
            return
                "the jobs need \(total.size.asByteSize), and max_size leaves \(max(0, maxSize - kept.size).asByteSize)"
        }
        if let limit = queue.traits.jobLimit, kept.count + total.count > limit {
            return "the \(queue.traits.backend) backend holds at most \(limit) jobs; sqlite has no such limit"
        }
        var used: [Destination: Int] = [:]
        for (index, backlog) in snapshot.backlogs.enumerated() where !backlogs.isEmpty {
            if index % 256 == 255 { await Task.yield() }
            guard let destination = snapshot.settings.destination(of: backlog.partition), backlogs[destination] != nil
            else { continue }
            used[destination, default: 0] += backlog.unfinished.size
        }
        for (destination, (size, limit)) in backlogs {
            let free = max(0, limit - used[destination, default: 0])
            guard size > free else { continue }
            return "the jobs for \(destination) need \(size.asByteSize), and max_backlog leaves \(free.asByteSize)"
        }
        return nil
    }
}
