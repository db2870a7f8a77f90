import NetQueueCore

/// Whether a response may be stored, and which callers may then get it (RFC 9111, section 3).
enum Storability: Equatable {
    case notStorable
    /// For every caller of a shared cache.
    case allCallers
    /// For the identity that asked.
    case sameIdentity
    /// For the identity that asked. It is served without validation only when the server is out of reach.
    case fallbackOnly

    /// The statuses whose caching rules are implemented here (RFC 9111, section 5.2.2.3).
    private static let understood = [200...206, 300...303, 307...308, 400...417, 421...422, 426...426, 500...505]

    init(of response: RawResponse, to request: RawRequest) {
        let rules = request.cacheRules
        let status = response.status
        let headers = response.headers
        guard status >= 200, status != 304, status != 412, status != 416, !response.needsLogin,
            !response.isFailureByRule, !request.suspectsPortal(response), !response.isEndlessStream,
            !headers.members(of: .vary).contains("*") || rules.keepsForOffline,
            status != 206 || (request.headers.contains(.range) && ContentRange(headers: headers) != nil)
        else {
            self = .notStorable
            return
        }
        self = Self.allowed(status: status, headers: headers, request: request)
        if self == .notStorable, rules.keepsForOffline, response.isSuccess { self = .fallbackOnly }
    }

    private static func allowed(status: Int, headers: Headers, request: RawRequest) -> Storability {
        let isShared = request.cacheRules.isShared
        let directives = Directives(response: headers, isShared: isShared)
        let isForbidden =
            directives.mustUnderstand ? !understood.contains { $0.contains(status) } : directives.noStore
        if isForbidden || Directives(request: request.headers).noStore || (isShared && directives.isPrivate)
            || headers.members(of: .vary).contains("*")
        {
            return .notStorable
        }

        let isMarked =
            directives.isPublic || directives.maxAge != nil || (isShared && directives.sharedMaxAge != nil)
            || (!directives.areTargeted && headers.contains(.expires))
        guard isMarked || directives.isPrivate || Freshness.heuristicStatuses.contains(status) else {
            return .notStorable
        }
        guard isShared else { return .sameIdentity }

        // Section 3.5 names only Authorization, but an API key in another header is just as personal.
        if directives.isPublic || directives.mustRevalidate || directives.sharedMaxAge != nil { return .allCallers }
        if request.headers.contains(.authorization) { return .fallbackOnly }
        if request.isAuthorized { return .sameIdentity }
        // The response to a request with cookies is shared only if the server marked it as cacheable.
        return isMarked || !request.headers.contains(.cookie) ? .allCallers : .sameIdentity
    }
}

extension Header.Name {
    /// Whether this is `Authorization`, `Cookie` or one of an upstream's `identityHeaders`.
    package func identifiesCaller(besides identityHeaders: [Header.Name]) -> Bool {
        self == .authorization || self == .cookie || identityHeaders.contains(self)
    }
}

extension RawRequest {
    /// Whether the request identifies its sender by something other than a cookie.
    var isAuthorized: Bool {
        identity != nil || headers.contains(.authorization)
            || cacheRules.identityHeaders.contains(where: headers.contains)
    }

    /// Whether a header can hold a secret that identifies the caller.
    func isSecret(_ name: Header.Name) -> Bool { name.identifiesCaller(besides: cacheRules.identityHeaders) }
}
