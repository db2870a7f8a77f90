/// What the cache is told about a request by the settings of its upstream.
package struct CacheRules: Hashable, Sendable {
    package static let defaultIdentityHeaders: [Header.Name] = ["X-API-Key"]

    /// Whether to act as a cache for many people (RFC 9111, section 1).
    package var isShared = false
    /// The headers besides `Authorization` and `Cookie` that tell one caller from another.
    package var identityHeaders = defaultIdentityHeaders
    /// Whether `identity` alone says who the caller is, so that the cache outlives a change in those headers.
    package var trustsIdentityName = false
    /// Store the response, and serve it when out of reach, whatever its `Cache-Control` says.
    package var keepsForOffline = false
    /// Whether a probe has shown that no captive portal is in the way, so that any redirect is the server's own.
    package var isProbed = false
    /// Where the server really redirects to, so that such an answer is not taken for a captive portal's.
    package var redirectOrigins: [Origin] = []

    package init() {}
}
