import NetQueueWire

typealias QueueAction = DaemonClient.Action

/// Where a ``RequestQueue`` keeps its jobs: in this process, or with the daemon.
protocol QueueBackend: Sendable {
    func register(_ client: Client) async throws
    /// `settings` are the client's, with the request's on top.
    func submit(_ job: Submission, settings: Settings, client: Client) async throws -> JobID
    func job(_ id: JobID) async throws -> JobStatus
    func waitForEnd(of id: JobID) async throws -> JobStatus
    func response(of id: JobID) async throws -> (response: RawResponse, isTruncated: Bool)?
    /// The jobs that are this app's and match, oldest first.
    func jobs(_ filter: JobFilter, limit: Int) async throws -> [JobStatus]
    func perform(_ action: QueueAction, on id: JobID) async throws
    func flush() async throws
    func resume(_ origin: Origin) async throws
    /// Whether all of this app's unfinished jobs wait for something outside, which was tried since the last flush.
    func isStalled() async throws -> Bool
    func close() async throws
}

/// Runs a queue's operation, and turns its errors into the one that an app can catch.
func queueing<Value>(_ operation: () async throws -> Value) async throws -> Value {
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
