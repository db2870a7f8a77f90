import FoundationEssentials

/// The storage backend of a queue. It stores, finds and claims jobs; `JobStateMachine` decides what each change means.
///
/// Every call blocks, and all come from one thread. Writes happen only inside ``transaction(_:)``, where reads see
/// them. No query may get slower as more jobs are stored.
package protocol JobStore: AnyObject {
    var traits: StoreTraits { get }

    /// Runs `changes` atomically, and returns only once the commit is synced to disk. If it throws, everything is
    /// rolled back, claims included. A transaction that changes nothing writes nothing.
    ///
    /// The sync is in ``RedoLog/append(_:headroom:)`` for the SQLite and File stores, and the server's own at `COMMIT`
    /// for `PostgresJobStore`.
    func transaction(_ changes: () throws -> Void) throws
    /// Rises with each call that writes or releases something, even if that call throws.
    var changeCount: Int { get }

    /// A number higher than that of any stored job.
    func nextSequence() throws -> Int
    /// Adds a job if `old` is nil, removes it with its payloads if `new` is nil, and otherwise rewrites it.
    func replace(_ old: QueuedJob?, with new: QueuedJob?) throws
    /// A job whose record is damaged is returned as a stub; see ``QueuedJob/isDamaged``.
    func jobs(_ query: JobQuery, limit: Int) throws -> [QueuedJob]
    /// Scans a bounded number of jobs after `sequence`, and returns up to `limit` of those in `states` (empty means
    /// any). `last` is the cursor for the next page, or nil at the end.
    func page(after sequence: Int, states: Set<JobState>, limit: Int) throws -> (jobs: [QueuedJob], last: Int?)
    /// Counts the unfinished jobs among the next `limit` that ``JobQuery/label(_:)`` finds after `sequence`, without
    /// decoding any. `last` is the cursor for the next count, or nil at the end.
    func countUnfinished(label: String, after sequence: Int, limit: Int) throws -> (count: Int, last: Int?)

    func payload(_ part: JobPart, of job: JobID) throws -> Payload?
    func setPayload(_ payload: Payload?, _ part: JobPart, of job: JobID) throws
    /// Says that this transaction is about to read these, so that a store across a network can fetch them at once.
    func prefetch(jobs sequences: [Int]) throws
    func prefetch(requestsOf jobs: [JobID]) throws

    /// Claims due jobs that are not yet claimed, by priority and then in the request's order.
    func claim(_ request: ClaimRequest) throws -> Claim
    /// Releases a claim. Returns false if it was already lost, in which case the attempt's outcome must be dropped.
    func release(_ job: JobID) throws -> Bool

    func jobCounts() throws -> JobCounts
    /// How many of each partition's waiting jobs are claimed.
    func running() throws -> [Partition.ID: Int]

    /// Reads a small named value that outlives a restart, such as the pauses. Stored names call these "notes".
    func metadata(_ name: String) throws -> Data?
    /// Every value whose name starts with the bytes of `prefix`, by its whole name.
    func metadata(withPrefix prefix: String) throws -> [String: Data]
    func setMetadata(_ value: Data?, for name: String) throws

    func space() -> StoreSpace
    /// Reclaims a bounded amount of disk space, outside any transaction, and returns whether more is left to do.
    func compact() throws -> Bool
    /// Rebuilds the store if `error` reports corruption, and returns whether it did. Jobs may be lost by then.
    func recover(from error: any Error) throws -> Bool
    /// Whether each of these jobs is in all of the stored indexes that should have it.
    func hasIndexed(_ sequences: [Int]) throws -> Bool
    /// Records a clean shutdown and releases the store. Nothing is called afterwards.
    func close() throws
}

extension JobStore {
    package func prefetch(jobs sequences: [Int]) throws {}
    package func prefetch(requestsOf jobs: [JobID]) throws {}
    package func recover(from error: any Error) throws -> Bool { false }
    package func hasIndexed(_ sequences: [Int]) throws -> Bool { true }
}

/// The properties of a store that can be read from any thread.
package struct StoreTraits: Sendable {
    /// The backend's name in the configuration.
    package var backend: String
    package var clock: QueueClock
    package var spool: any Spool
    /// Where its files are, if it has any.
    package var folder: String?
    package var isTransient = false
    package var jobLimit: Int?
    /// For a ``SharedJobStore``: yields when another daemon may have changed something, and at least once a second.
    package var peerChanges: AsyncStream<Void>?
    /// When the store was last opened after a crash. Any job that could run before then may have been sent.
    package var recoveredAt: QueueTime?
    package var loss: StoreLoss?

    package init(backend: String, clock: QueueClock, spool: any Spool) {
        self.backend = backend
        self.clock = clock
        self.spool = spool
    }
}

/// Damage that may have lost jobs, without showing which ones.
package struct StoreLoss: Sendable {
    package var cause: String
    /// The folder with the damaged files. The loss is reported for as long as they are there.
    package var keptAt: String
}

package enum StoreSpace: Sendable {
    case ample
    /// Delivered and cancelled jobs should be dropped early.
    case short
    /// As `short`, and new jobs are refused too: the remaining space is needed to record outcomes.
    case full
}

package enum JobPart: Sendable {
    case request, response
}

