import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

extension Gateway {
    /// How long the caller of a resumable upload waits for the server's answer. Most clients give up after 30 s or more.
    private static let uploadWait = Duration.seconds(20)

    /// Sends a write, queues it, or both, as its ``WritePlan`` says.
    func write(_ incoming: ServerRequest) async throws -> RawResponse {
        var headers = incoming.headers
        headers[.netqueueIdentity] = nil
        let requested = try JobOptions(takingFrom: &headers)
        let route = settings.route(for: incoming.path)
        var plan = try WritePlan(path: incoming.path, headers: headers, options: requested, route, settings)
        let isFromAWSClient = replacesAWSSignature(of: incoming)
        if isFromAWSClient, incoming.isStepOfMultipartUpload { plan = .sendOnly }
        var options = requested
        options.key = requested.key ?? SecureRandom.bytes(16).hex
        try options.validate()
        let caller = try await callers.resolveEvenIfUnsaved(incoming.headers)
        if options.lane == nil, route.takesLane {
            options.lane = try await queue.lane(among: callers.lanes(of: caller))
        }

        // Only the gateway says what a write means to a collection, and whose it is.
        options.record = nil
        let edit = try await CollectionWrite(incoming, by: caller, on: self)
        let request = edit?.request ?? incoming
        func makeJob(for outgoing: RawRequest) async throws -> NewJob {
            let owner = try await callers.stored(caller, request.headers)
            var job = try await self.job(for: outgoing, options: options, from: request, by: owner)
            // The login may have joined its name while the write was being tried.
            if owner.identity != caller.identity, requested.lane == nil, route.takesLane {
                job.options.lane = try await queue.lane(among: callers.lanes(of: owner))
            }
            try await edit?.complete(&job, of: owner, hasOwnKey: requested.key != nil)
            return job
        }
        func reply(queuedAs id: JobID) async throws -> RawResponse {
            if let redirect = redirect(afterQueuing: id, request, reply: route.queued) { return redirect }
            return try await edit?.reply(asJob: id) ?? queuedResponse(for: id, to: request)
        }

        var outgoing = try upstreamRequest(for: request, from: caller)
        if isFromAWSClient { try await prepareForSigning(&outgoing) }
        outgoing.headers[.idempotencyKey] = options.key
        outgoing.transfer.usesFreshConnection = options.atMostOnce
        if options.metered == .always { outgoing.transfer.linkUse = .always }
        if request.method.isSafe { outgoing.markAsWrite() }
        if case .sendOrQueue = plan, try await isUpload(&outgoing, options: options) {
            plan = try await queue.isBlocked(options) ? .queue : .queueAndWait(Self.uploadWait)
        }
        var failure: RequestError?
        switch plan {
        case .sendOnly:
            guard edit?.mustWait != true else {
                throw HTTPProblem(
                    status: 409, detail: "this path is never queued, and the write needs one that still is")
            }
            let response = try await send(outgoing, options: options, for: request, canBeQueued: false)
            return await edit?.recording(response) ?? response
        case .queueAndWait(let limit):
            let job = try await makeJob(for: outgoing)
            let callerHeaders = [.authorization, .cookie] + settings.identityHeaders
            let (id, answer) = try await queue.jobs.answer(to: job, within: limit, callerHeaders: callerHeaders) {
                !request.hasCallerLeft
            }
            guard var answer else { return try await reply(queuedAs: id) }
            await edit?.callerDidGet(answer)
            answer.headers.removeHopByHop()
            return rewritten(answer, from: answer.redirectedTo ?? outgoing.url, for: request)
        case .sendOrQueue:
            if edit?.mustWait == true { break }
            let metering = options.metered ?? upstream.routes.longestMatch(for: request.path)?.metered
            outgoing.transfer.linkUse = (metering ?? upstream.delivery.metered).linkUse
            if !queue.jobs.link.condition.permits(outgoing.transfer.linkUse) { break }
            if await silence.isSilent() { break }
            if try await queue.isBlocked(options) { break }
            outgoing.body = try await RewindableUpload.wrap(outgoing.body, in: dependencies.scratchFolder)
            outgoing.checkForPortals(
                queue.jobs.portals, at: upstream, policy: upstream.delivery.retry.applying(options))
            do {
                let response = try await send(outgoing, options: options, for: request, canBeQueued: true)
                return await edit?.recording(response) ?? response
            } catch var error as RequestError {
                guard mayQueue(after: error, method: request.method, options: requested) else {
                    error.message += error.mayHaveBeenSent ? "; the server may have acted, so it was not queued" : ""
                    throw error
                }
                failure = error
            }
        case .queue:
            break
        }
        // A caller that disconnected will send the write again, and it would get a new key and be delivered twice. So
        // it is not queued, unless `queue_after` promises to keep every write.
        let keepsEveryWrite = route.queueAfter != nil
        let job = try await makeJob(for: outgoing)
        let id = try await queue.submit(job, after: failure) { keepsEveryWrite || !request.hasCallerLeft }
        return try await reply(queuedAs: id)
    }

