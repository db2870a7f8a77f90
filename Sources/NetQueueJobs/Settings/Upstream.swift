import NetQueueCore

/// A server with a name and settings of its own.
package struct Upstream: Sendable {
    /// A URL whose answer tells the real network from a captive portal.
    package struct Probe: Hashable, Sendable {
        package var url: RawURL
        package var status: Int

        package init(url: RawURL, status: Int) {
            self.url = url
            self.status = status
        }
    }

    package var name: String
    /// The base of its targets. It has no query.
    package var url: RawURL
    package var delivery: DeliverySettings
    /// The credential of jobs that name none.
    package var credential: String?
    package var probe: Probe?

    package init(name: String, url: RawURL, delivery: DeliverySettings = DeliverySettings()) {
        self.name = name
        self.url = url
        self.delivery = delivery
    }

    /// Whether `name:/path` can be told from a URL.
    package static func isValid(name: String) -> Bool {
        !name.isEmpty && name.utf8.count <= Limits.name && name.utf8.allSatisfy(\.isUnreserved)
            && !name.equalsIgnoringCase("http") && !name.equalsIgnoringCase("https")
    }

    /// The URL of a path and query, which starts with a slash, under this upstream.
    package func url(for path: String) -> RawURL {
        RawURL(
            origin: url.origin, target: (url.target.hasSuffix("/") ? String(url.target.dropLast()) : url.target) + path)
    }
}
