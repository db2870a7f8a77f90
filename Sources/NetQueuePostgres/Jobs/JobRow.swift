import FoundationEssentials
import NetQueueJobs
import NetQueueSystem

/// A row of the `jobs` table: the job, and the columns that coordinate the daemons.
struct JobRow {
    /// The columns that ``init(_:codec:partitions:at:)`` reads. Those after `record` rebuild a job whose record is damaged.
    static let columns: Statement.Fragment = """
        jobs.sequence, version, holder, is_parent, record, bucket, state, cause, nonce, size, key, lane, behind,
        timer_time
        """

    var job: QueuedJob
    var version = 0
    var holder: Int?
    var isParent = false
    /// The bucket of the job counts that includes this job.
    var bucket: JobCounts.Bucket

    init(new job: QueuedJob) {
        self.job = job
        bucket = JobCounts.Bucket(of: job)
    }

    init(_ row: Rows.Row, codec: StoreCodec, partitions: (Partition.ID) -> Partition?, at now: QueueTime) throws {
        version = row.int(1)
        holder = row.optionalInt(2)
        isParent = row.bool(3)
        bucket = JobCounts.Bucket(
            partition: row.int(5), state: JobState(rawValue: row.string(6)) ?? .waiting, cause: row.string(7))
        do {
            if let stored = try codec.jobUnlessDamaged(row.data(4)), stored.id.sequence == row.int(0) {
                job = stored
                return
            }
        } catch is RecordError {
            throw StoreUnavailable("a newer netqueue shares this queue; upgrade this daemon")
        }
        job = QueuedJob(
            damaged: JobID(sequence: row.int(0), nonce: row.int(8)), partition: partitions(bucket.partition),
            state: bucket.state, size: row.int(9), at: now)
        job.options.key = codec.open(name: row.string(10))
        job.options.lane = row.isNull(11) ? nil : codec.open(name: row.string(11))
        if row.bool(12) { job.waits = .lane }
        if job.state.hasEnded { job.endedAt = QueueTime(microseconds: row.int(13)) }
    }

    var sequence: Int { job.id.sequence }

    /// The job, claimed if any daemon holds it.
    var visibleJob: QueuedJob {
        var job = job
        job.isClaimed = holder != nil
        return job
    }

    /// Labels are stored as hashes, because one can exceed the size limit of an index entry.
    static func stored(label: String) -> Data { Digest(of: label.bytes).data }
}

extension JobQuery {
    /// The query as SQL. Where rows are ordered by a column and then `sequence`, that column is matched as a range. The
    /// primary key then cannot supply the order, so the planner uses the right index whatever its statistics say.
    func statement(limit: Int) -> Statement {
        var select: Statement = "SELECT \(sql: JobRow.columns) FROM jobs WHERE "
        func range(_ column: Statement.Fragment, is value: some Parameter, after sequence: Int = 0) {
            select += "(\(sql: column), sequence) > (\(value), \(sequence)) AND \(sql: column) <= \(value)"
            select += " ORDER BY \(sql: column), sequence"
        }
        switch self {
        case .sequence(let sequence): select += "sequence = \(sequence)"
        case .key(let key, let keyspace): select += "key = \(key.bytes) AND keyspace = \(keyspace)"
        case .lane(let lane): select += "lane = \(lane.bytes) ORDER BY behind, sequence"
        case .behind(let lane, let after):
            select += "(lane, behind, sequence) > (\(lane.bytes), true, \(after)) AND lane <= \(lane.bytes)"
            select += " ORDER BY lane, behind, sequence"
        case .neighbours(let sequence, let partition, earlier: true):
            select += "(scope, sequence) < (\(partition), \(sequence)) AND scope >= \(partition)"
            select += " ORDER BY scope DESC, sequence DESC"
        case .neighbours(let sequence, let partition, earlier: false): range("scope", is: partition, after: sequence)
        case .tag(let tag, let keyspace):
            select += "keyspace = \(keyspace) AND tag BETWEEN \(tag.bytes) AND \(tag.bytes)"
            select += " ORDER BY tag, keyspace, sequence"
        case .dependents(let parent, let after): range("parent", is: parent, after: after)
        case .label(let label): range("label", is: JobRow.stored(label: label))
        case .unfinished(let partition, let after): range("scope", is: partition, after: after)
        case .priority(let priority, let partition, let after):
            select += "scope = \(partition) AND rank <> 0 AND (-rank, sequence) > (\(priority), \(after))"
            select += " AND -rank <= \(priority) ORDER BY -rank, sequence"
        case .priorityAbove(let priority, let partition):
            select += "scope = \(partition) AND rank <> 0 AND -rank > \(priority) ORDER BY -rank, sequence"
        case .marked(let mark, let after): range("mark", is: mark.rawValue, after: after)
        case .timer(let timer, let (time, sequence)):
            select += "timer = \(timer.rawValue) AND (timer_time, sequence) > (\(time.microseconds), \(sequence))"
            select += " ORDER BY timer_time, sequence"
        case .awaitingStart: select += "starts_at IS NOT NULL ORDER BY starts_at, sequence"
        }
        select += " LIMIT \(limit)"
        return select
    }

    /// The lock that stops other daemons from inserting matching rows. Version checks catch updates of existing ones.
    var lock: AdvisoryLock? {
        switch self {
        case .key(let key, let keyspace): .key(key, keyspace: keyspace)
        case .tag(let tag, let keyspace): .tag(tag, keyspace: keyspace)
        case .lane(let lane): .lane(lane)
        default: nil
        }
    }

    /// Whether a change to this job could change the answer.
    func concerns(_ job: QueuedJob) -> Bool {
        switch self {
        case .sequence(let sequence): job.id.sequence == sequence
        case .key(let key, _): job.key == key
        case .lane(let lane): job.options.lane == lane
        case .tag(let tag, _): job.options.replace == tag
        case .dependents(let parent, _): job.options.firstParent?.sequence == parent
        default: true
        }
    }
}
