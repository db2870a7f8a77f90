import FoundationEssentials
import NetQueueCore

/// Where a job stands. No release will add a state, so a `switch` needs no `default`.
public enum JobState: String, Sendable, Codable, CaseIterable {
    /// Due, delayed, backing off or behind another job.
    case waiting
    /// An attempt is under way.
    case running
    /// Kept back by an operator. Its lane waits.
    case held
    /// The server accepted it.
    case delivered
    /// It will not be sent again until it is retried, and it keeps its body.
    case failed
    /// It will not be sent again.
    case cancelled

    /// Whether the job is delivered, failed or cancelled.
    public var hasEnded: Bool { self == .delivered || self == .failed || self == .cancelled }
}

/// Why a job failed or was cancelled.
package enum EndReason: String, Sendable, Codable, CaseIterable {
    /// The server refused it, or it may not be sent where it points.
    case rejected
    /// It used up its attempts.
    case exhausted
    /// Its time ran out.
    case expired
    /// It may be sent at most once, and the server may have acted on it.
    case uncertain
    /// The job that it follows was not delivered, or did not return a value that it needs.
    case dependency
    /// What is stored no longer matches its checksum.
    case damaged
    /// A download does not have the SHA-256 that it should.
    case mismatch
    /// A download does not fit within `max_size`, or on the disk.
    case tooLarge = "too_large"
    /// Someone cancelled it.
    case `operator`
    /// A newer job has the same replace tag.
    case replaced
    /// Its destination was at `max_backlog`, and it made room for a newer job.
    case dropped
}

