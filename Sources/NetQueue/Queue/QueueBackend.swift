import NetQueueWire

/// Where a ``RequestQueue`` keeps its jobs: in this process, or with the daemon.
protocol QueueBackend: Sendable {
    func register(_ client: Client) async throws
    /// `settings` are the client's, with the request's on top.
    func submit(_ job: NewJob, settings: RequestSettings, client: Client) async throws -> JobID
    func job(_ id: JobID) async throws -> JobStatus
    func waitForEnd(of id: JobID) async throws -> JobStatus
    func response(of id: JobID) async throws -> (response: RawResponse, isTruncated: Bool)?
    /// The jobs that are this app's and match, oldest first.
    func jobs(_ filter: JobFilter, limit: Int) async throws -> [JobStatus]
    func perform(_ action: DaemonClient.Action, on id: JobID) async throws
    func flush() async throws
    func resume(_ origin: Origin) async throws
    /// Whether each of this app's unfinished jobs waits for a login, a paused destination, or a server that was found
    /// unreachable after the last flush.
    func isStalled() async throws -> Bool
    func close() async throws
}

/// Runs a backend's operation and converts its errors, which are not public types, to `RequestError`.
func withQueueErrors<Value>(_ operation: () async throws -> Value) async throws -> Value {
    do {
        return try await operation()
    } catch let error where error is RequestError || error is CancellationError {
        throw error
    } catch let error as SubmissionUnconfirmed {
        throw RequestError(.queue, "\(error); its key is \(error.key)", mayHaveBeenSent: true)
    } catch let error where error is InputError || (error as? DaemonRefusal)?.status == 400 {
        throw RequestError(.invalidRequest, "\(error)")
    } catch {
        throw RequestError(.queue, "\(error)")
    }
}

extension NewJob {
    init(_ request: RawRequest, settings: RequestSettings, client: Client) throws {
        var headers = request.headers
        if let header = headers.first(where: { $0.name.hasPrefix(JobOption.headerPrefix) }) {
            throw InputError("the header \(header.name) is reserved; use QueueOptions")
        }
        var options = settings.job
        options.key = options.key ?? headers[.idempotencyKey]
        headers[.idempotencyKey] = nil
        if options.lane == nil, settings.usesClientLane { options.lane = client.jobName }
        options.label = JobMetadata.label(client: client.jobName)
        // A status that `Expect` accepts must count as delivered too.
        options.successOn += (300..<600).filter(settings.checks.expects)
        try options.validate()
        self.init(request.method, JobTarget(request.url), headers: headers, body: request.body, options: options)
    }
}
