/// How one request uses the response cache.
public struct CachePolicy: Hashable, Sendable {
    package enum Kind: Sendable {
        case standard, revalidate, reload, preferCache, offline, bypass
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
}
