import FoundationEssentials
import NetQueueJobs

/// The data of one server-sent event from `/v1/events`. It names an origin, never a path or a query.
package struct EventView: Codable, Sendable {
    /// "job" or "destination", which is also the event's name; or "gap" if a slow reader missed some.
    package var type: String
    package var at: Date
    package var id: JobID?
    /// A job's state or a destination's.
    package var state: String?
    package var reason: Word<EndReason>?
    package var origin: String?
    package var group: String?
    package var lane: String?
    package var attempts: Int?
    package var status: Int?
    package var error: String?

    package init(type: String, at: Date) {
        self.type = type
        self.at = at
    }
}
