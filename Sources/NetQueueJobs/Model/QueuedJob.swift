import FoundationEssentials
import NetQueueCore

/// One accepted request, and how far it has come. Its headers and body are stored apart, as a ``Payload``.
package struct QueuedJob: Equatable, Sendable {
    /// What a job must wait for before its `due` time counts.
    package struct Waits: OptionSet, Sendable {
        package let rawValue: Int
        package init(rawValue: Int) { self.rawValue = rawValue }

        /// Another job has the lane's turn.
        package static let lane = Waits(rawValue: 1)
        /// The job named by `after` is not delivered yet.
        package static let parent = Waits(rawValue: 2)
        /// A job that this one replaces is still running.
        package static let predecessor = Waits(rawValue: 4)
        /// The wall clock has not reached `at`.
        package static let startTime = Waits(rawValue: 8)
    }

    /// What was decided for a job while it ran. It takes effect when the attempt ends, unless that delivers it.
    package enum Intent: Int, Sendable {
        case hold = 1
        case expire, replace, cancel
    }

    package struct Attempt: Equatable, Sendable {
        package var at: Date
        package var status: Int?
        package var error: String?

        package init(at: Date, status: Int? = nil, error: String? = nil) {
            (self.at, self.status, self.error) = (at, status, error)
        }
    }

    package struct Response: Equatable, Sendable {
        package var status: Int
        package var body: StoredBody
        package var isTruncated: Bool

        package init(status: Int, body: StoredBody, isTruncated: Bool) {
            (self.status, self.body, self.isTruncated) = (status, body, isTruncated)
        }
    }

    /// How many attempts a job remembers: its first, and the latest.
    static let historyLimit = 20

    package var id: JobID
    package var scope: Scope
    package var method: HTTPMethod
    package var path: String
    /// Its `key` is always set.
    package var options: JobOptions
    package var createdAt: Date
    package var body: StoredBody
    /// What the job counts for against `max_size`.
    package var size: Int

    /// Never `running`, which is not stored; see ``visibleState``.
    package var state = JobState.waiting
    package var reason: EndReason?
    /// Why it ended, in words.
    package var note: String?
    package var attempts = 0
    /// The attempts that came before the last retry by an operator, and no longer count against it.
    package var forgivenAttempts = 0
    package var history: [Attempt] = []
    package var response: Response?

    package var waits: Waits = []
    /// When it last had nothing left in `waits`.
    package var clearedAt: QueueTime
    package var due: QueueTime
    /// The part of the wait that a flush does not cut short: a delay, or the server's `Retry-After`.
    package var notBefore: QueueTime
    package var expiresAt: QueueTime?
    package var endedAt: QueueTime?
    /// When the server first answered 409 to a key that it may already have seen.
    package var conflictSince: QueueTime?

    package var intent: Intent?
    /// An at-most-once job stores this before it is sent, so that a crash makes it uncertain.
    package var isSending = false
    /// Whether an attempt may have reached the server and not been settled.
    package var mayHaveBeenSeen = false
    /// Whether a newer job has the same replace tag, so that this one must never be sent again.
    package var isSuperseded = false
    /// Whether a worker holds it. This comes from the store's claims, not from the record.
    package var isClaimed = false

    /// Makes a job that waits for nothing but `due`.
    package init(
        id: JobID, scope: Scope, method: HTTPMethod, path: String, options: JobOptions, createdAt: Date,
        body: StoredBody,
        size: Int, due: QueueTime
    ) {
        (self.id, self.scope, self.method, self.path, self.options) = (id, scope, method, path, options)
        (self.createdAt, self.body, self.size) = (createdAt, body, size)
        (clearedAt, self.due, notBefore) = (due, due, due)
    }

    package var key: String { options.key ?? "" }
    package var target: JobTarget { JobTarget(base: scope.base, path: path) }
    package var visibleState: JobState { isClaimed && state == .waiting ? .running : state }

    var countedAttempts: Int { attempts - forgivenAttempts }
    /// What the last attempt that still counts was answered.
    var lastStatus: Int? { countedAttempts > 0 ? history.last?.status : nil }
    /// Whether it counts as delivered only because its waiting caller got the server's answer, which was an error.
    var gaveErrorToCaller: Bool { state == .delivered && history.last?.error != nil }
    var isRunnable: Bool { state == .waiting && waits.isEmpty }
    var isBackingOff: Bool { state == .waiting && countedAttempts > 0 && due > notBefore }

    /// Whether later jobs in its lane must wait for it.
    var occupiesLane: Bool { options.lane != nil && (!state.hasEnded || (state == .failed && options.isStrict)) }

    mutating func stopWaiting(for cause: Waits, at now: QueueTime) {
        waits.remove(cause)
        if waits.isEmpty { clearedAt = now }
    }

    mutating func end(as state: JobState, _ reason: EndReason? = nil, note: String? = nil, at now: QueueTime) {
        (self.state, self.reason, self.note) = (state, reason, note)
        (endedAt, intent, conflictSince) = (now, nil, nil)
    }

    mutating func remember(_ attempt: Attempt) {
        attempts += 1
        history.append(attempt)
        if history.count > Self.historyLimit { history.remove(at: 1) }
    }
}
