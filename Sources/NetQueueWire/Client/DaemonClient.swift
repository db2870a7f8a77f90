import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// A typed client for the daemon's socket API, used by the `netqueue` command and by the library's `RequestQueue`.
///
/// Its calls throw ``DaemonRefusal`` or ``DaemonUnreachable``.
///
///     let daemon = DaemonClient()
///     let receipt = try await daemon.submit(NewJob(.post, target)).value
///     let job = try await daemon.waitForEnd(of: receipt.id).value
package struct DaemonClient: Sendable {
    fileprivate typealias QueryItems = [(name: String, text: String?)]
    package typealias ProgressHandler = @Sendable (TransferProgress) -> Void

    /// A decoded reply, with the JSON that it came as.
    package struct Reply<Value: Sendable>: Sendable {
        package let value: Value
        package let json: Data
    }

    package let socket: String
    private let transport: any Transport
    private let time: any TimeSource

    package init(
        socket: String = DaemonSocket.find(), transport: (any Transport)? = nil, time: any TimeSource = SystemTime()
    ) {
        self.socket = socket
        self.transport = transport ?? SocketTransport(path: socket)
        self.time = time
    }

    // MARK: Submitting and waiting

    /// How long `submit` keeps retrying after it loses the daemon. `waitForEnd` waits six times as long.
    private static let restartTimeout = Duration.seconds(10)

    /// Queues a request. If the reply is lost it submits again with the same key, which cannot make a second job.
    package func submit(_ job: NewJob, onProgress: ProgressHandler? = nil) async throws -> Reply<Receipt> {
        var options = job.options
        let key = options.key ?? NewJob.makeKey(at: time.now)
        options.key = key
        try options.validate()
        var request = request(job.method, "/v1/send/\(job.target)")
        request.headers = Headers(job.headers + options.headers)
        request.body = job.body
        request.transfer.onProgress = onProgress
        // The reply waits for the body to be synced, which on a memory card can take a second for each MiB.
        request.transfer.timeout += .seconds((job.body.length ?? 0) >> 20)
        guard job.body.length ?? 0 <= Limits.requestBody else {
            throw InputError("the body is over the limit of \(Limits.requestBody.asByteSize)")
        }

        var deadline: Duration?
        while true {
            do {
                return try await receipt(for: request)
            } catch {
                let isInDoubt = deadline != nil || (error as? DaemonUnreachable)?.mayHaveBeenSent == true
                guard isInDoubt, Self.looksLikeRestart(error) else { throw error }
                let end = deadline ?? time.uptime + Self.restartTimeout
                guard time.uptime < end, job.body.isReplayable else {
                    throw SubmissionUnconfirmed(key: key, socket: socket)
                }
                if deadline != nil { try await time.sleep(for: .milliseconds(100)) }
                deadline = end
            }
        }
    }

    /// Long-polls until the job has ended, or returns it as it is when `timeout` is over. It survives a daemon restart.
    ///
    /// If the first request finds no daemon, this throws at once, unless `justSubmitted` is set.
    package func waitForEnd(
        of id: JobID, timeout: Duration? = nil, justSubmitted: Bool = false, reveal: Bool = false,
        interval: Duration = .seconds(30), onUpdate: (@Sendable (JobView) -> Void)? = nil
    ) async throws -> Reply<JobView> {
        let deadline = time.uptime + (timeout ?? .longest)
        var latest: Reply<JobView>?
        var missingSince: Duration?
        while true {
            do {
                let wait = latest == nil ? nil : min(interval, deadline - time.uptime)
                let reply = try await job(id, wait: wait, reveal: reveal)
                if reply.value.state.hasEnded || time.uptime >= deadline { return reply }
                latest = reply
                missingSince = nil
                onUpdate?(reply.value)
            } catch {
                guard Self.looksLikeRestart(error), justSubmitted || latest != nil else { throw error }
                if let latest, time.uptime >= deadline { return latest }
                let since = missingSince ?? time.uptime
                guard time.uptime < min(deadline, since + Self.restartTimeout * 6) else { throw error }
                missingSince = since
                try await time.sleep(for: .milliseconds(200))
            }
        }
    }

    /// Whether the error could come from a daemon that is restarting: no connection, or a 503.
    package static func looksLikeRestart(_ error: any Error) -> Bool {
        if let error = error as? DaemonUnreachable { return error.cause != .notUnderstood }
        return (error as? DaemonRefusal)?.status == 503
    }

    private func receipt(for request: RawRequest) async throws -> Reply<Receipt> {
        guard request.method == .head else { return try await call(request) }
        // The reply to a HEAD has no body, so only its Location names the job.
        let response = try await send(request)
        guard let id = response.headers[.location]?.fields(separatedBy: "/").last.flatMap(JobID.init) else {
            throw DaemonUnreachable(socket: socket, cause: .notUnderstood)
        }
        let state = response.status == 202 ? .waiting : try await job(id).value.state
        return try decode(WireCoding.encode(Receipt(id: id, state: state)))
    }

    // MARK: Jobs

    /// An operator's change to a job. The raw value is the name of both the command and the route.
    package enum Action: String, Sendable {
        case retry, cancel, hold, release, remove
    }

    /// With `wait`, returns as soon as the job has ended or that time is up.
    package func job(_ id: JobID, wait: Duration? = nil, reveal: Bool = false) async throws -> Reply<JobView> {
        var request = request(.get, "/v1/jobs/\(id)", [("wait", wait?.exactText), ("reveal", reveal ? "true" : nil)])
        request.transfer.timeout += wait ?? .zero
        return try await call(request)
    }

    package func jobs(
        _ filter: JobFilter, limit: Int = 100, cursor: String? = nil, reveal: Bool = false
    ) async throws -> Reply<JobPage> {
        let paging: QueryItems = [("limit", String(limit)), ("cursor", cursor), ("reveal", reveal ? "true" : nil)]
        return try await call(request(.get, "/v1/jobs", filter.query + paging))
    }

    package func requestBody(of id: JobID) async throws -> RawBody {
        try await send(request(.get, "/v1/jobs/\(id)/request")).body
    }

    /// The job's last response: its body and `Content-Type`, with its status in `Netqueue-Status`.
    package func response(of id: JobID) async throws -> RawResponse {
        try await send(request(.get, "/v1/jobs/\(id)/response"))
    }

    /// Returns the job as it now is, or nil if it was removed.
    @discardableResult
    package func perform(_ action: Action, on id: JobID, with edit: RetryBody? = nil) async throws -> Reply<JobView>? {
        let request = try request(for: action, under: "/v1/jobs/\(id)", query: [], edit: edit)
        guard action == .remove else { return try await call(request) }
        _ = try await send(request)
        return nil
    }

    /// An empty filter means every job.
    package func perform(
        _ action: Action, onAll filter: JobFilter, with edit: RetryBody? = nil
    ) async throws -> Reply<ChangeCount> {
        let query = filter.isEmpty ? [("all", "true")] : filter.query
        return try await call(request(for: action, under: "/v1/jobs", query: query, edit: edit).withoutTimeout)
    }

    /// Sends delivered jobs again: those with these ids, or if there are none, those that match.
    package func replay(_ ids: [JobID], or filter: JobFilter, _ options: ReplayOptions) async throws -> Reply<
        ReplayReport
    > {
        var query: QueryItems = ids.map { ("id", $0.description) } + filter.query
        if query.isEmpty { query = [("all", "true")] }
        query += [("new_key", String(options.renewsKeys)), ("dry_run", String(options.isDryRun))]
        return try await call(request(.post, "/v1/replay", query).withoutTimeout)
    }

    /// Jobs as JSON Lines. An empty filter means the unfinished and the failed.
    package func export(_ filter: JobFilter) async throws -> RawBody {
        try await send(request(.get, "/v1/export", filter.query)).body
    }

    package func importJobs(_ file: RawBody, onProgress: ProgressHandler? = nil) async throws -> Reply<ImportCount> {
        var request = request(.post, "/v1/import").withoutTimeout
        request.headers[.contentType] = "application/x-ndjson"
        request.body = file
        request.transfer.onProgress = onProgress
        return try await call(request)
    }

    private func request(for action: Action, under path: String, query: QueryItems, edit: RetryBody?) throws
        -> RawRequest
    {
        let plain = action == .remove ? request(.delete, path, query) : request(.post, "\(path)/\(action)", query)
        return try edit.map { try plain.withJSONBody($0) } ?? plain
    }

    // MARK: Status and control

    package func status() async throws -> Reply<StatusView> { try await call(request(.get, "/v1/status")) }
    package func doctor() async throws -> Reply<DoctorReport> {
        try await call(request(.get, "/v1/doctor").withoutTimeout)
    }

    @discardableResult
    package func flush(_ filter: JobFilter = JobFilter()) async throws -> Reply<ChangeCount> {
        try await call(request(.post, "/v1/flush", filter.query).withoutTimeout)
    }

    /// Flushes, and waits for the jobs that match.
    package func drain(_ filter: JobFilter, timeout: Duration) async throws -> Reply<DrainResult> {
        try await call(request(.post, "/v1/flush", filter.query + [("wait", timeout.exactText)]).withoutTimeout)
    }

    /// Pauses or resumes one destination, or all if `destination` is nil.
    @discardableResult
    package func setPaused(_ isPaused: Bool, destination: String?, group: String?) async throws -> Reply<ChangeCount> {
        let query: QueryItems = [("destination", destination), ("group", group)]
        return try await call(request(.post, isPaused ? "/v1/pause" : "/v1/resume", query))
    }

    /// The link's state, after setting its mode if one is given.
    package func link(settingTo mode: NetworkLink.Mode? = nil) async throws -> Reply<LinkView> {
        guard let mode else { return try await call(request(.get, "/v1/link")) }
        return try await call(request(.put, "/v1/link").withJSONBody(LinkChange(mode: mode)))
    }

    /// Subscribes to events. It returns once the daemon has subscribed, so no later event is missed.
    package func events() async throws -> EventStream {
        let response = try await send(request(.get, "/v1/events").withoutTimeout)
        return EventStream(client: self, chunks: response.body.makeAsyncIterator())
    }

    /// Reads server-sent events. The daemon writes each event's data on a single line, so no other field is parsed.
    package struct EventStream: Sendable {
        fileprivate let client: DaemonClient
        fileprivate var chunks: RawBody.AsyncIterator
        fileprivate var buffer = Data()

        /// The next event, or nil when the daemon ends the stream.
        package mutating func next() async throws -> Reply<EventView>? {
            while true {
                if let end = buffer.firstIndex(of: UInt8(ascii: "\n")) {
                    let line = buffer[..<end]
                    buffer = buffer[end...].dropFirst()
                    if line.starts(with: "data:".utf8) { return try client.decode(Data(line.dropFirst(5).trimmed)) }
                } else if let chunk = try await chunks.next() {
                    buffer = Data(buffer) + chunk
                } else {
                    return nil
                }
            }
        }
    }

    // MARK: Cache

    /// The server's response, whatever its status. Only the daemon's own errors are thrown.
    ///
    /// Its body throws ``ResponseInterrupted`` if the server stops sending, and ``DaemonUnreachable`` if the daemon does.
    package func fetch(
        _ target: JobTarget, method: HTTPMethod = .get, headers: Headers, credential: String?, offline: Bool
    ) async throws -> RawResponse {
        // No timeout here: the daemon's own timeouts bound the wait for the server, and may be set higher than ours.
        var request = request(method, "/v1/fetch/\(target)").withoutTimeout
        request.headers = headers
        request.headers.append(FetchFraming.requestHeader)
        if let credential { request.headers[JobOption.credential.header] = credential }
        if offline { request.headers["Netqueue-Offline"] = "true" }
        let response = try await transport.send(request)
        guard !response.headers.contains("Netqueue-Error") else { throw try await DaemonRefusal(response) }
        return FetchFraming.decode(response, malformed: DaemonUnreachable(socket: socket, cause: .notUnderstood))
    }

    package func cacheEntries(cursor: String?) async throws -> Reply<CachePage> {
        try await call(request(.get, "/v1/cache", [("limit", "1000"), ("cursor", cursor)]))
    }

    /// Drops one target from the cache, or everything if `target` is nil.
    package func clearCache(_ target: JobTarget?) async throws -> Reply<ChangeCount> {
        try await call(request(.delete, target.map { "/v1/cache/\($0)" } ?? "/v1/cache").withoutTimeout)
    }

    // MARK: Credentials

    package func credentials() async throws -> Reply<CredentialList> {
        try await call(request(.get, "/v1/credentials"))
    }

    package func setCredential(_ name: String, to body: CredentialBody) async throws -> Reply<CredentialView> {
        try await call(request(.put, path(ofCredential: name)).withJSONBody(body))
    }

    package func rotateKey(to body: KeyBody) async throws -> Reply<KeyRotationView> {
        try await call(request(.put, "/v1/key").withJSONBody(body))
    }

    package func removeCredential(_ name: String) async throws {
        _ = try await send(request(.delete, path(ofCredential: name)))
    }

    package func cookies(ofCredential name: String) async throws -> Reply<CookieList> {
        try await call(request(.get, path(ofCredential: name) + "/cookies"))
    }

    private func path(ofCredential name: String) -> String { "/v1/credentials/" + name.utf8.percentEncoded() }

    // MARK: Requests and replies

    private func request(_ method: HTTPMethod, _ path: String, _ query: QueryItems = []) -> RawRequest {
        let pairs = query.compactMap { name, text in text.map { "\(name)=\($0.utf8.percentEncoded())" } }
        let target = pairs.isEmpty ? path : path + "?" + pairs.joined(separator: "&")
        return RawRequest(method, RawURL(origin: Origin(isSecure: false, host: "netqueue"), target: target))
    }

    /// Sends a request, and throws ``DaemonRefusal`` unless the status is 2xx.
    private func send(_ request: RawRequest) async throws -> RawResponse {
        let response = try await transport.send(request)
        guard response.isSuccess else { throw try await DaemonRefusal(response) }
        return response
    }

    private func call<Value: Decodable>(_ request: RawRequest) async throws -> Reply<Value> {
        try decode(await send(request).body.collect(upTo: Limits.responseInMemory))
    }

    private func decode<Value: Decodable>(_ json: Data) throws -> Reply<Value> {
        guard let value = try? WireCoding.decode(Value.self, from: json) else {
            throw DaemonUnreachable(socket: socket, cause: .notUnderstood)
        }
        return Reply(value: value, json: json)
    }
}

extension RawRequest {
    fileprivate func withJSONBody(_ value: some Encodable) throws -> RawRequest {
        var request = self
        request.headers[.contentType] = "application/json"
        request.body = RawBody(try WireCoding.encode(value))
        return request
    }

    /// For a call whose duration grows with the backlog, or that waits for something to happen.
    fileprivate var withoutTimeout: RawRequest {
        var request = self
        request.transfer.timeout = .longest
        return request
    }
}

extension JobFilter {
    fileprivate var query: DaemonClient.QueryItems { settings.map { ($0.name, $0.text) } }
}
