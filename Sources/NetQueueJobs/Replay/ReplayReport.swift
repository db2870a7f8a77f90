/// What a replay did, or in a dry run would do.
package struct ReplayReport: Codable, Sendable {
    package enum SkipReason: String, Codable, Sendable {
        case bodyGone = "body_gone"
        case atMostOnce = "at_most_once"
        case superseded
        /// A gateway's caller got the server's error, and so knows that the write did not happen.
        case gotError = "got_error"
        /// It follows a job that the server has lost too, and that is not sent again.
        case parentSkipped = "parent_skipped"
    }

    package struct Skipped: Codable, Sendable {
        package var reason: SkipReason
        package var count = 0
        /// The oldest of them, up to a limit.
        package var ids: [JobID] = []
    }

    private static let listedLimit = 10_000

    package var replayed = 0
    package var skipped: [Skipped] = []

    mutating func skip(_ id: JobID, as reason: SkipReason) {
        let index = skipped.firstIndex { $0.reason == reason } ?? skipped.count
        if index == skipped.count { skipped.append(Skipped(reason: reason)) }
        skipped[index].count += 1
        if skipped[index].ids.count < Self.listedLimit { skipped[index].ids.append(id) }
    }
}
