import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueSystem

/// The body of `GET /v1/export`: jobs as JSON Lines, oldest first. It reads the store only as fast as the client reads,
/// so memory stays bounded.
actor ExportStream: BodyStream {
    private typealias LoadedRequest = (job: QueuedJob, headers: Headers, body: RawBody)
    private typealias Loaded = (listed: QueuedJob, request: LoadedRequest?)

    private static let pageSize = 250
    private static let readAhead = 50
    private static let chunkSize = 64 << 10

    /// A large body that is partly written. Base64 takes three bytes at a time, so some may be left over.
    private struct OpenBody {
        var chunks: RawBody.AsyncIterator
        var leftOver = Data()
        var closing: Data
    }

    private let queue: JobQueue
    private let filter: JobFilter
    private var page: ArraySlice<QueuedJob>
    private var loaded: ArraySlice<Loaded> = []
    private var cursor: Int?
    /// Counts down from the number of jobs stored at the start, so that the export ends however fast new jobs come.
    private var remaining: Int
    private var openBody: OpenBody?

    static func respond(to request: APIRequest, from queue: JobQueue) async throws -> RawResponse {
        var filter = try request.filter(besides: ["all"])
        if filter.states.isEmpty, filter.reason == nil, try !request.flag("all") {
            filter.states = [.waiting, .held, .failed]
        }
        return RawResponse(
            status: 200, headers: [.contentType: "application/x-ndjson"],
            body: RawBody(stream: try await ExportStream(queue, filter)))
    }

    /// Reads the first page, so that a bad filter is refused before the reply begins.
    private init(_ queue: JobQueue, _ filter: JobFilter) async throws {
        // A job whose batch has been delivered must not be exported as waiting.
        try await queue.finishSettling()
        let totals = try await queue.totals()
        let first = try await queue.jobs(matching: filter, limit: Self.pageSize)
        self.queue = queue
        self.filter = filter
        page = first.jobs[...]
        cursor = first.next
        remaining = totals.kept.count + totals.done.count
    }

    func read() async throws -> Data? {
        var chunk = Data()
        while chunk.count < Self.chunkSize {
            if let body = openBody {
                chunk += try await nextChunk(of: body)
            } else if let (listed, request) = loaded.popFirst() {
                if let request { chunk += lineStart(of: request, listedAs: listed.state) }
            } else if try await !load() {
                break
            }
        }
        return chunk.isEmpty ? nil : chunk
    }

    /// Loads the next few requests, and returns whether there were any. Small ones are loaded concurrently, since on a
    /// busy store each round trip waits for an fsync.
    private func load() async throws -> Bool {
        if page.isEmpty, let after = cursor {
            let next = try await queue.jobs(matching: filter, after: after, limit: Self.pageSize)
            page = next.jobs[...]
            cursor = next.next
        }
        let small = page.prefix(Self.readAhead).prefix { $0.body.spooledName == nil && !$0.options.hasParents }
        let jobs = page.prefix(min(max(1, small.count), remaining))
        page = page.dropFirst(jobs.count)
        remaining -= jobs.count
        var requests = try await withThrowingTaskGroup(of: Loaded.self) { group in
            for job in jobs { group.addTask { (job, try await self.request(of: job)) } }
            var found: [Loaded] = []
            for try await item in group { found.append(item) }
            return found.sorted { $0.listed.id.sequence < $1.listed.id.sequence }
        }
        let detached = try await queue.detachedFromBatches(requests.map { $0.request?.job ?? $0.listed })
        for (index, job) in detached.enumerated() { requests[index].request?.job = job }
        loaded = requests[...]
        return !loaded.isEmpty
    }

    /// The job's whole line or, if its body is streamed, the line's start.
    private func lineStart(of request: LoadedRequest, listedAs state: JobState) -> Data {
        let (job, headers, body) = request
        // Skip a job that has ended since its page was read, unless the filter selects its new state.
        let isSelected = filter.states.isEmpty || filter.states.contains(job.state)
        if job.state != state, job.state.hasEnded, !isSelected { return Data() }
        let line = ExportLine(job, headers: headers, clock: queue.traits.clock)
        if let data = body.data { return line.encoded(body: data) }
        let (opening, closing) = line.frame
        openBody = OpenBody(chunks: body.makeAsyncIterator(), closing: closing)
        return opening
    }

    private func nextChunk(of body: OpenBody) async throws -> Data {
        var body = body
        guard let chunk = try await body.chunks.next() else {
            openBody = nil
            return body.leftOver.base64EncodedData() + body.closing
        }
        let bytes = body.leftOver + chunk
        body.leftOver = Data(bytes.suffix(bytes.count % 3))
        openBody = body
        return bytes.dropLast(bytes.count % 3).base64EncodedData()
    }

    /// Nil for a job that has been removed meanwhile, or whose request is lost.
    private func request(of listed: QueuedJob) async throws -> LoadedRequest? {
        do {
            guard !listed.isDamaged else { throw RecordError.damaged }
            // A delivered parent is not exported, so its values are filled in and the dependency is dropped.
            let message = try await queue.filledRequest(of: listed.id)
            return (message.job, message.headers, message.body)
        } catch let error as InputError {
            // The parent's values cannot be filled in, so export the job as failed, with its placeholders.
            var message = try await queue.message(.request, of: listed.id)
            if !message.job.state.hasEnded {
                message.job.state = .failed
                message.job.reason = .dependency
                message.job.note = error.description
            }
            return (message.job, message.headers, message.body)
        } catch QueueError.gone where listed.state == .delivered || listed.state == .cancelled {
            return (listed, try await queue.headers(.request, of: listed.id) ?? Headers(), .empty)
        } catch QueueError.gone, QueueError.noSuchJob {
            return nil
        } catch RecordError.damaged {
            Log.warning("job \(listed.id) is damaged, and is left out of the export")
            return nil
        }
    }
}