    /// Whether a write is a resumable upload, which only the queue can send. On a route with `upload`, a body of unknown
    /// length is received first, to learn whether it is large.
    private func isUpload(_ write: inout RawRequest, options: JobOptions) async throws -> Bool {
        if options.upload != nil { return true }
        guard let route = upstream.route(for: write.url), route.upload != nil else { return false }
        if write.body.length == nil {
            write.body = try await RewindableUpload.wrap(write.body, in: dependencies.scratchFolder)
        }
        let size = write.body.length ?? 0
        return route.upload(for: write.method, to: write.url, headers: write.headers, options: options, size: size)
            != nil
    }

    /// Whether a write that got no response may be queued. If the server may have acted, repeating it must be safe.
    /// `options` are the caller's own, without the generated key.
    private func mayQueue(after error: RequestError, method: HTTPMethod, options: JobOptions) -> Bool {
        // A GET comes here only from a route on which it writes, so its method promises nothing.
        let isIdempotent = method.isIdempotent && !method.isSafe
        let mayRepeat =
            !options.atMostOnce
            && (isIdempotent || options.key != nil || settings.resendUnanswered || error.kind == .portal
                || error.cause == .link)
        return (error.isOutOfReach || error.kind == .loginNeeded) && (mayRepeat || !error.mayHaveBeenSent)
    }

    private func send(_ write: RawRequest, options: JobOptions, for request: ServerRequest, canBeQueued: Bool)
        async throws -> RawResponse
    {
        let response = try await forward(write, for: request, canBeQueued: canBeQueued)
        if response.rule?.means == .pause { await queue.pause(group: options.group) }
        // The key that has expired is the gateway's, so the caller could do nothing about the refusal.
        if canBeQueued, response.needsLogin, replacesAWSSignature(of: request) {
            throw RequestError(.loginNeeded, response.summary)
        }
        return response
    }

    private func job(
        for write: RawRequest, options: JobOptions, from request: ServerRequest, by caller: CallerResolver.Caller
    ) async throws -> NewJob {
        let target = JobTarget(base: .upstream(upstream.name), path: request.target)
        var job = NewJob(write.method, target, headers: write.headers, body: write.body, options: options)
        job.options.label = queue.labelPrefix + request.path
        job.headers[.idempotencyKey] = nil
        job.headers.removeAsyncPreference()
        if caller.isNamed {
            // The job stores no secrets. It is sent with those that the credential holds at the time of delivery.
            job.headers.removeAll { callers.isSecret($0.name) }
            job.options.credential = caller.identity?.name
        }
        // The parent must be this gateway's, or a caller could read any job's response through placeholders.
        for parent in options.parents where try await queue.job(parent, for: caller) == nil {
            throw InputError("Netqueue-After: this gateway has no job \(parent)")
        }
        return job
    }

    private func queuedResponse(for id: JobID, to request: ServerRequest) throws -> RawResponse {
        var reply = settings.route(for: request.path).queued
        // An AWS SDK parses any body as its service's XML or JSON, and takes an empty one for a plain success.
        if reply.body == nil, replacesAWSSignature(of: request) { reply.body = "" }
        var response = try reply.response(for: id)
        if request.headers.prefersAsync { response.headers["Preference-Applied"] = "respond-async" }
        return response
    }
}

/// Whether a write is sent, queued or both. It is decided from the request and the settings, before any I/O.
private enum WritePlan {
    /// Send it at once, ahead of any backlog, and never queue it.
    case sendOnly
    /// Send it unless its lane has a backlog, and queue it if the server is unreachable.
    case sendOrQueue
    /// Queue it, and have the caller wait this long for the response to its delivery.
    case queueAndWait(Duration)
    case queue

    init(path: String, headers: Headers, options: JobOptions, _ route: GatewayRoute, _ settings: GatewaySettings)
        throws(HTTPProblem)
    {
        let needsQueue =
            options.delay != nil || options.at != nil || options.hasParents || options.publicOnly || options.isDownload
        guard settings.queue.cover(path), !settings.neverQueue.cover(path) else {
            if needsQueue || options.metered?.linkUse == .unmeteredOnly {
                throw HTTPProblem(
                    status: 400, detail: "this path is never queued, so its writes cannot be made to wait")
            }
            if options.upload != nil {
                throw HTTPProblem(status: 400, detail: "this path is never queued, so it has no resumable uploads")
            }
            self = .sendOnly
            return
        }
        if needsQueue || headers.prefersAsync || route.queueAfter == .zero {
            self = .queue
        } else {
            self = route.queueAfter.map(WritePlan.queueAndWait) ?? .sendOrQueue
        }
    }
}

extension Headers {
    /// Whether `Prefer` holds `respond-async` (RFC 7240, section 4.1).
    fileprivate var prefersAsync: Bool { preferences.contains(where: Self.isAsync) }

    /// Removes `respond-async`, which the gateway has honoured, so that the server gives the job a final response.
    fileprivate mutating func removeAsyncPreference() {
        guard prefersAsync else { return }
        let others = preferences.filter { !Self.isAsync($0) }
        self["Prefer"] = others.isEmpty ? nil : others.joined(separator: ",").trimmed
    }

    private var preferences: [String] { self["Prefer"]?.fields(separatedBy: ",") ?? [] }

    private static func isAsync(_ preference: String) -> Bool {
        (preference.cut(at: ";")?.before ?? preference).trimmed.equalsIgnoringCase("respond-async")
    }
}
