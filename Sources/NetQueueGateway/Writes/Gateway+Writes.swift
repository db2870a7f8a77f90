import FoundationEssentials
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

extension Gateway {
    /// The body of a 202.
    private struct Receipt: Encodable {
        let queued = true
        let job: String
    }

    /// Sends a write, queues it, or both, as its ``WritePlan`` says.
    func write(_ request: ServerRequest) async throws -> RawResponse {
        var headers = request.headers
        headers[.netqueueIdentity] = nil
        let asked = try JobOptions(takingFrom: &headers)
        let plan = try WritePlan(
            path: request.target.withoutQuery, headers: headers, options: asked, settings: settings)
        var options = asked
        options.key = asked.key ?? Entropy.bytes(16).hex
        options.lane = asked.lane ?? upstream.name
        try options.validate()

        var outgoing = outgoing(request, as: try await callers.standingEvenIfUnsaved(of: request.headers))
        outgoing.headers[.idempotencyKey] = options.key
        outgoing.transfer.usesFreshConnection = options.atMostOnce
        var mayHaveBeenSeen = false
        switch plan {
        case .sendOnly:
            return try await send(outgoing, options: options, for: request, canBeQueued: false)
        case .queueAndWait(let limit):
            let job = try await job(for: outgoing, options: options, from: request)
            let (id, answer) = try await queue.jobs.answer(to: job, within: limit) { !request.hasCallerLeft }
            guard var answer else { return try queuedReply(for: id, to: request) }
            answer.headers.removeHopByHop()
            return rewritten(answer, from: answer.redirectedTo ?? outgoing.url, for: request)
        case .sendOrQueue:
            if try await mustWait(options) { break }
            outgoing.body = try await RewindableUpload.wrap(outgoing.body, in: scratchFolder)
            outgoing.checkForPortals(
                queue.jobs.portals, at: upstream, policy: upstream.delivery.retry.applying(options))
            do {
                return try await send(outgoing, options: options, for: request, canBeQueued: true)
            } catch var error as RequestError {
                let fate = UnansweredWrite(after: error, method: request.method, options: asked, settings: settings)
                guard case .queue(let isSeen) = fate else {
                    error.message += error.mayHaveBeenSent ? "; the server may have acted, so it was not queued" : ""
                    throw error
                }
                mayHaveBeenSeen = isSeen
            }
        case .queue:
            break
        }
        // A caller that got no answer will send again, under a key that could not be recognised. So nothing is queued
        // for one that has left, unless `queue_after` promises to keep every write.
        let keepsEveryWrite = settings.queueAfter != nil
        let job = try await job(for: outgoing, options: options, from: request)
        let id = try await queue.submit(job, mayHaveBeenSeen: mayHaveBeenSeen) {
            keepsEveryWrite || !request.hasCallerLeft
        }
        return try queuedReply(for: id, to: request)
    }

    private func mustWait(_ options: JobOptions) async throws -> Bool {
        if await silence.isSilent() { return true }
        return try await queue.holdsBack(options)
    }

    private func send(_ write: RawRequest, options: JobOptions, for request: ServerRequest, canBeQueued: Bool)
        async throws -> RawResponse
    {
        let response = try await pass(write, for: request, canBeQueued: canBeQueued)
        if response.rule?.means == .pause { await queue.pause(group: options.group) }
        return response
    }

    private func job(for write: RawRequest, options: JobOptions, from request: ServerRequest) async throws -> NewJob {
        var write = write
        var options = options
        write.headers[.idempotencyKey] = nil
        write.headers.removeAsyncPreference()
        if case .named(let identity) = try await callers.standing(of: request.headers) {
            // The job is sent with the name's secrets of that day, and holds none of today's.
            write.headers.removeAll { callers.isSecret($0.name) }
            options.credential = identity.name
        }
        return try await queue.newJob(write, target: request.target, options: options)
    }

    private func queuedReply(for id: JobID, to request: ServerRequest) throws -> RawResponse {
        var headers: Headers = [.contentType: "application/json", .cacheControl: "no-store"]
        headers[.netqueueJob] = id.description
        headers[.location] = "\(OwnJobs.path)/\(id)"
        if request.headers.prefersAsync { headers["Preference-Applied"] = "respond-async" }
        return RawResponse(
            status: 202, headers: headers, body: RawBody(try WireCoding.encode(Receipt(job: id.description))))
    }
}
