import FoundationEssentials
import NetQueueCore
import Synchronization

/// A claimed job's request as it is to be sent: as it was given, compressed, or as a batch that the job leads.
struct PackedRequest: Sendable {
    var request: RawRequest
    /// How many jobs it holds.
    var count = 1
    /// Set if netqueue compressed it.
    fileprivate var compression: LearnedLimit?
    /// Set for a batch.
    fileprivate var halving: Repacking?
    /// Whether its batch was stored just now, without a check that the server can be reached.
    fileprivate(set) var isUnchecked = false

    fileprivate init(_ request: RawRequest) { self.request = request }

    /// How to send its jobs next, if the server rejected it for something that another packing may mend.
    func repacking(after response: RawResponse, policy: RetryPolicy) -> Repacking? {
        guard !response.followsWrite,
            policy.meaning(ofStatus: response.status, retryAfter: nil, rule: response.rule) == .rejected
        else { return nil }
        return switch response.status {
        case 415: compression.map { .within($0, 0) }
        case 413 where count > 1: halving
        case 400 where count > 1, 422 where count > 1: .bisect
        default: nil
        }
    }
}

/// Applies a route's `batch` and `compress` to the request of a claimed job, just before the ``JobExecutor`` sends it.
///
/// Who is in a batch is stored before it is sent. So that an outage costs no writes, that is done only once a connection
/// has been made, unless the server has just answered.
final class RequestPacker: Sendable {
    /// One attempt's job, and where it goes.
    struct Attempt: Sendable {
        var job: QueuedJob
        var payload: Payload
        var request: RawRequest
        var target: ResolvedTarget
        var route: Route?
        var settings: QueueSettings
        var executor: any Transport

        fileprivate var destination: Destination { Destination(origin: target.url.origin, group: job.partition.group) }
    }

    /// For this long after an answer, a server is taken to be within reach.
    private static let answerLifetime = Duration.seconds(60)
    private static let rememberedOrigins = 1024
    /// The jobs of an earlier batch are revived a page at a time. It waits until none has come for this long.
    private static let revivalGap = Duration.seconds(1)

    private let committer: GroupCommitter
    private let builder: BatchBuilder
    private let signsWebhooks: JobQueue.SignsWebhooks
    /// Outside a lane, several jobs are claimed at once. Those of one keyspace take turns, so that the first makes members
    /// of the others.
    private let forming = KeyedLock<Int>()
    private let lastAnswers = Mutex<[Origin: QueueTime]>([:])

    private var now: QueueTime { committer.traits.clock.now }

    init(committer: GroupCommitter, pageSize: Int, signsWebhooks: @escaping JobQueue.SignsWebhooks) {
        self.committer = committer
        builder = BatchBuilder(committer: committer, pageSize: pageSize)
        self.signsWebhooks = signsWebhooks
    }

    /// Returns what to send, or nil if the job is not to be sent now: it has joined another's batch, or waits for its own.
    func pack(_ attempt: Attempt) async throws -> PackedRequest? {
        let job = attempt.job
        if let batch = job.openBatch { return try await repeatBatch(batch, attempt) }
        guard job.batch?.role == .unassigned || (job.batch == nil && attempt.route?.batch != nil) else {
            return try await alone(attempt)
        }
        if job.options.lane != nil { return try await formBatch(attempt) }
        return try await forming.withLock(job.partition.keyspace) { try await formBatch(attempt) }
    }

    /// Notes whether the server answered a request that ``pack(_:)`` returned.
    func record(isAnswered: Bool, by origin: Origin) {
        lastAnswers.withLock { answers in
            if answers.count >= Self.rememberedOrigins { answers = [:] }
            answers[origin] = isAnswered ? now : nil
        }
    }

    // MARK: Batches

