/// What an app has said about a write, beyond what HTTP implies. It is a class so that requests without it stay small.
package final class WriteEffects: Sendable {
    /// The write makes these stale, and everything beneath them.
    package let stalePaths: [RawURL]
    /// The statuses from 400 on that the app takes for a success, as a 404 to a repeated DELETE.
    package let successStatuses: [Int]

    /// Fails if there is nothing to say.
    package init?(stalePaths: [RawURL], successStatuses: [Int]) {
        if stalePaths.isEmpty, successStatuses.isEmpty { return nil }
        self.stalePaths = stalePaths
        self.successStatuses = successStatuses
    }
}
