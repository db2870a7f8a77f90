import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueSystem

/// `GET /v1/export`: jobs as JSON Lines, oldest first, read from the store no faster than the caller takes them.
actor Export: BodyStream {
    private typealias Request = (job: QueuedJob, headers: Headers, body: RawBody)
    private typealias Loaded = (listed: QueuedJob, request: Request?)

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
    /// No more than were stored at the start, so that an export ends however fast new jobs come.
    private var allowance: Int
    private var openBody: OpenBody?

    static func respond(to call: Call, from queue: JobQueue) async throws -> RawResponse {
        var filter = try call.filter(besides: ["all"])
        if filter.states.isEmpty, filter.reason == nil, try !call.flag("all") {
            filter.states = [.waiting, .held, .failed]
        }
        return RawResponse(
            status: 200, headers: [.contentType: "application/x-ndjson"],
            body: RawBody(stream: try await Export(queue, filter)))
    }

    /// Reads the first page, so that a bad filter is refused before the reply begins.
    private init(_ queue: JobQueue, _ filter: JobFilter) async throws {
        let jobCounts = try await queue.snapshot().jobCounts
        let first = try await queue.jobs(matching: filter, limit: Self.pageSize)
        self.queue = queue
        self.filter = filter
        page = first.jobs[...]
        cursor = first.next
        allowance = jobCounts.kept.count + jobCounts.done.count
    }

    func read() async throws -> Data? {
        var chunk = Data()
        while chunk.count < Self.chunkSize {
            if let body = openBody {
                chunk += try await continuation(of: body)
            } else if let (listed, request) = loaded.popFirst() {
                if let request { chunk += beginning(of: request, listedAs: listed.state) }
            } else if try await !load() {
                break
            }
        }
        return chunk.isEmpty ? nil : chunk
    }

    /// Reads the next few requests, and returns whether there were any. Small ones are asked for together, since
    /// on a busy store each round trip waits for a sync.
    private func load() async throws -> Bool {
        if page.isEmpty, let after = cursor {
            let next = try await queue.jobs(matching: filter, after: after, limit: Self.pageSize)
            (page, cursor) = (next.jobs[...], next.next)
        }
        let small = page.prefix(Self.readAhead).prefix { $0.body.spooledName == nil && $0.options.after == nil }
        let jobs = page.prefix(min(max(1, small.count), allowance))
        (page, allowance) = (page.dropFirst(jobs.count), allowance - jobs.count)
        loaded = try await withThrowingTaskGroup(of: Loaded.self) { group in
            for job in jobs { group.addTask { (job, try await self.request(of: job)) } }
            var found: [Loaded] = []
            for try await item in group { found.append(item) }
            return found.sorted { $0.listed.id.sequence < $1.listed.id.sequence }[...]
        }
        return !loaded.isEmpty
    }

    private func beginning(of request: Request, listedAs state: JobState) -> Data {
        let (job, headers, body) = request
        // It may have been delivered since its page was read.
        guard
            job.state == state || !job.state.hasEnded || filter.states.isEmpty
                || filter.states.contains(job.state)
        else { return Data() }
        let line = ExportLine(job, headers: headers, clock: queue.traits.clock)
        if let data = body.data { return line.encoded(body: data) }
        let (opening, closing) = line.frame
        openBody = OpenBody(chunks: body.makeAsyncIterator(), closing: closing)
        return opening
    }

    private func continuation(of body: OpenBody) async throws -> Data {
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
    private func request(of listed: QueuedJob) async throws -> Request? {
        do {
            guard !listed.isDamaged else { throw RecordError.damaged }
            var message = try await queue.message(.request, of: listed.id, filling: true)
            // A delivered parent stays behind, so its values travel in its place.
            if !message.job.waits.contains(.parent) { message.job.options.after = nil }
            return (message.job, message.headers, message.body)
        } catch let error as InputError {
            var message = try await queue.message(.request, of: listed.id)
            if !message.job.state.hasEnded {
                (message.job.state, message.job.reason, message.job.note) = (.failed, .dependency, error.description)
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
