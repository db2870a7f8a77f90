import NetQueueSystem

/// How one request uses the response cache.
public struct CachePolicy: Hashable, Sendable {
    package enum Kind: Sendable {
        case standard, revalidate, reload, preferCache, offline, bypass, refresh
    }

    package let kind: Kind

    /// As HTTP prescribes, with a stale copy when the server is out of reach.
    public static let standard = Self(kind: .standard)
    /// Ask the server whether even a fresh copy is still good.
    public static let revalidate = Self(kind: .revalidate)
    /// Fetch the whole response again, and store it. A stored copy is never used.
    public static let reload = Self(kind: .reload)
    /// Use a copy of any age, unless it forbids that, and ask the server only if there is none.
    public static let preferCache = Self(kind: .preferCache)
    /// Send nothing, as if the server were out of reach. Without a usable copy the request fails as offline.
    public static let offline = Self(kind: .offline)
    /// Neither read nor store. A successful write still invalidates what it changed.
    public static let bypass = Self(kind: .bypass)
    /// As ``revalidate``, for a caller that already shows the copy, and so would rather wait for a slow server.
    package static let refresh = Self(kind: .refresh)

    package var alwaysValidates: Bool { kind == .revalidate || kind == .refresh }
}

/// The cache settings that apply to one request, taken from its upstream's configuration.
package struct CacheRules: Hashable, Sendable {
    package static let defaultIdentityHeaders: [Header.Name] = ["X-API-Key"]

    /// Whether to act as a shared cache, which serves several users (RFC 9111, section 1).
    package var isShared = false
    /// The headers besides `Authorization` and `Cookie` that tell one caller from another.
    package var identityHeaders = defaultIdentityHeaders
    /// Whether `identity` alone identifies the caller, so that cached responses outlive a change in those headers.
    package var trustsIdentityName = false
    /// Store the response, and serve it when the server is unreachable, whatever its `Cache-Control` says.
    package var keepsForOffline = false
    /// Whether any of the identity's stored responses may serve as a fallback, whatever its `Vary` says.
    package var acceptsAnyVariant = false
    /// Store the start of a body that breaks off, so that a later request need only fetch the rest.
    package var keepsInterruptedBodies = false
    /// Whether a probe has shown that no captive portal is in the way, so that any redirect is the server's own.
    package var isProbed = false
    /// The origins that the server is known to redirect to. Such a redirect is not mistaken for a captive portal's.
    package var redirectOrigins: [Origin] = []
    /// The names of the query items that are left out of the cache's key.
    package var ignoredQuery: [String] = []
    /// Whether the request is a POST that only reads, and so is stored by its body.
    package var isSearch = false
    /// The hash of a search's body, which is part of its key.
    package var bodyHash: Digest?
    /// Whether the request changes something, even if its method is GET.
    package var isWrite = false
    /// Whether the URL is prefetched. In an outage that copy serves its identity, whichever encoding, type or language
    /// the request prefers.
    package var isPrefetched = false
    /// Whether a stored response may answer in place of a server that is slow or out of reach.
    package var allowsFallback = true

    package init() {}
}
