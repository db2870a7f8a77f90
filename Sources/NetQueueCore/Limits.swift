/// The documented limits. Input over one is refused with an error that names it, and nothing is stored.
package enum Limits {
    package static let requestBody = 4 << 30
    package static let target = 8 << 10
    package static let headers = 32 << 10
    /// A key, lane, group or tag.
    package static let name = 255
    /// A job's response is truncated to this size, and marked as truncated.
    package static let storedResponse = 16 << 20
    package static let responseInMemory = 64 << 20
    package static let jsonNesting = 256
    package static let connections = 1024
    package static let idleConnection = Duration.seconds(60)
}

/// The version of the library and both programs.
package let netqueueVersion = "0.2.0"

/// The `User-Agent` of requests that netqueue makes for itself, such as probes and token requests.
package let netqueueUserAgent = "netqueue/" + netqueueVersion
