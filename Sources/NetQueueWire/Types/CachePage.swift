import FoundationEssentials

/// The reply to `GET /v1/cache`.
package struct CachePage: Codable, Sendable {
    package struct Entry: Codable, Sendable {
        /// With its query values masked.
        package var url: String
        @Nullable package var identity: String?
        package var status: Int
        package var size: Int
        package var storedAt: Date
        package var fresh: Bool
        package var usableOffline: Bool

        package init(url: String, status: Int, size: Int, storedAt: Date, fresh: Bool, usableOffline: Bool) {
            self.url = url
            self.status = status
            self.size = size
            self.storedAt = storedAt
            self.fresh = fresh
            self.usableOffline = usableOffline
        }
    }

    package var entries: [Entry]
    /// The cursor of the next page.
    @Nullable package var next: String?

    package init(entries: [Entry]) { self.entries = entries }
}