    private func formBatch(_ claimed: Attempt) async throws -> PackedRequest? {
        // The members of a batch that has been split must be free to join again.
        try await committer.finishSettling()
        var attempt = claimed
        let fillKey = BatchFillCounter.Key(attempt.job, attempt.payload)
        let (job, accepted) = try await committer.read { [id = attempt.job.id] in
            (try $0.find(id), $0.batchFills[fillKey]?.accepted ?? BatchFill())
        }
        guard let job, job.isRunnable, job.notBefore <= now, job.pendingAction == nil, job.key == attempt.job.key else {
            return nil
        }
        attempt.job = job
        guard let (first, headers, largestBody) = try await startDraft(attempt) else { return try await alone(attempt) }
        var draft = first

        // Looking at the store needs no network, so a radio sleeps until the batch is ready. Otherwise the connection
        // comes first, so that a probe during an outage reads one job.
        let isFilling = job.batch?.fillsUntil ?? .distantPast > now
        var isChecked = isFilling ? false : try await connectUnlessAnswering(attempt)
        try await builder.fill(
            &draft, around: job, headers: headers, largestBody: largestBody, settings: attempt.settings)
        if isFilling {
            if draft.canGrow, draft.fillsUntil > now {
                try await committer.write { [room = draft.room, until = draft.fillsUntil] in
                    try $0.waitForFill(job.id, fillKey, room: room, since: accepted, until: until)
                }
                return nil
            }
            // The batch is ready, and must not be read again at each probe.
            try await committer.write { try $0.edit(job.id) { $0.stopFilling() } }
            isChecked = try await connectUnlessAnswering(attempt)
        }
        if job.batch?.repeated != nil, !draft.isFull {
            let until = draft.lastUnblockedAt + Self.revivalGap
            guard until <= now else {
                try await committer.write { try $0.edit(job.id) { $0.due = until } }
                return nil
            }
            draft.endAtGap()
        }
        guard let batch = try await builder.store(draft, ledBy: job) else { return nil }
        var packed = try request(for: batch, attempt)
        packed.isUnchecked = !isChecked && batch.key != job.batch?.repeated?.key
        return packed
    }

    /// A draft that holds only its leader, or nil if the job goes alone.
    private func startDraft(_ attempt: Attempt) async throws -> (BatchDraft, headers: [Header], largestBody: Int)? {
        let job = attempt.job
        let stored = try attempt.payload.headers()
        guard let headers = stored.sharedByBatch, !isSigned(job) else { return nil }
        var settings: BatchSettings
        var encoding: BatchEncoding
        if let earlier = job.batch?.repeated {
            settings = BatchSettings(format: earlier.encoding.format)
            settings.maxJobs = earlier.count
            settings.maxSize = BatchSettings.maxSizeRange.upperBound
            encoding = earlier.encoding
        } else if let route = attempt.route, let batch = route.batch {
            settings = batch
            encoding = batch.encoding(for: job, under: attempt.target.upstream, compresses: route.compression != nil)
        } else {
            return nil
        }

        let largestBody = settings.largestBody
        let size = LearnedLimit.size(at: attempt.destination, path: encoding.path ?? job.path)
        let (mayBeBatched, learnedSize, refusesGzip) = try await committer.read { [destination = attempt.destination] in
            (
                try $0.mayBeBatched(job, upTo: largestBody), try $0.value(of: size),
                try $0.value(of: .noCompression(at: destination)) != nil
            )
        }
        guard mayBeBatched else { return nil }
        var limit = BatchFill(count: settings.maxJobs, size: settings.maxSize)
        if job.batch?.repeated == nil {
            limit.size = min(limit.size, learnedSize ?? .max, attempt.settings.link.largestBatch)
            if refusesGzip { encoding.isCompressed = false }
        }
        var draft = BatchDraft(encoding, limit: limit, largestDecoded: settings.maxSize)
        let leader = BatchCandidate(job: job, payload: attempt.payload, isGzipped: stored.declareGzip)
        return try await builder.add([leader], to: &draft, stoppingAtInvalid: true)
            ? (draft, headers, largestBody) : nil
    }

