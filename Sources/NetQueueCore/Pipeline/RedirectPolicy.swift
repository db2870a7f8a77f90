/// The step that follows redirects, and decides what each hop may carry. One that is not followed is the response.
package enum RedirectPolicy: Middleware, Equatable {
    /// As a browser does: anywhere, and a 301, 302 or 303 turns a POST into a GET.
    case browsing
    /// For queued jobs: only redirects that keep the method and body, to the same server or one of `otherOrigins`. A
    /// status in `stoppingAt` has a meaning of its own to the caller, and is not followed.
    case delivering(otherOrigins: [Origin], stoppingAt: [Int] = [])

    package static let maximumHops = 10

    /// The request that follows `response`, or nil if the chain ends there.
    package func hop(after response: RawResponse, to request: RawRequest) -> RawRequest? {
        guard response.rule == nil, let url = response.redirectLocation(from: request.url) else { return nil }
        let origin = request.url.origin
        let keepsMethod = response.status >= 307 || request.method == .get || request.method == .head
        var next = request
        next.url = url

        switch self {
        case .delivering(let others, let stops):
            let isAllowed = origin.covers(url.origin) || others.contains(url.origin)
            guard keepsMethod, isAllowed, !stops.contains(response.status) else { return nil }
        case .browsing where !keepsMethod && (response.status == 303 || request.method == .post):
            next.method = .get
            next.body = .empty
            next.headers.removeAll { $0.name.hasPrefix("Content-") }
        case .browsing:
            break
        }

        if !origin.covers(url.origin) {
            next.hasLeftOrigin = true
            next.transfer.clientCertificate = nil
            next.transfer.clientKey = nil
            next.headers.removeAll { !Self.mayCrossOrigins($0.name) }
        }
        return next.body.isReplayable ? next : nil
    }

    package func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        var current = request
        for hops in 0...Self.maximumHops {
            var response: RawResponse
            do {
                response = try await next.send(current)
            } catch var error as RequestError where current.method != request.method {
                // The server acted on the original request before it pointed to the result.
                error.mayHaveBeenSent = true
                throw error
            }
            guard let following = hop(after: response, to: current) else {
                if hops > 0 { response.redirectedTo = current.url }
                response.followsWrite = current.method != request.method
                return response
            }
            current = following
            // Holding back the GET for a write's result would have the write sent again.
            if current.method != request.method { current.transfer.linkUse = .always }
        }
        throw RequestError(
            .tooManyRedirects, "more than \(Self.maximumHops) redirects", request: request, mayHaveBeenSent: true)
    }

    /// An allowlist and not a denylist, because an API key can be in a header of any name.
    private static func mayCrossOrigins(_ name: Header.Name) -> Bool {
        name.hasPrefix("Content-") || name.hasPrefix("Accept") || name == .idempotencyKey || name == "Range"
            || name == "If-Range"
    }
}

extension RawResponse {
    /// Where the response redirects to, if it is a redirect to a usable URL.
    package func redirectLocation(from url: RawURL) -> RawURL? {
        guard (301...303).contains(status) || status == 307 || status == 308,
            let location = headers.values(of: .location).first
        else { return nil }
        return try? url.resolving(location)
    }
}
