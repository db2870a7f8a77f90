import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs

/// The routes under `/.netqueue/jobs`: those of the socket API, narrowed to what a gateway's callers may do.
struct OwnJobs {
    private static let root = "/.netqueue"
    static let path = root + "/jobs"

    let queue: GatewayQueue
    let jobRoutes: Gateways.JobRouteHandler

    /// Whether a target is the gateway's own, and so never goes to the server.
    static func claims(_ target: String) -> Bool {
        target.utf8.starts(with: root.utf8) && [root].cover(target.withoutQuery)
    }

    func reply(to request: ServerRequest) async throws -> RawResponse {
        let path = request.pathSegments.dropFirst()
        guard path.first == "jobs" else { throw HTTPProblem.noSuchRoute }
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
            default: throw HTTPProblem.noSuchRoute
            }
            // On the socket, a retry's body can give the job another URL or credential.
            narrowed.body = .empty
        } else {
            method = .get
            narrowed.target += "&label=" + queue.labelPrefix.utf8.percentEncoded()
        }

        var response = request.method == method ? try await jobRoutes(narrowed, rest) : .methodNotAllowed([method])
        response.headers[.cacheControl] = "no-store"
        return response
    }
}
