import NetQueueCache
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs

// Which of its own pages a gateway gives a browser, and when.
extension Gateway {
    /// Answers a request under `/.netqueue`.
    func respondLocally(to request: ServerRequest, from caller: CallerResolver.Caller) async throws -> RawResponse {
        let path = Array(request.pathSegments.dropFirst())
        guard path.isEmpty || path == ["queued"] else {
            return try await JobsEndpoint(queue: queue, caller: caller, jobRoutes: dependencies.jobRoutes)
                .respond(to: request)
        }
        guard request.method == .get || request.method == .head else { return .methodNotAllowed([.get, .head]) }
        return try await path.isEmpty ? queuePage(for: caller) : queuedPage(request, for: caller)
    }

    /// The 303 for a form that was queued, so that reloading sends nothing. Nil if the caller gets the route's reply.
    func redirect(afterQueuing id: JobID, _ request: ServerRequest, reply: QueuedReply) -> RawResponse? {
        let origin = guards.ownOrigin(in: request.headers)
        let referer = request.headers[.referer].flatMap { page -> String? in
            guard page.hasBytePrefix(origin + "/") else { return nil }
            return String(decoding: page.utf8.dropFirst(origin.utf8.count), as: UTF8.self)
        }
        // Going back to a page whose GET is a write would make that write again.
        let back = referer.flatMap { $0.isLocalPath && settings.route(for: $0).kind != .write ? $0 : nil }
        let location: String
        switch reply.redirect {
        case .path(let path) where request.isForm:
            location = path
        case .referer where request.isForm:
            let allowed = request.headers[.referer].flatMap { guards.isAllowed(page: $0) ? $0 : nil }
            location = back ?? allowed ?? NoticePages.queuedLocation(of: id, back: nil)
        case nil where request.isNavigation && reply == QueuedReply():
            location = NoticePages.queuedLocation(of: id, back: back)
        default:
            return nil
        }
        var response = RawResponse(status: 303, headers: [.location: location, .cacheControl: "no-store"])
        response.headers[.netqueueJob] = id.description
        return response
    }

    /// The offline page in place of the 504 for a page that has no copy. Any other response is returned as it is.
    func showingOfflinePage(for response: RawResponse, to request: ServerRequest) -> RawResponse {
        let noCopy = CacheStatus.unavailable.header()
        guard response.status == 504, response.headers.contains(noCopy), request.isNavigation else { return response }
        var page = NoticePages.offline(custom: settings.offlinePage)
        page.headers.append(noCopy)
        page.headers[.netqueuePending] = response.headers[.netqueuePending]
        return page
    }

    /// The response for a request that ended in an error. A person gets a page, unless the request itself was wrong.
    func response(to request: ServerRequest, failingWith error: any Error) -> RawResponse {
        let failure = error as? RequestError
        let problem = failure.map(HTTPProblem.init(fromRelay:)) ?? HTTPProblem(fromQueue: error)
        guard problem.status >= 500, request.isNavigation, !JobsEndpoint.matches(request) else {
            return problem.response
        }
        return NoticePages.notSent(problem, mayHaveActed: failure?.mayHaveBeenSent == true)
    }

    private func queuePage(for caller: CallerResolver.Caller) async throws -> RawResponse {
        let overview = try await QueueOverview(of: caller, in: queue, upstream: upstream)
        let isKnownOffline = overview.destination.isOutOfReach || silence.silentSince != nil
        let isOnline = isKnownOffline ? false : try await reachability.isReachable()
        return QueuePage(overview: overview, isOnline: isOnline, caller: caller, source: settings.identitySource)
            .response
    }

    private func queuedPage(_ request: ServerRequest, for caller: CallerResolver.Caller) async throws -> RawResponse {
        let parameters = (request.target.cut(at: "?")?.after ?? "").formFields
        guard let id = parameters["job"].flatMap(JobID.init) else { throw InputError("give the id of a job as job") }
        return NoticePages.queued(state: try await queue.job(id, for: caller)?.state, back: parameters["back"])
    }
}
