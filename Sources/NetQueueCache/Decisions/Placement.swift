import NetQueueCore

/// Whether a response is stored, and for whom (RFC 9111, section 3).
enum Placement: Equatable {
    case nowhere
    /// For every caller of a shared cache.
    case common
    /// For the identity that asked.
    case own
    /// For the identity that asked, and never in place of asking a server that can be reached.
    case ownUnvalidated

    /// The statuses whose caching rules are implemented here (RFC 9111, section 5.2.2.3).
    private static let understood = [200...206, 300...303, 307...308, 400...417, 421...422, 426...426, 500...505]

    init(of response: RawResponse, to request: RawRequest) {
        let rules = request.cacheRules
        let (status, headers) = (response.status, response.headers)
        guard status >= 200, status != 304, status != 412, status != 416, !response.needsLogin,
            response.rule?.means != .login, !request.takesForPortal(response), !response.isEndlessStream,
            !headers.members(of: .vary).contains("*") || rules.keepsForOffline,
            status != 206 || (request.headers.contains(.range) && StoredPart(headers: headers) != nil)
        else {
            self = .nowhere
            return
        }
        self = Self.allowed(status: status, headers: headers, request: request)
        if self == .nowhere, rules.keepsForOffline, response.isSuccess { self = .ownUnvalidated }
    }

    private static func allowed(status: Int, headers: Headers, request: RawRequest) -> Placement {
        let isShared = request.cacheRules.isShared
        let directives = Directives(response: headers, isShared: isShared)
        let isForbidden =
            directives.mustUnderstand ? !understood.contains { $0.contains(status) } : directives.noStore
        if isForbidden || Directives(request: request.headers).noStore || (isShared && directives.isPrivate)
            || headers.members(of: .vary).contains("*")
        {
            return .nowhere
        }

        let isMarked =
            directives.isPublic || directives.maxAge != nil || (isShared && directives.sharedMaxAge != nil)
            || (!directives.areTargeted && headers.contains(.expires))
        guard isMarked || directives.isPrivate || Freshness.heuristicStatuses.contains(status) else { return .nowhere }
        guard isShared else { return .own }

        // Section 3.5. It names only Authorization, but a key in another header is no less personal.
        if directives.isPublic || directives.mustRevalidate || directives.sharedMaxAge != nil { return .common }
        if request.headers.contains(.authorization) { return .ownUnvalidated }
        if request.isAuthorized { return .own }
        // What a server never marked as cacheable is not passed from one holder of cookies to another.
        return isMarked || !request.headers.contains(.cookie) ? .common : .own
    }
}

extension Header.Name {
    /// Whether this is `Authorization`, `Cookie` or one of an upstream's `identityHeaders`.
    package func identifiesCaller(besides identityHeaders: [Header.Name]) -> Bool {
        self == .authorization || self == .cookie || identityHeaders.contains(self)
    }
}

extension RawRequest {
    /// Whether the request says who sends it, other than by a cookie.
    var isAuthorized: Bool {
        identity != nil || headers.contains(.authorization)
            || cacheRules.identityHeaders.contains(where: headers.contains)
    }

    /// Whether a header can hold the secret that the caller is known by.
    func isSecret(_ name: Header.Name) -> Bool { name.identifiesCaller(besides: cacheRules.identityHeaders) }
}
