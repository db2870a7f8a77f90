import FoundationEssentials
import NetQueueCore

/// A waiting job with its stored request.
struct BatchCandidate: Sendable {
    var job: QueuedJob
    var payload: Payload
    var isGzipped: Bool
}

/// The search for the jobs that can join one leader, in one direction from it. It goes a page at a time.
struct BatchSearch: Sendable {
    /// The first page is small, since many a job has no neighbour that can join it.
    private static let firstPageSize = 16
    private static let largestPageSize = 256

    let leader: QueuedJob
    /// The leader's, as `Headers.sharedByBatch` gives them.
    let headers: [Header]
    let largestBody: Int
    /// Where it looks, if the leader has no lane.
    let partition: Partition
    let goesBack: Bool
    /// Where the jobs lie, if they are those of an earlier batch. Others between them are then passed over.
    fileprivate let span: ClosedRange<Int>?
    /// The last sequence number that was looked at, or nil at the end.
    fileprivate(set) var position: Int?
    fileprivate var pageSize = firstPageSize
    /// Whether a lane's next job cannot join, so that waiting would not add to the batch.
    private(set) var isBlocked = false

    init(around leader: QueuedJob, headers: [Header], largestBody: Int, in partition: Partition, goesBack: Bool) {
        self.leader = leader
        self.headers = headers
        self.largestBody = largestBody
        self.partition = partition
        self.goesBack = goesBack
        span = leader.batch?.repeated?.span
        position = ends(at: leader) ? nil : leader.id.sequence
    }

    /// Whether a job was the outermost of its earlier batch, in the direction of the search.
    fileprivate func ends(at job: QueuedJob) -> Bool {
        job.batch?.repeated.map { $0.position == (goesBack ? 0 : $0.count - 1) } ?? false
    }

    /// Notes a job that cannot join, and returns whether the page goes on. The first such job of a lane ends the page,
    /// and the search too, unless that is for the jobs of an earlier batch.
    mutating func passOver() -> Bool {
        guard leader.options.lane != nil, !isBlocked else { return true }
        isBlocked = true
        if span == nil { position = nil }
        return false
    }

    /// Ends the search at a whole page without a member, which bounds its cost for each job of the batch.
    mutating func endPage(adding count: Int) {
        if count == 0, span == nil, pageSize == Self.largestPageSize { position = nil }
        pageSize = Self.largestPageSize
    }
}

/// What a job must have in common with a leader to join it, apart from its headers.
private struct JoiningTerms {
    private let leader: QueuedJob
    private let options: JobOptions
    private let otherPartition: Partition?

    init(of leader: QueuedJob, under settings: QueueSettings?) {
        self.leader = leader
        options = leader.options.sharedByBatch
        otherPartition = leader.partitionAcrossDuration(under: settings)
    }

    func areMet(by job: QueuedJob) -> Bool {
        (job.partition == leader.partition || (job.partition == otherPartition && !job.needsUnmeteredLink))
            && job.method == leader.method && job.path.hasSameBytes(as: leader.path)
            && job.batch?.cohort == leader.batch?.cohort && job.options.sharedByBatch == options
    }
}

extension QueuedJob {
    /// Whether its request is of a kind that can be part of a batch.
    func canBeBatched(upTo largestBody: Int) -> Bool {
        options.allowBatching && !method.isSafe && (1...largestBody).contains(body.size) && body.place != .dropped
    }
}

// Which jobs can join a batch, and storing that they have. Each call works on one page of jobs.
extension JobStateMachine {
    /// Whether nothing about a job or its past makes it go alone.
    func mayBeBatched(_ job: QueuedJob, upTo largestBody: Int) throws -> Bool {
        guard job.canBeBatched(upTo: largestBody) else { return false }
        if let batch = job.batch {
            guard batch.role == .unassigned else { return false }
            // The server may know its batch, which must go again whole even if a job has come to follow this one.
            if batch.repeated != nil { return true }
        } else {
            // It was accepted before its route had `batch`, so a crash may have hidden that it was sent.
            let mayHaveRun = job.waits.isEmpty && job.unblockedAt <= store.traits.recoveredAt ?? .distantPast
            if job.mayHaveBeenSeen || mayHaveRun { return false }
        }
        // The jobs that follow it need its own response.
        guard job.sections.listedDependents == 0 else { return false }
        return try store.jobs(.dependents(of: job.id.sequence, after: 0), limit: 1).isEmpty
    }

    /// The next page of the jobs that can join, going by all but their bodies. It ends early after `room` bytes.
    func candidates(_ search: inout BatchSearch, room: Int) throws -> [BatchCandidate] {
        guard let position = search.position else { return [] }
        let leader = search.leader
        let query: JobQuery =
            leader.options.lane.map { .behind(inLane: $0, after: position) }
            ?? .neighbours(of: position, in: search.partition.id, earlier: search.goesBack)
        let page = try store.jobs(query, limit: search.pageSize)
        let terms = JoiningTerms(of: leader, under: meteringSettings)
        try store.prefetch(requestsOf: page.filter { $0.path == leader.path }.map(\.id))

        var found: [BatchCandidate] = []
        var size = 0
        var checked: (encoded: Data, headers: Headers?)?
        for job in page {
            guard size <= room else { return found }
            search.position = search.span?.contains(job.id.sequence) == false ? nil : job.id.sequence
            guard search.position != nil else { return found }
            let mayJoin = try mayJoin(job, on: terms, upTo: search.largestBody)
            if mayJoin, let payload = try store.payload(.request, of: job.id) {
                // Neighbours mostly have the very same headers, which are then decoded once.
                if checked?.encoded != payload.encodedHeaders {
                    let headers = try? payload.headers()
                    checked = (payload.encodedHeaders, headers?.sharedByBatch == search.headers ? headers : nil)
                }
                if let headers = checked?.headers {
                    found.append(BatchCandidate(job: job, payload: payload, isGzipped: headers.declareGzip))
                    size += job.body.size
                    guard search.ends(at: job) else { continue }
                    search.position = nil
                    return found
                }
            }
            guard search.passOver() else { return found }
        }
        if page.count < search.pageSize { search.position = nil }
        return found
    }

