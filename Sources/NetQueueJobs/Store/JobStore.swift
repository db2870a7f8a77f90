import FoundationEssentials

/// Where a queue keeps its jobs. It stores, finds and claims them; what a change means is decided by the `JobStateMachine`.
///
/// Every call blocks, and all come from one thread. Writes happen only inside ``transaction(_:)``, and see
/// each other there. No query may cost more because more jobs are stored.
package protocol JobStore: AnyObject {
    var traits: StoreTraits { get }

    /// Runs a batch of changes, and returns only once they would survive a power cut. If it throws, none of them
    /// happened, claims included. One that changes nothing writes nothing.
    func transaction(_ changes: () throws -> Void) throws

    /// A number higher than that of any stored job.
    func nextSequence() throws -> Int
    /// Adds a job if `old` is nil, removes it with its payloads if `new` is nil, and otherwise rewrites it.
    func replace(_ old: QueuedJob?, with new: QueuedJob?) throws
    /// A job whose record is damaged comes back with what is known of it, and ``QueuedJob/isDamaged``.
    func jobs(_ query: JobQuery, limit: Int) throws -> [QueuedJob]
    /// Looks at a bounded number of jobs after a sequence number, and returns up to `limit` of those in any of
    /// `states`, or in any state if that is empty. `last` is where to go on, unless the end was reached.
    func page(after sequence: Int, states: Set<JobState>, limit: Int) throws -> (jobs: [QueuedJob], last: Int?)

    func payload(_ part: JobPart, of job: JobID) throws -> Payload?
    func setPayload(_ payload: Payload?, _ part: JobPart, of job: JobID) throws

    /// Picks due jobs that nobody holds, by priority and then by how long they have been due, and holds them.
    func claim(_ request: ClaimRequest) throws -> Claim
    /// Lets go of a claim. Returns false if it was no longer held, in which case its outcome must be dropped.
    func release(_ job: JobID) throws -> Bool

    func jobCounts() throws -> JobCounts
    /// How many of each partition's waiting jobs are claimed.
    func running() throws -> [Partition.ID: Int]

    /// Small facts that must outlive a restart, such as pauses.
    func metadata(_ name: String) throws -> Data?
    func setMetadata(_ value: Data?, for name: String) throws

    func space() -> StoreSpace
    /// Does a bounded share of housekeeping outside any transaction, and returns whether more is left.
    func compact() throws -> Bool
    /// Mends the damage that an error points to, if it can, and returns whether it did. Jobs may be gone afterwards.
    func recover(from error: any Error) throws -> Bool
    /// Whether each of these jobs is in all of the stored indexes that should have it.
    func hasIndexed(_ sequences: [Int]) throws -> Bool
    /// Records a clean stop and lets go of the store. Nothing is called afterwards.
    func close() throws
}

extension JobStore {
    package func recover(from error: any Error) throws -> Bool { false }
    package func hasIndexed(_ sequences: [Int]) throws -> Bool { true }
}

/// What may be known about a store from any thread.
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

/// Damage that cannot be put down to particular jobs.
package struct StoreLoss: Sendable {
    package var cause: String
    /// Where the damaged files were set aside. The loss is reported for as long as they are there.
    package var keptAt: String
}

package enum StoreSpace: Sendable {
    case ample
    /// Delivered and cancelled jobs should be dropped early.
    case short
    /// That too, and new jobs are refused: what is left is for recording outcomes.
    case full
}

package enum JobPart: Sendable {
    case request, response
}

/// The ways to find jobs, each served by one index over ``JobColumns``. Unless it says otherwise, oldest first.
package enum JobQuery: Sendable {
    case sequence(Int)
    case key(String, keyspace: Int)
    /// The jobs that occupy a lane: the one whose turn it is, if any, and then the others.
    case lane(String)
    /// The unfinished and failed jobs with a replace tag: the newest, and any older one that is still running.
    case tag(String, keyspace: Int)
    /// The unfinished and failed jobs that follow a job, after a sequence number.
    case dependents(of: Int, after: Int)
    /// The unfinished and failed jobs with a label.
    case label(String)
    case unfinished(in: Partition.ID)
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

    package init(rank: Int, due: QueueTime, sequence: Int) {
        (self.rank, self.due, self.sequence) = (rank, due, sequence)
    }

    package init(of job: QueuedJob) { self.init(rank: -job.options.priority, due: job.due, sequence: job.id.sequence) }

    package static let start = ClaimPosition(rank: .min, due: .distantPast, sequence: 0)

    package static func < (left: Self, right: Self) -> Bool {
        (left.rank, left.due, left.sequence) < (right.rank, right.due, right.sequence)
    }
}

package struct ClaimRequest: Sendable {
    /// The partitions whose jobs compete for the same slots.
    package var partitions: [Partition.ID]
    package var limit: Int
    /// Skips the jobs up to here. Probes take turns this way without writing anything.
    package var after = ClaimPosition.start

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
