import NetQueueJobs

// What the routes that change something take and give.

/// The reply to `/v1/send`.
package struct Receipt: Codable, Sendable {
    package var id: JobID
    package var state: JobState

    package init(id: JobID, state: JobState) {
        self.id = id
        self.state = state
    }
}

/// The optional body of a retry.
package struct RetryBody: Codable, Sendable {
    /// A new target. One without a path moves each job to that origin or upstream and keeps its path.
    package var url: String?
    /// Name and value pairs, which replace the headers of those names. A name alone removes its header.
    package var headers: [[String]]?
    package var credential: String?
    /// Whether each job gets a fresh idempotency key.
    package var newKey: Bool?

    package init() {}
}

/// The reply to anything that changes several things.
package struct ChangeCount: Codable, Sendable {
    package var changed: Int

    package init(changed: Int) {
        self.changed = changed
    }
}

package struct ImportCount: Codable, Sendable {
    package var imported: Int
    /// Jobs whose keys were already known.
    package var skipped: Int

    package init(imported: Int, skipped: Int) {
        self.imported = imported
        self.skipped = skipped
    }
}
