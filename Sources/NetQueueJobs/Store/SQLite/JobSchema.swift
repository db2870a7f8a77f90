import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The tables of a SQLite job store, and the SQL that finds jobs in them.
enum JobSchema {
    /// Format 1. A job's `record` is the truth; the other columns are derived from it, for the indexes and so that a
    /// damaged record can still be accounted for. Each index is partial: a job is only in those that it needs.
    static let migrations = [
        """
        CREATE TABLE jobs (
            sequence INTEGER PRIMARY KEY, nonce INTEGER NOT NULL, key TEXT NOT NULL, keyspace INTEGER NOT NULL,
            bucket INTEGER NOT NULL, state TEXT NOT NULL, cause TEXT NOT NULL, size INTEGER NOT NULL,
            scope INTEGER, rank INTEGER NOT NULL, due INTEGER, lane TEXT, behind INTEGER NOT NULL, tag TEXT,
            parent INTEGER, label TEXT, mark INTEGER, timer INTEGER, timer_time INTEGER, starts_at INTEGER,
            record BLOB NOT NULL
        );
        CREATE INDEX jobs_by_key ON jobs (key, keyspace);
        CREATE INDEX jobs_unfinished ON jobs (scope) WHERE scope IS NOT NULL;
        CREATE INDEX jobs_due ON jobs (scope, rank, due) WHERE due IS NOT NULL;
        CREATE INDEX jobs_by_lane ON jobs (lane, behind) WHERE lane IS NOT NULL;
        CREATE INDEX jobs_by_tag ON jobs (tag, keyspace) WHERE tag IS NOT NULL;
        CREATE INDEX jobs_by_parent ON jobs (parent) WHERE parent IS NOT NULL;
        CREATE INDEX jobs_by_label ON jobs (label) WHERE label IS NOT NULL;
        CREATE INDEX jobs_marked ON jobs (mark) WHERE mark IS NOT NULL;
        CREATE INDEX jobs_timed ON jobs (timer, timer_time) WHERE timer IS NOT NULL;
        CREATE INDEX jobs_starting ON jobs (starts_at) WHERE starts_at IS NOT NULL;
        CREATE TABLE requests (sequence INTEGER PRIMARY KEY, headers BLOB NOT NULL, body BLOB NOT NULL);
        CREATE TABLE responses (sequence INTEGER PRIMARY KEY, headers BLOB NOT NULL, body BLOB NOT NULL);
        CREATE TABLE spooled (name TEXT PRIMARY KEY) WITHOUT ROWID;
        CREATE TABLE tallies (
            bucket INTEGER NOT NULL, state TEXT NOT NULL, cause TEXT NOT NULL,
            count INTEGER NOT NULL, size INTEGER NOT NULL, scope BLOB,
            PRIMARY KEY (bucket, state, cause)
        ) WITHOUT ROWID;
        CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
        """
    ]

    static let insert: StaticString = """
        INSERT INTO jobs (
            bucket, state, cause, size, scope, rank, due, lane, behind, tag, parent, label, mark, timer, timer_time,
            starts_at, record, sequence, nonce, key, keyspace
        ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
        """

    /// Leaves the key's columns alone, and with them their index.
    static let update: StaticString = """
        UPDATE jobs SET
            bucket = ?, state = ?, cause = ?, size = ?, scope = ?, rank = ?, due = ?, lane = ?, behind = ?, tag = ?,
            parent = ?, label = ?, mark = ?, timer = ?, timer_time = ?, starts_at = ?, record = ?
        WHERE sequence = ?
        """

    /// Binds what ``insert`` and ``update`` have in common.
    static func bind(_ job: QueuedJob, in bucket: JobCounts.Bucket, to statement: SQLiteStatement) -> SQLiteStatement {
        let columns = JobColumns(of: job)
        return statement.bind(bucket.partition).bind(bucket.state.rawValue).bind(bucket.cause).bind(job.size)
            .bind(columns.unfinishedPartition).bind(columns.rank).bind(columns.due?.microseconds)
            .bind(columns.lane).bind(columns.isBehindInLane ? 1 : 0).bind(columns.tag).bind(columns.parent)
            .bind(columns.label).bind(columns.mark?.rawValue).bind(columns.timer?.rawValue)
            .bind(columns.timerTime?.microseconds).bind(columns.startsAt).bind(job.record).bind(job.id.sequence)
    }

    static func payload(_ part: JobPart, of job: JobID, in database: SQLiteConnection) throws -> Payload? {
        try database.statement(
            at: part == .request
                ? "SELECT headers, body FROM requests WHERE sequence = ?"
                : "SELECT headers, body FROM responses WHERE sequence = ?"
        ).bind(job.sequence).first { Payload(encodedHeaders: $0.data(0), inlineBody: $0.data(1)) }
    }

    /// The columns that still say something about a job whose record is damaged.
    static let remnantColumns = "sequence, nonce, bucket, state, size, key, lane, behind, due, timer_time"
    static let remnantCount: Int32 = 10

    static func remnant(in row: SQLiteStatement.Row, at now: QueueTime, partition: (Partition.ID) -> Partition?) -> QueuedJob {
        var job = QueuedJob(
            damaged: JobID(sequence: row.int(0), nonce: row.int(1)), partition: partition(row.int(2)),
            state: JobState(rawValue: row.string(3)) ?? .waiting, size: min(max(0, row.int(4)), Limits.requestBody * 2),
            at: row.optionalInt(8).map(QueueTime.init) ?? now)
        try? job.options.set(.key, to: row.string(5), named: "key")
        try? job.options.set(.lane, to: row.string(6), named: "lane")
        if row.int(7) != 0 { job.waits = .lane }
        if job.state.hasEnded { job.endedAt = QueueTime(microseconds: row.int(9)) }
        return job
    }

    /// A statement that yields each job's sequence and record, bound up to its last parameter: the limit.
    static func select(_ query: JobQuery, in database: SQLiteConnection) throws -> SQLiteStatement {
        func jobs(_ clauses: StaticString) throws -> SQLiteStatement {
            try database.statement(at: clauses) { "SELECT sequence, record FROM jobs WHERE \(clauses) LIMIT ? + 0" }
        }
        // "LIMIT ? + 0" keeps SQLite from planning the statement again for each new limit.
        return switch query {
        case .sequence(let sequence): try jobs("sequence = ?").bind(sequence)
        case .key(let key, let keyspace): try jobs("key = ? AND keyspace = ?").bind(key).bind(keyspace)
        case .lane(let lane): try jobs("lane = ? ORDER BY behind, sequence").bind(lane)
        case .tag(let tag, let keyspace):
            try jobs("tag = ? AND keyspace = ? ORDER BY sequence").bind(tag).bind(keyspace)
        case .label(let label): try jobs("label = ? ORDER BY sequence").bind(label)
        case .unfinished(let partition): try jobs("scope = ? ORDER BY sequence").bind(partition)
        case .awaitingStart: try jobs("starts_at IS NOT NULL ORDER BY starts_at, sequence")
        case .dependents(let parent, let after):
            try jobs("parent = ? AND sequence > ? ORDER BY sequence").bind(parent).bind(after)
        case .marked(let mark, let after):
            try jobs("mark = ? AND sequence > ? ORDER BY sequence").bind(mark.rawValue).bind(after)
        case .timer(let timer, let after):
            try jobs("timer = ? AND (timer_time, sequence) > (?, ?) ORDER BY timer_time, sequence")
                .bind(timer.rawValue).bind(after.time.microseconds).bind(after.sequence)
        }
    }
}
