import FoundationEssentials
import NetQueueJobs

/// The reply to `/v1/status`.
package struct StatusView: Codable, Sendable {
    package struct Counts: Codable, Sendable {
        package var waiting = 0
        package var running = 0
        package var held = 0
        package var delivered = 0
        package var failed = 0
        package var cancelled = 0

        package init() {}
    }

    package struct Destination: Codable, Sendable {
        package var origin: String
        @Nullable package var group: String?
        package var state: OpenEnum<DestinationState>
        /// When it entered that state, if that is known.
        @Nullable package var since: Date?
        package var waiting = 0
        package var running = 0
        package var held = 0
        /// How many of the waiting jobs wait for their batch to fill, if any do.
        package var filling: Int?
        /// How many of the waiting jobs are in a batch that another job leads, if any are.
        package var batched: Int?
        /// How many of the waiting jobs are held back by a link that is metered or over its budget.
        package var waitingForLink: Int?
        /// The size of its unfinished jobs.
        package var bytes = 0
        /// When the oldest of them was accepted.
        @Nullable package var oldestAt: Date?
        @Nullable package var nextTryAt: Date?
        /// The recent number of deliveries a second.
        package var rate = 0.0
        /// How long the backlog would take at that rate.
        @Nullable package var drainSeconds: Double?
        /// The last error, if the destination is not online.
        @Nullable package var error: String?

        package init(origin: String, state: DestinationState) {
            self.origin = origin
            self.state = OpenEnum(state)
        }
    }

    package struct Problem: Codable, Sendable {
        /// A destination's state, or login_needed, unknown_upstream, retrying, silent, slow, blocked_lane, failed,
        /// low_disk, full, dropped, metered, budget, storage or loss. Later releases may add more.
        package var kind: String
        /// What is wrong, in a sentence.
        package var cause: String
        /// What to do, in a sentence that ends with `command` if there is one.
        package var cure: String
        /// A shell command to paste.
        @Nullable package var command: String?
        @Nullable package var since: Date?
        package var destination: String?
        package var lane: String?
        package var credential: String?
        /// How many jobs it affects.
        package var jobs: Int?

        package init(kind: String, cause: String, cure: String) {
            self.kind = kind
            self.cause = cause
            self.cure = cure
        }
    }

    package struct Storage: Codable, Sendable {
        package var backend: String
        /// Whether everything is lost when the daemon stops.
        package var transient = false
        /// The size of unfinished and failed jobs, which `maxSize` limits.
        package var size = 0
        package var maxSize = 0
        /// What delivered jobs' bodies and responses take. Release 0.1.0's daemon does not say.
        package var deliveredSize: Int?
        @Nullable package var keepDeliveredSize: Int?
        @Nullable package var diskFree: Int?
        @Nullable package var diskSize: Int?

        package init(backend: String) { self.backend = backend }
    }

    package struct Cache: Codable, Sendable {
        package var entries = 0
        package var size = 0
        package var maxSize = 0
        /// Absent unless an upstream has `prefetch`.
        package var prefetch: [Prefetch]?
    }

    /// The copies that one upstream keeps ready for an outage: one for each path and identity.
    package struct Prefetch: Codable, Sendable {
        package var upstream: String
        package var copies = 0
        package var missing = 0
        /// When the server last sent or confirmed the oldest copy.
        @Nullable package var oldestAt: Date?

        package init(upstream: String) { self.upstream = upstream }
    }

    /// Counts since the daemon started, from which a watcher derives throughput.
    package struct Totals: Codable, Sendable {
        package var accepted = 0
        package var attempts = 0
        package var delivered = 0
        package var failed = 0
        /// Jobs that were refused because the queue or the disk was full. Release 0.1.0's daemon does not count them.
        package var refused: Int?
        /// Jobs that were cancelled to make room at `max_backlog`.
        package var dropped: Int?
    }

    package var version: String
    package var now: Date
    package var startedAt: Date
    package var jobs = Counts()
    package var totals = Totals()
    /// Whether all destinations are paused.
    package var paused = false
    /// The destinations that have unfinished jobs or are paused, worst first, up to `destinationLimit`.
    package var destinations: [Destination] = []
    package var destinationCount = 0
    package var destinationLimit = 50
    package var problems: [Problem] = []
    package var storage: Storage
    package var cache = Cache()
    /// Release 0.1.0's daemon has none.
    package var link: LinkView?
    /// The daemons that share the queue, on the postgres backend.
    package var daemons: [QueueDaemon]?

    package init(version: String, now: Date, startedAt: Date, storage: Storage) {
        self.version = version
        self.now = now
        self.startedAt = startedAt
        self.storage = storage
    }
}

/// The reply to `/v1/doctor`.
package struct DoctorReport: Codable, Sendable {
    package struct Check: Codable, Sendable {
        package var name: String
        package var ok: Bool
        package var detail: String
        /// What to do, in a sentence that ends with `command` if there is one.
        @Nullable package var cure: String?
        /// A shell command to paste.
        @Nullable package var command: String?
        /// True for a check that passed, and found something that is better changed. It then has a cure.
        package var warning: Bool?

        package static func warning(_ name: String, _ detail: String, cure: String) -> Self {
            Self(name: name, ok: true, detail: detail, cure: cure, warning: true)
        }

        package static func passed(_ name: String, _ detail: String) -> Self {
            Self(name: name, ok: true, detail: detail)
        }

        package static func failed(_ name: String, _ detail: String, cure: String, command: String? = nil) -> Self {
            Self(
                name: name, ok: false, detail: detail, cure: cure + (command.map { ": " + $0 } ?? ""), command: command)
        }
    }

    package var checks: [Check]

    package init(checks: [Check]) { self.checks = checks }
}

/// The data of one server-sent event from `/v1/events`. It names an origin, never a path or a query.
package struct EventView: Codable, Sendable {
    /// "job", "progress" or "destination", which is also the event's name; or "gap" if a slow reader missed some.
    package var type: String
    package var at: Date
    package var id: JobID?
    /// A job's state or a destination's.
    package var state: String?
    package var reason: OpenEnum<EndReason>?
    package var origin: String?
    package var group: String?
    package var lane: String?
    package var attempts: Int?
    package var status: Int?
    package var error: String?
    package var progress: JobView.Progress?

    package init(type: String, at: Date) {
        self.type = type
        self.at = at
    }
}