/// The ways to find jobs, each served by one index over ``JobColumns``. Unless it says otherwise, oldest first.
package enum JobQuery: Sendable {
    case sequence(Int)
    case key(String, keyspace: Int)
    /// The jobs that occupy a lane: its head, if it has one, and then those waiting behind it.
    case lane(String)
    /// The jobs that wait behind a lane's head, after a sequence number.
    case behind(inLane: String, after: Int)
    /// A partition's unfinished jobs on one side of a sequence number, nearest first.
    case neighbours(of: Int, in: Partition.ID, earlier: Bool)
    /// The unfinished and failed jobs with a replace tag: the newest, and any older one that is still running.
    case tag(String, keyspace: Int)
    /// The unfinished and failed jobs that follow a job, after a sequence number.
    case dependents(of: Int, after: Int)
    /// The unfinished and failed jobs with a label.
    case label(String)
    case unfinished(in: Partition.ID, after: Int = 0)
    /// A partition's unfinished jobs that have one priority, which is not 0, after a sequence number.
    case priority(Int, in: Partition.ID, after: Int)
    /// A partition's unfinished jobs whose priority is above this one and is not 0, the lowest priority first.
    case priorityAbove(Int, in: Partition.ID)
    case marked(JobColumns.Mark, after: Int)
    /// By the timer's time, and then by sequence, from just after a position.
    case timer(JobColumns.Timer, after: (time: QueueTime, sequence: Int) = (.distantPast, 0))
    /// Jobs that wait for the wall clock, earliest first.
    case awaitingStart
}

/// A job's place in the order of claiming.
package struct ClaimPosition: Comparable, Sendable {
    package var rank: Int
    package var due: QueueTime
    package var sequence: Int

    package static let start = ClaimPosition(rank: .min, due: .distantPast, sequence: 0)

    package static func < (left: Self, right: Self) -> Bool {
        (left.rank, left.due, left.sequence) < (right.rank, right.due, right.sequence)
    }
}

extension ClaimPosition {
    package init(of job: QueuedJob) { self.init(rank: -job.options.priority, due: job.due, sequence: job.id.sequence) }

    package func precedes(_ other: Self, in order: ClaimOrder) -> Bool {
        order == .oldestFirst ? self < other : (rank, other.sequence) < (other.rank, sequence)
    }
}

package struct ClaimRequest: Sendable {
    /// The partitions whose jobs compete for the same slots.
    package var partitions: [Partition.ID]
    package var limit: Int
    /// Skips the jobs up to this position, so that probes can rotate through the jobs without any write.
    package var after = ClaimPosition.start
    package var order = ClaimOrder.oldestFirst

    /// How many of a priority's latest due jobs are compared to find the newest. A store indexes jobs by their due
    /// time, by which an old job that has backed off looks new, so it sorts this many of them by their sequence.
    package var newestWindow: Int { limit + 128 }

    package init(partitions: [Partition.ID], limit: Int) {
        self.partitions = partitions
        self.limit = limit
    }
}

package struct Claim: Sendable {
    /// The jobs, each with its request's payload unless that has been lost.
    package var jobs: [(job: QueuedJob, payload: Payload?)] = []
    /// When each partition has its next job to claim. A partition that has none is left out.
    package var nextDue: [Partition.ID: QueueTime] = [:]

    package init() {}
}

/// A store that several daemons use at once. Its claims are leases, which a daemon can lose.
///
/// ``JobStore/transaction(_:)`` may run its closure again after a conflict with another daemon. A job is
/// ``QueuedJob/isClaimed`` if any daemon holds it, and ``StoreTraits/peerChanges`` is set.
package protocol SharedJobStore: JobStore {
    /// A cheaper sequence number, for a job whose order does not matter. It may be lower than a very recent job's.
    func unorderedSequence() throws -> Int
    /// Whether this daemon still holds the lease on a job. In a transaction, it then keeps it until the commit.
    func holds(_ job: JobID) throws -> Bool
    /// Tries to lock the expiry sweep for this transaction. False means that another daemon is already sweeping.
    func tryLockSweep() throws -> Bool
    /// Releases up to `limit` claims of daemons that are gone, and returns those jobs as they were.
    func releaseAbandoned(limit: Int) throws -> [QueuedJob]
    /// When each partition has its next job to claim. A partition that has none is left out.
    func nextDue(in partitions: [Partition.ID]) throws -> [Partition.ID: QueueTime]
    func daemons() throws -> [QueueDaemon]
}

/// One of the daemons that share a queue.
package struct QueueDaemon: Codable, Sendable {
    package var host: String
    package var process: Int
    package var version: String
    package var startedAt: Date
    /// How many jobs it holds.
    package var running: Int
    /// Whether it is the one that was asked.
    package var isSelf: Bool

    package init(host: String, process: Int, version: String, startedAt: Date, running: Int, isSelf: Bool) {
        self.host = host
        self.process = process
        self.version = version
        self.startedAt = startedAt
        self.running = running
        self.isSelf = isSelf
    }
}

/// The store cannot be reached for now. A commit that fails this way may have succeeded, so do not blindly retry it.
package struct StoreUnavailable: Error, CustomStringConvertible {
    package let description: String

    package init(_ description: String) { self.description = description }
}
