/// The one path by which every request is sent, whether it comes from an app, the gateway or the queue.
package struct RequestExecutor: Transport {
    private let entry: any Transport

    /// Builds the pipeline. A request passes the steps in the order of these parameters.
    ///
    /// Cookies and auth sit inside redirects, so each hop gets only what its own origin may have. Auth sits below
    /// the cache, so an expired token never stops an offline read. Below them all, a request's own portal check and
    /// answer rules settle what an answer means before any step acts on it.
    package init(
        middleware: [any Middleware] = [],
        retry: (any Middleware)? = nil,
        redirects: RedirectPolicy? = nil,
        decompression: (any Middleware)? = nil,
        cookies: (any Middleware)? = nil,
        cache: (any Middleware)? = nil,
        auth: (any Middleware)? = nil,
        transport: any Transport
    ) {
        let steps = middleware + [retry, redirects, decompression, cookies, cache, auth].compactMap { $0 }
        entry = steps.reversed().reduce(Interpreting(transport: transport)) { Link(step: $1, next: $0) }
    }

    package func send(_ request: RawRequest) async throws -> RawResponse { try await entry.send(request) }
}

private struct Link: Transport {
    let step: any Middleware
    let next: any Transport

    func send(_ request: RawRequest) async throws -> RawResponse { try await step.send(request, next: next) }
}

/// Runs a request's portal check and answer rules, if it has any.
private struct Interpreting: Transport {
    let transport: any Transport

    func send(_ request: RawRequest) async throws -> RawResponse {
        let checked = Checked(transport: transport)
        let next: any Transport = request.answerRules.isEmpty ? checked : Link(step: AnswerRuleStep(), next: checked)
        guard let portalCheck = request.portalCheck else { return try await next.send(request) }
        return try await portalCheck.send(request, next: next)
    }
}

/// Validates last of all, so that no step can smuggle a line break onto the wire, whatever the transport.
private struct Checked: Transport {
    let transport: any Transport

    func send(_ request: RawRequest) async throws -> RawResponse {
        do {
            try request.validate()
        } catch {
            throw RequestError(.invalidRequest, error.description, request: request)
        }
        return try await transport.send(request)
    }
}
