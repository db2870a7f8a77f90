import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs

/// Serves `/.netqueue/jobs` on a gateway. It restricts each request to the gateway's jobs that its caller may see, with
/// secrets masked, and passes it to the socket API's job routes.
struct JobsEndpoint {
    static let root = "/.netqueue"
    static let path = root + "/jobs"

    let queue: GatewayQueue
    let caller: CallerResolver.Caller
    let jobRoutes: Gateways.JobRouteHandler

    /// Whether the path is under `/.netqueue`, which is never forwarded to the upstream.
    static func matches(_ request: ServerRequest) -> Bool {
        request.target.utf8.starts(with: root.utf8) && [root].cover(request.path)
    }

    func respond(to request: ServerRequest) async throws -> RawResponse {
        let path = request.pathSegments.dropFirst()
        guard path.first == "jobs" else { throw HTTPProblem.noSuchRoute }
        let rest = Array(path.dropFirst())

        var restricted = request
        if request.method != .post {
            // The last of two parameters with one name wins. A POST takes no parameters, and reveals nothing.
            restricted.target += (request.target.utf8.contains(UInt8(ascii: "?")) ? "&" : "?") + "reveal=false"
        }
        let method: HTTPMethod
        if let name = rest.first {
            guard let id = JobID(name), try await queue.job(id, for: caller) != nil else {
                throw QueueError.noSuchJob(name)
            }
            switch rest.dropFirst().joined(separator: "/") {
            case "", "response": method = .get
            case "retry", "cancel": method = .post
            default: throw HTTPProblem.noSuchRoute
            }
            // The body is dropped, since a retry's body could give the job another URL or credential.
            restricted.body = .empty
        } else {
            method = .get
            restricted.target += "&label=" + queue.labelPrefix.utf8.percentEncoded()
        }

        let owners = caller.isIsolated ? caller.credentialNames : nil
        var response =
            request.method == method ? try await jobRoutes(restricted, rest, owners) : .methodNotAllowed([method])
        response.headers[.cacheControl] = "no-store"
        return response
    }
}
