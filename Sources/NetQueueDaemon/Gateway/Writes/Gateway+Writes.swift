import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

extension Gateway {
    /// The body of a 202.
    private struct Receipt: Encodable {
        let queued = true
        let job: String
    }

    /// Sends a write if the server can be reached and nothing is ahead of it, and otherwise queues it.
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
        if plan == .sendOnly { return try await pass(outgoing, for: request) }

        var mayHaveBeenSeen = false
        if plan == .sendOrQueue, try await !queue.holdsBack(options) {
            outgoing.body = try await RewindableUpload.wrap(outgoing.body, in: scratchFolder)
            do {
                return try await pass(outgoing, for: request, canBeQueued: true)
            } catch var error as RequestError {
                let fate = UnansweredWrite(after: error, method: request.method, options: asked, settings: settings)
                guard case .queue(let isSeen) = fate else {
                    error.message += error.mayHaveBeenSent ? "; the server may have acted, so it was not queued" : ""
                    throw error
                }
                mayHaveBeenSeen = isSeen
            }
        }
        return try await enqueue(outgoing, options: options, mayHaveBeenSeen: mayHaveBeenSeen, for: request)
    }

    private func enqueue(_ write: RawRequest, options: JobOptions, mayHaveBeenSeen: Bool, for request: ServerRequest)
        async throws -> RawResponse
    {
        var (write, options) = (write, options)
        write.headers[.idempotencyKey] = nil
        write.headers.removeAsyncPreference()
        if case .named(let identity) = try await callers.standing(of: request.headers) {
            // The job is sent with the name's secrets of that day, and holds none of today's.
            write.headers.removeAll { callers.isSecret($0.name) }
            options.credential = identity.name
        }
        let id = try await queue.submit(write, for: request, options: options, mayHaveBeenSeen: mayHaveBeenSeen)
        var headers: Headers = [.contentType: "application/json", .cacheControl: "no-store"]
        headers[.netqueueJob] = id.description
        headers[.location] = "\(OwnJobs.path)/\(id)"
        if request.headers.prefersAsync { headers["Preference-Applied"] = "respond-async" }
        return RawResponse(
            status: 202, headers: headers, body: RawBody(try WireCoding.encode(Receipt(job: id.description))))
    }
}
