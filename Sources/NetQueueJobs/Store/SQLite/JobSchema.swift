import NetQueueCore
import NetQueueSystem

/// The tables of a ``SQLiteJobStore``, and the SQL that finds jobs in them.
///
/// Some stored names differ from the code's: `tallies` holds ``JobCounts`` and `notes` holds metadata. The `bucket`
/// column is `JobCounts.Bucket.partition`. `scope` is a ``Partition``: its id in `jobs`, and its record in `tallies`.
enum JobSchema {
    /// A job's `record` is authoritative. The other columns are derived from it, for the indexes and to
    /// identify a job whose record is damaged. The indexes are partial, so a job is only in those that it needs.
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
        """,
        // From format 2, the store's latest commits are in its `RedoLog` alone.
        """
        CREATE INDEX IF NOT EXISTS jobs_prioritized ON jobs (scope, due, rank) WHERE due IS NOT NULL AND rank <> 0;
        CREATE INDEX IF NOT EXISTS jobs_by_priority ON jobs (scope, rank DESC) WHERE scope IS NOT NULL AND rank <> 0;
        """,
    ]

    static let insert: StaticString = """
        INSERT INTO jobs (
            bucket, state, cause, size, scope, rank, due, lane, behind, tag, parent, label, mark, timer, timer_time,
            starts_at, record, sequence, nonce, key, keyspace
        ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
        """

    /// Does not set the key's columns, which saves rewriting their index.
    static let update: StaticString = """
        UPDATE jobs SET
            bucket = ?, state = ?, cause = ?, size = ?, scope = ?, rank = ?, due = ?, lane = ?, behind = ?, tag = ?,
            parent = ?, label = ?, mark = ?, timer = ?, timer_time = ?, starts_at = ?, record = ?
        WHERE sequence = ?
        """

    /// Binds what ``insert`` and ``update`` have in common.
    static func bind(
        _ job: QueuedJob, columns: JobColumns, record: UnsafeRawBufferPointer, in bucket: JobCounts.Bucket,
        to statement: SQLiteStatement
    ) -> SQLiteStatement {
        statement.bind(bucket.partition).bind(bucket.state.rawValue).bind(bucket.cause).bind(job.size)
            .bind(columns.unfinishedPartition).bind(columns.rank).bind(columns.due?.microseconds)
            .bind(columns.lane).bind(columns.isBehindInLane ? 1 : 0).bind(columns.tag).bind(columns.parent)
            .bind(columns.label).bind(columns.mark?.rawValue).bind(columns.timer?.rawValue)
            .bind(columns.timerTime?.microseconds).bind(columns.startsAt).bind(inPlace: record).bind(job.id.sequence)
    }

    static func payload(_ part: JobPart, of job: JobID, in database: SQLiteConnection) throws -> Payload? {
        try database.statement(
            at: part == .request
                ? "SELECT headers, body FROM requests WHERE sequence = ?"
                : "SELECT headers, body FROM responses WHERE sequence = ?"
        ).bind(job.sequence).first { Payload(encodedHeaders: $0.data(0), inlineBody: $0.data(1)) }
    }

    /// The columns from which a stub is built for a job whose record is damaged.
    static let stubColumns = "sequence, nonce, bucket, state, size, key, lane, behind, due, timer_time"
    static let stubColumnCount: Int32 = 10

    static func stub(
        in row: SQLiteStatement.Row, codec: StoreCodec, at now: QueueTime, partition: (Partition.ID) -> Partition?
    ) -> QueuedJob {
        var job = QueuedJob(
            damaged: JobID(sequence: row.int(0), nonce: row.int(1)), partition: partition(row.int(2)),
            state: JobState(rawValue: row.string(3)) ?? .waiting, size: min(max(0, row.int(4)), Limits.requestBody * 2),
            at: row.optionalInt(8).map(QueueTime.init) ?? now)
        try? job.options.set(.key, to: codec.open(name: row.string(5)) ?? "", named: "key")
        try? job.options.set(.lane, to: codec.open(name: row.string(6)) ?? "", named: "lane")
        if row.int(7) != 0 { job.waits = .lane }
        if job.state.hasEnded { job.endedAt = QueueTime(microseconds: row.int(9)) }
        return job
    }

    /// The statement that selects a query's sequence numbers and records. The caller binds the last parameter, the
    /// limit.
    static func select(_ query: JobQuery, in database: SQLiteConnection) throws -> SQLiteStatement {
        func jobs(_ clauses: StaticString) throws -> SQLiteStatement {
            try database.statement(at: clauses) { "SELECT sequence, record FROM jobs WHERE \(clauses) LIMIT ? + 0" }
        }
        // "LIMIT ? + 0" keeps SQLite from planning the statement again for each new limit.
        return switch query {
        case .sequence(let sequence): try jobs("sequence = ?").bind(sequence)
        case .key(let key, let keyspace): try jobs("key = ? AND keyspace = ?").bind(key).bind(keyspace)
        case .lane(let lane): try jobs("lane = ? ORDER BY behind, sequence").bind(lane)
        case .behind(let lane, let after):
            try jobs("lane = ? AND behind = 1 AND sequence > ? ORDER BY sequence").bind(lane).bind(after)
        case .neighbours(let sequence, let partition, earlier: true):
            try jobs("scope = ? AND sequence < ? ORDER BY sequence DESC").bind(partition).bind(sequence)
        case .neighbours(let sequence, let partition, earlier: false):
            try jobs("scope = ? AND sequence > ? ORDER BY sequence").bind(partition).bind(sequence)
        case .tag(let tag, let keyspace):
            try jobs("tag = ? AND keyspace = ? ORDER BY sequence").bind(tag).bind(keyspace)
        case .label(let label): try jobs("label = ? ORDER BY sequence").bind(label)
        case .unfinished(let partition, let after):
            try jobs("scope = ? AND sequence > ? ORDER BY sequence").bind(partition).bind(after)
        case .priority(let priority, let partition, let after):
            try jobs("scope = ? AND rank = ? AND rank <> 0 AND sequence > ? ORDER BY sequence")
                .bind(partition).bind(-priority).bind(after)
        case .priorityAbove(let priority, let partition):
            try jobs("scope = ? AND rank < ? AND rank <> 0 ORDER BY rank DESC, sequence")
                .bind(partition).bind(-priority)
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

    /// The columns of each index. The first is the one that is null for a job that the index leaves out, except that
    /// `jobs_prioritized` and `jobs_by_priority` also leave out those of rank 0.
    private static let indexColumns = [
        "jobs_by_key": ["key", "keyspace"], "jobs_unfinished": ["scope"], "jobs_due": ["due", "scope", "rank"],
        "jobs_by_lane": ["lane", "behind"], "jobs_by_tag": ["tag", "keyspace"], "jobs_by_parent": ["parent"],
        "jobs_by_label": ["label"], "jobs_marked": ["mark"], "jobs_timed": ["timer", "timer_time"],
        "jobs_starting": ["starts_at"], "jobs_prioritized": ["due", "scope", "rank"],
        "jobs_by_priority": ["scope", "rank"],
    ]

    private static let missingFromIndex: String = {
        let tests = indexColumns.map { name, columns in
            let same = (columns + ["sequence"]).map { "\($0) = job.\($0)" }.joined(separator: " AND ")
            let ranked = name == "jobs_prioritized" || name == "jobs_by_priority" ? "rank <> 0 AND" : ""
            return "\(ranked) job.\(columns[0]) IS NOT NULL"
                + " AND NOT EXISTS (SELECT 1 FROM jobs INDEXED BY \(name) WHERE \(ranked) \(same))"
        }
        return "SELECT 1 FROM jobs AS job WHERE job.sequence = ? AND (\(tests.joined(separator: " OR ")))"
    }()

    /// Whether a job is in every index that should have it, or is no longer stored. This checks one job at a time
    /// because SQLite's `integrity_check` reads the whole file at once, which would block new jobs.
    static func isFullyIndexed(_ sequence: Int, in database: SQLiteConnection) throws -> Bool {
        try database.statement(missingFromIndex).bind(sequence).first { _ in false } ?? true
    }
}
