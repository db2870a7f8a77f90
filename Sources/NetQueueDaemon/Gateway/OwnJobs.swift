import NetQueueCore
import NetQueueJobs

/// The routes under `/.netqueue/jobs`: those of the socket API, narrowed to what a gateway's callers may do.
struct OwnJobs {
    private static let root = "/.netqueue"
    static let path = root + "/jobs"

    let queue: GatewayQueue

    /// Whether a target is the gateway's own, and so never goes to the server.
    static func claims(_ target: String) -> Bool {
        target.utf8.starts(with: root.utf8) && [root].cover(target.withoutQuery)
    }

    func reply(to request: ServerRequest) async throws -> RawResponse {
        let path = Call(request).path.dropFirst()
        guard path.first == "jobs" else { throw Call.noSuchRoute }
        let rest = Array(path.dropFirst())

        var narrowed = request
        if request.method != .post {
            // Of two parameters with one name, the last counts. A change takes none, and reveals nothing.
            narrowed.target += (request.target.utf8.contains(UInt8(ascii: "?")) ? "&" : "?") + "reveal=false"
        }
        let method: HTTPMethod
        if let name = rest.first {
            guard let id = JobID(name), try await queue.job(id) != nil else { throw QueueError.noSuchJob(name) }
            switch rest.dropFirst().joined(separator: "/") {
            case "", "response": method = .get
            case "retry", "cancel": method = .post
            default: throw Call.noSuchRoute
            }
            // On the socket, a retry's body can give the job another URL or credential.
            narrowed.body = .empty
        } else {
            method = .get
            narrowed.target += "&label=" + queue.labelPrefix.utf8.percentEncoded()
        }

        let call = Call(narrowed)
        var response = try await call.on(method) {
            try await JobRoutes(queue: queue.jobs).respond(to: call, path: rest)
        }
        response.headers[.cacheControl] = "no-store"
        return response
    }
}
