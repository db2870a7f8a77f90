extension QueueOptions {
    /// What a job does while the daemon's link is metered. An embedded queue takes every link for unmetered.
    public struct Metered: Sendable {
        fileprivate let metering: Metering

        /// It goes until the link's budget is used up. This is the default, unless the daemon's settings say otherwise.
        public static let allow = Metered(metering: .allow)
        /// It waits for an unmetered link.
        public static let wait = Metered(metering: .wait)
        /// It goes even when the budget is used up.
        public static let always = Metered(metering: .always)

        /// It waits for an unmetered link, but goes anyway this long after it was queued.
        public static func wait(atMost limit: Duration) -> Metered { Metered(metering: .waitAtMost(limit)) }
    }

    /// Sets what a job does while the daemon's link is metered.
    ///
    ///     try await queue.enqueue(video, using: client) { QueueOptions.metered(.wait) }
    public static func metered(_ choice: Metered) -> QueueOptions {
        QueueOptions(parts: .change { $0.job.metered = choice.metering })
    }
}