/// Encodes a job as one line of an export. It does no I/O.
struct ExportLine {
    /// The format's version. Every line has it, so that users can pick out lines and join files.
    static let format = 1

    private(set) var fields: [String: JSON]

    init(_ stored: QueuedJob, headers: Headers, clock: QueueClock) {
        let job = stored.asAfterCrash
        fields = [
            "format": JSON(Self.format), "id": .string(job.id.description), "method": .string(job.method.rawValue),
            "url": .string(job.target.description), "headers": .array(headers.map(Self.pair)),
            "state": .string(job.state.rawValue), "attempts": JSON(job.attempts),
            "created_at": .string(RFC3339.format(job.createdAt)),
            "exported_at": .string(RFC3339.format(clock.source.now)),
        ]
        fields["reason"] = job.reason.map { .string($0.rawValue) }
        if job.attemptsBeforeRetry > 0 { fields["forgiven_attempts"] = JSON(job.attemptsBeforeRetry) }
        if let last = job.history.last, let status = last.status {
            fields["last_status"] = JSON(status)
            fields["last_attempt_at"] = .string(RFC3339.format(last.at))
        }
        if job.isSuperseded { fields["superseded"] = .bool(true) }
        fields["batch"] = PriorPacking(of: job)?.json
        fields["note"] = job.note.map(JSON.string)
        for (option, text) in job.remainingOptions(by: clock).settings {
            fields[option.field] = Self.value(of: option, text)
        }
    }

    /// The whole line, for a body that is in memory.
    func encoded(body: Data) -> Data {
        var fields = fields
        if let text = String(validating: body, as: UTF8.self) {
            if !body.isEmpty { fields["body"] = .string(text) }
        } else {
            fields["body_base64"] = .string(body.base64EncodedString())
        }
        return JSON.object(fields).encoded() + "\n".utf8
    }

    /// What goes before and after the base64 of a body that is streamed.
    var frame: (opening: Data, closing: Data) {
        (Data(JSON.object(fields).encoded().dropLast()) + #","body_base64":""#.utf8, Data("\"}\n".utf8))
    }

    private static func pair(_ header: Header) -> JSON {
        let bytes = header.valueBytes
        let text = String(validating: bytes, as: UTF8.self).map(JSON.string)
        return [.string(header.name.rawValue), text ?? ["base64": .string(bytes.base64EncodedString())]]
    }

    private static func value(of option: JobOption, _ text: String) -> JSON {
        let numbers = text.fields(separatedBy: ",").compactMap { Int($0) }.map { JSON($0) }
        return switch option.valueType {
        case .text: .string(text)
        case .flag: .bool(true)
        case .number: numbers.first ?? .null
        case .statuses: .array(numbers)
        }
    }
}

extension QueuedJob {
    /// The job in the state that a crash would leave it in, since the export cannot know how a running attempt ends.
    fileprivate var asAfterCrash: QueuedJob {
        var job = self
        guard visibleState == .running else { return job }
        job.attempts += 1
        if pendingAction == .cancel || pendingAction == .replace {
            job.state = .cancelled
            job.reason = pendingAction == .cancel ? .operator : .replaced
        } else if isSending {
            job.state = .failed
            job.reason = .uncertain
            job.note = "it was being sent when it was exported"
        } else if pendingAction == .hold {
            job.state = .held
        }
        return job
    }

    /// The options, with what is left of the delay and of the time to expiry.
    fileprivate func remainingOptions(by clock: QueueClock) -> JobOptions {
        let now = clock.now
        var options = options
        options.delay = notBefore > now && !state.hasEnded ? notBefore - now : nil
        // A job that has ended keeps its full `expire`, for a later retry.
        if let expiresAt, !state.hasEnded { options.expire = max(expiresAt - now, .milliseconds(1)) }
        if let delay = options.delay, let expire = options.expire, expire.milliseconds <= delay.milliseconds {
            // A Retry-After may end after the job expires. An import refuses such a `delay`, so write it as `at`.
            options.delay = nil
            options.at = max(options.at ?? .distantPast, clock.date(of: notBefore))
        }
        return options
    }
}