    /// Makes a claimed job the leader of a batch with no members yet. Returns false if it has changed since it was read.
    func openBatch(ledBy read: QueuedJob) throws -> Bool {
        guard let job = try runningJob(read.id), job.state == .waiting, job.pendingAction == nil, !job.isInBatch,
            job.batch?.cohort == read.batch?.cohort
        else { return false }
        try save(job) { job in
            job.batch = job.batch ?? BatchState()
            job.stopFilling()
            job.openBatch = OpenBatch(earlierAttempts: job.attempts)
            // From here on this says whether the server may know the batch's key.
            job.mayHaveBeenSeen = false
        }
        return true
    }

    /// Adds jobs to a batch, but for those that have changed since they were found. Returns the ones that it added, and
    /// whether more may follow, or nil if the leader's claim is lost.
    func add(_ entries: ArraySlice<BatchEntry>, toBatchOf id: JobID) throws -> (added: [BatchEntry], goesOn: Bool)? {
        guard let leader = try runningJob(id), leader.openBatch != nil else { return nil }
        try store.prefetch(jobs: entries.map(\.id.sequence))
        let terms = JoiningTerms(of: leader, under: meteringSettings)
        // Once the `metered` duration of one job has run out, the whole batch may use a metered link.
        var endsDurations = false
        var added: [BatchEntry] = []
        var goesOn = true
        for entry in entries where goesOn {
            guard entry.id != id else {
                added.append(entry)
                continue
            }
            guard let job = try find(entry.id) else { continue }
            guard job.key == entry.key, try mayJoin(job, on: terms, upTo: .max) else {
                goesOn = !job.occupiesLane
                continue
            }
            if job.partition != leader.partition { endsDurations = true }
            try change(job) { job in
                if endsDurations { job.restrict(to: .withinBudget) }
                job.batch = job.batch ?? BatchState()
                job.stopFilling()
                job.batch?.role = .member(leader: id)
                job.waits.insert(.batch)
            }
            added.append(entry)
        }
        try save(leader) { leader in
            if endsDurations { leader.restrict(to: .withinBudget) }
            leader.openBatch?.members += added.map(\.id.sequence)
        }
        return (added, goesOn)
    }

    /// Fixes a batch's key and form, after which it may be sent. `next` is a job for which it had no room.
    func seal(_ encoded: EncodedBatch, ledBy id: JobID, next: JobID?) throws -> Bool {
        guard let leader = try runningJob(id), leader.openBatch != nil else { return false }
        try save(leader) { leader in
            leader.openBatch?.seal = OpenBatch.Seal(
                key: encoded.key, encoding: encoded.encoding, recoveredAt: store.traits.recoveredAt)
            leader.mayHaveBeenSeen = leader.batch?.repeated?.key == encoded.key
        }
        if let next = try next.flatMap(find) { try wakeToCheckFill(next) }
        return true
    }

    /// Records that a claimed job is about to go under its own key. Returns false if it has joined a batch meanwhile.
    func markAlone(_ id: JobID) throws -> Bool {
        guard let job = try runningJob(id), job.state == .waiting, job.pendingAction == nil, !job.isInBatch else {
            return false
        }
        try save(job) { $0.batch = BatchState(role: .alone) }
        return true
    }

    /// Some of a sealed batch's jobs, ending early after `room` bytes. Nil if one of them has been lost or damaged.
    func members(_ sequences: ArraySlice<Int>, ofBatch leader: JobID, room: Int) throws -> [BatchCandidate]? {
        try store.prefetch(jobs: Array(sequences))
        let jobs = try sequences.compactMap { try store.jobs(.sequence($0), limit: 1).first }
        guard jobs.count == sequences.count, jobs.allSatisfy({ $0.batchLeader == leader }) else { return nil }
        try store.prefetch(requestsOf: jobs.map(\.id))
        var found: [BatchCandidate] = []
        var size = 0
        for job in jobs where size <= room {
            guard let payload = try store.payload(.request, of: job.id), let headers = try? payload.headers() else {
                return nil
            }
            found.append(BatchCandidate(job: job, payload: payload, isGzipped: headers.declareGzip))
            size += job.body.size
        }
        return found
    }

    private func mayJoin(_ job: QueuedJob, on terms: JoiningTerms, upTo largestBody: Int) throws -> Bool {
        let isDue =
            job.state == .waiting && job.waits.isSubset(of: .lane) && job.pendingAction == nil
            && job.notBefore <= now && job.expiresAt ?? .distantFuture > now
        // A claimed job with a ``BatchState`` looks at the store again before it is sent. Any other may be on its way.
        guard isDue, !job.isClaimed || job.batch != nil, terms.areMet(by: job) else { return false }
        return try mayBeBatched(job, upTo: largestBody)
    }
}