/// One accepted request, and how far it has come. Its headers and body are stored apart, as a ``Payload``.
package struct QueuedJob: Equatable, Sendable {
    /// What a job must wait for before its `due` time counts.
    package struct Waits: OptionSet, Sendable {
        package let rawValue: Int
        package init(rawValue: Int) { self.rawValue = rawValue }

        /// Another job is the head of its lane.
        package static let lane = Waits(rawValue: 1)
        /// One of the jobs that it needs is not delivered yet.
        package static let parent = Waits(rawValue: 2)
        /// A job that this one replaces is still running.
        package static let predecessor = Waits(rawValue: 4)
        /// The wall clock has not reached `at`.
        package static let startTime = Waits(rawValue: 8)
        /// It is a member of a batch that another job leads.
        package static let batch = Waits(rawValue: 16)
    }

    /// What was decided for a job while it ran. It takes effect when the attempt ends, unless that delivers it.
    package enum PendingAction: Int, Sendable {
        case hold = 1
        case expire, replace, cancel
    }

    package struct Attempt: Equatable, Sendable {
        package var at: Date
        package var status: Int?
        package var error: String?

        package init(at: Date, status: Int? = nil, error: String? = nil) {
            self.at = at
            self.status = status
            self.error = error
        }
    }

    package struct Response: Equatable, Sendable {
        package var status: Int
        package var body: StoredBody
        package var isTruncated: Bool

        package init(status: Int, body: StoredBody, isTruncated: Bool) {
            self.status = status
            self.body = body
            self.isTruncated = isTruncated
        }

        /// Whether all of its body came, and is still kept.
        package var isWhole: Bool { !isTruncated && body.place != .dropped }
    }

    /// How many attempts a job remembers: its first, and the latest.
    static let historyLimit = 20
    /// The part of a job's `size` that stands for its record and its indexes, so that empty jobs count too.
    static let recordSize = 256
    private static let unreadable = HTTPMethod(rawValue: "?")

    package var id: JobID
    package var partition: Partition
    package var method: HTTPMethod
    package var path: String
    /// Its `key` is always set.
    @Indirect package var options: JobOptions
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
    /// The attempts that no longer count against it: those before an operator's retry, or before a transfer got further.
    package var attemptsBeforeRetry = 0
    package var history: [Attempt] = []
    package var response: Response?
    /// Nil for most jobs, which so pay nothing for it; see ``sections``.
    private var storedSections: Indirect<JobSections>?

    package var waits: Waits = []
    /// When `waits` last became empty. If that was before a crash, the job may have been sent without a record of it.
    package var unblockedAt: QueueTime
    package var due: QueueTime
    /// The part of the wait that a flush does not cut short: a delay, or the server's `Retry-After`.
    package var notBefore: QueueTime
    package var expiresAt: QueueTime?
    package var endedAt: QueueTime?
    /// When the server first answered 409 to a key that it may already have seen.
    package var conflictSince: QueueTime?

    package var pendingAction: PendingAction?
    /// An at-most-once job stores this before it is sent, so that a crash makes it uncertain.
    package var isSending = false
    /// Whether the server may know its key from an earlier attempt.
    package var mayHaveBeenSeen = false
    /// Whether a newer job has the same replace tag, so that this one must never be sent again.
    package var isSuperseded = false
    /// Whether a dispatcher holds it. This comes from the store's claims, not from the record.
    package var isClaimed = false

    /// Makes a job that waits for nothing but `due`.
    package init(
        id: JobID, partition: Partition, method: HTTPMethod, path: String, options: JobOptions, createdAt: Date,
        body: StoredBody, size: Int, due: QueueTime
    ) {
        self.id = id
        self.partition = partition
        self.method = method
        self.path = path
        self.options = options
        self.createdAt = createdAt
        self.body = body
        self.size = size
        self.due = due
        unblockedAt = due
        notBefore = due
    }

    /// Makes a stub for a job whose record cannot be read, so that it can be failed and its lane can advance.
    package init(damaged id: JobID, partition: Partition?, state: JobState, size: Int, at now: QueueTime) {
        self.init(
            id: id, partition: partition ?? Partition(base: .upstream("unknown")), method: Self.unreadable, path: "/",
            options: JobOptions(), createdAt: .init(milliseconds: 0), body: .dropped, size: size, due: now)
        self.state = state
        note = "its record is damaged"
        if state.hasEnded { endedAt = now }
        if state == .failed { reason = .damaged }
    }

    package var sections: JobSections {
        get { storedSections?.wrappedValue ?? JobSections() }
        set { storedSections = newValue.isEmpty ? nil : Indirect(wrappedValue: newValue) }
    }
    var hasSections: Bool { storedSections != nil }

    package var key: String { options.key ?? "" }
    package var target: JobTarget { JobTarget(base: partition.base, path: path) }
    package var visibleState: JobState { isClaimed && state == .waiting ? .running : state }
    /// Whether the job's request is lost, because its record could not be read.
    package var isDamaged: Bool { method == Self.unreadable }

    /// The spooled bodies that belong to the job.
    package var spooledNames: [String] {
        switch (body.spooledName, response?.body.spooledName, checkpoint?.partialBody) {
        case (nil, nil, nil): []
        case (let request, let response, let partial): [request, response, partial].compactMap(\.self)
        }
    }

    var countedAttempts: Int { attempts - attemptsBeforeRetry }
    /// What the last attempt that still counts was answered.
    var lastStatus: Int? { countedAttempts > 0 ? history.last?.status : nil }
    /// Whether it counts as delivered only because its waiting caller got the server's answer, which was an error.
    package var gaveErrorToCaller: Bool { state == .delivered && history.last?.error != nil }
    /// Its state as its dependents see it. They need a success, not merely an answer that reached a caller.
    var stateAsParent: JobState { gaveErrorToCaller ? .failed : state }
    var isRunnable: Bool { state == .waiting && waits.isEmpty }
    var isBackingOff: Bool { state == .waiting && countedAttempts > 0 && due > notBefore }
    var expiryNote: String { "it was not delivered within \(options.expire?.roughText ?? "its time")" }
    /// Whether later jobs in its lane must wait for it.
    var occupiesLane: Bool { options.lane != nil && (!state.hasEnded || (state == .failed && options.isStrict)) }

    var timer: (kind: JobColumns.Timer, time: QueueTime)? {
        if let endedAt { return (state == .failed ? .failed : .finished, endedAt) }
        guard pendingAction == nil else { return nil }
        return (meteredUntil.map { min($0, expiresAt ?? $0) } ?? expiresAt).map { (.expires, $0) }
    }

    /// What a job that has no response yet counts for against `max_size`.
    static func size(body: Int, payload: Payload, path: String, options: JobOptions) -> Int {
        body + payload.encodedHeaders.count + path.utf8.count + (options.userInfo?.utf8.count ?? 0) + recordSize
            + 16 * options.needs.count + 64 * options.substitutions.count
    }

    mutating func renewKey(to key: String, at now: QueueTime) {
        options.key = key
        // No server has seen this key, so a 409 cannot mean that one is still working on it. Nor can it have been sent
        // just before an earlier crash, which is what `unblockedAt` is compared with.
        mayHaveBeenSeen = false
        conflictSince = nil
        unblockedAt = now
        if batch != nil { batch = BatchState() }
    }

    mutating func release() {
        state = .waiting
        note = nil
    }

    /// Ends a backoff, or a wait for its batch to fill.
    mutating func flush(at now: QueueTime) {
        due = max(now, notBefore)
        stopFilling()
    }

    mutating func stopWaiting(for cause: Waits, at now: QueueTime) {
        waits.remove(cause)
        if waits.isEmpty { unblockedAt = now }
    }

    mutating func end(as state: JobState, _ reason: EndReason? = nil, note: String? = nil, at now: QueueTime) {
        self.state = state
        self.reason = reason
        self.note = note
        endedAt = now
        pendingAction = nil
        conflictSince = nil
        stopFilling()
    }

    mutating func addToHistory(_ attempt: Attempt) {
        attempts += 1
        history.append(attempt)
        if history.count > Self.historyLimit { history.remove(at: 1) }
    }

    mutating func fail(after parent: JobID, which state: JobState?, at now: QueueTime) {
        let fate = state.map { $0 == .failed ? "failed" : "was cancelled" } ?? "was removed"
        end(as: .failed, .dependency, note: "it follows job \(parent), which \(fate)", at: now)
    }

    mutating func expire(at now: QueueTime) { end(as: .failed, .expired, note: expiryNote, at: now) }
    mutating func failAsDamaged(at now: QueueTime) { end(as: .failed, .damaged, note: note, at: now) }

    /// Makes an ended job wait again, at its old place in its lane, with all its attempts before it.
    mutating func revive(at now: QueueTime) {
        if options.lane != nil, !occupiesLane { waits.insert(.lane) }
        state = .waiting
        reason = nil
        note = nil
        endedAt = nil
        attemptsBeforeRetry = attempts
        due = max(notBefore, min(due, now))
        unblockedAt = now
        if let expiresAt, expiresAt <= now { self.expiresAt = options.expire.map { now + $0 } }
    }
}
