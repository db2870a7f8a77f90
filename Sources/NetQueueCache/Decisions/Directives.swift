import NetQueueCore

/// The cache directives of a request or a response (RFC 9111, section 5.2; RFC 5861; RFC 8246). Times are in seconds.
struct Directives: Equatable {
    var maxAge: Int?
    var sharedMaxAge: Int?
    var maxStale: Int?
    var minFresh: Int?
    var staleWhileRevalidate: Int?
    var staleIfError: Int?
    var noCache = false
    var noStore = false
    var isPrivate = false
    var isPublic = false
    var isImmutable = false
    var mustRevalidate = false
    var proxyRevalidate = false
    var mustUnderstand = false
    var onlyIfCached = false
    /// The headers that a qualified `no-cache` names.
    var uncachedFields: [Header.Name] = []
    /// The headers that a qualified `private` names.
    var privateFields: [Header.Name] = []
    /// Whether these came from `CDN-Cache-Control`, which also overrides `Expires` (RFC 9213, section 2.2).
    var areTargeted = false

    init() {}

    init(cacheControl: String) {
        for member in cacheControl.listMembers {
            let pair = member.cut(at: "=")
            add((pair?.before ?? member).lowercased(), argument: pair?.after.unquoted)
        }
    }

    init(request headers: Headers) {
        if let value = headers[.cacheControl] {
            self.init(cacheControl: value)
        } else {
            self.init()
            noCache = headers.members(of: .pragma).contains { $0.equalsIgnoringCase("no-cache") }
        }
    }

    init(response headers: Headers, isShared: Bool) {
        let targeted = isShared ? headers[.cdnCacheControl].flatMap(Self.init(targeted:)) : nil
        self = targeted ?? Self(cacheControl: headers[.cacheControl] ?? "")
    }

    /// Of two values the first counts, and a lifetime that is no number means "stale" (RFC 9111, section 4.2.1).
    mutating func add(_ name: String, argument: String?) {
        let seconds = argument.flatMap { Int(deltaSeconds: $0.utf8) }
        switch name {
        case "max-age": maxAge = maxAge ?? seconds ?? 0
        case "s-maxage": sharedMaxAge = sharedMaxAge ?? seconds ?? 0
        case "max-stale": maxStale = maxStale ?? (argument == nil ? .max : seconds)
        case "min-fresh": minFresh = minFresh ?? seconds
        case "stale-while-revalidate": staleWhileRevalidate = staleWhileRevalidate ?? seconds
        case "stale-if-error": staleIfError = staleIfError ?? seconds
        case "no-cache":
            uncachedFields += Self.fields(in: argument)
            noCache = noCache || Self.fields(in: argument).isEmpty
        case "private":
            privateFields += Self.fields(in: argument)
            isPrivate = isPrivate || Self.fields(in: argument).isEmpty
        case "no-store": noStore = true
        case "public": isPublic = true
        case "immutable": isImmutable = true
        case "must-revalidate": mustRevalidate = true
        case "proxy-revalidate": proxyRevalidate = true
        case "must-understand": mustUnderstand = true
        case "only-if-cached": onlyIfCached = true
        default: break
        }
    }

    private static func fields(in argument: String?) -> [Header.Name] {
        argument?.listMembers.map { Header.Name($0) } ?? []
    }
}