    /// Returns a batch exactly as it was sealed. One that cannot be built again is dissolved.
    private func repeatBatch(_ batch: OpenBatch, _ attempt: Attempt) async throws -> PackedRequest? {
        // The end of the attempt dissolves a batch that a crash or a failing store left without a seal.
        guard let seal = batch.seal else { return nil }
        _ = try await connectUnlessAnswering(attempt)
        if let encoded = try await builder.rebuild(batch, sealedAs: seal, ledBy: attempt.job.id) {
            return try request(for: encoded, attempt)
        }
        try await committer.write { try $0.edit(attempt.job.id) { $0.openBatch?.seal = nil } }
        return nil
    }

    private func request(for batch: EncodedBatch, _ attempt: Attempt) throws -> PackedRequest {
        var packed = PackedRequest(attempt.request)
        let job = attempt.job
        if let path = batch.encoding.path {
            packed.request.url = try attempt.settings.resolve(JobTarget(base: job.partition.base, path: path)).url
            // The cache would otherwise see only a write to the path of batches.
            packed.request.writeEffects = WriteEffects(stalePaths: [attempt.request.url], successStatuses: [])
        }
        packed.request.body = RawBody(batch.body)
        packed.request.headers[.idempotencyKey] = batch.key
        packed.request.headers[.contentEncoding] = batch.encoding.isCompressed ? "gzip" : nil
        packed.count = batch.count
        packed.compression = batch.encoding.isCompressed ? .noCompression(at: attempt.destination) : nil
        packed.halving = .within(.size(at: attempt.destination, path: batch.encoding.path ?? job.path), batch.halfSize)
        return packed
    }

    // MARK: Single jobs

    /// The job under its own key. It is compressed only on a route without `batch`; on one with, it goes as it was given.
    private func alone(_ attempt: Attempt) async throws -> PackedRequest? {
        let job = attempt.job
        if job.batch?.role == .unassigned {
            _ = try await connectUnlessAnswering(attempt)
            guard try await committer.write(.immediately, { try $0.markAlone(job.id) }) else { return nil }
        }
        var packed = PackedRequest(attempt.request)
        let headers = attempt.request.headers
        guard let route = attempt.route, route.compression != nil, route.batch == nil, job.batch?.role != .verbatim,
            job.body.size > 0, !headers.contains(.contentEncoding), !headers.areBoundToBody, !isSigned(job)
        else { return packed }

        let limit = LearnedLimit.noCompression(at: attempt.destination)
        guard try await committer.read({ try $0.value(of: limit) }) == nil else { return packed }
        if job.body.size > Gzip.memoryLimit { _ = try await connectUnlessAnswering(attempt) }
        guard let body = try await Gzip.compressed(attempt.request.body) else { return packed }
        packed.request.body = body
        packed.request.headers[.contentEncoding] = "gzip"
        packed.compression = limit
        return packed
    }

    private func isSigned(_ job: QueuedJob) -> Bool { job.partition.identity.map(signsWebhooks) ?? false }

    /// Throws if the server cannot be reached, and returns whether it tried.
    private func connectUnlessAnswering(_ attempt: Attempt) async throws -> Bool {
        let lastAnswer = lastAnswers.withLock { $0[attempt.target.url.origin] }
        if let lastAnswer, now - lastAnswer < Self.answerLifetime { return false }
        do {
            _ = try await attempt.executor.send(attempt.request.connectingOnly)
        } catch let error as RequestError where error.kind == .invalidRequest {
            // Not every transport can connect without sending. If the request itself is at fault, sending it shows that.
        }
        return true
    }
}

extension JobStateMachine {
    /// Changes a job as it is now, if this daemon still has its claim.
    fileprivate func edit(_ id: JobID, _ change: (inout QueuedJob) -> Void) throws {
        if let job = try runningJob(id) { try save(job, change) }
    }
}
