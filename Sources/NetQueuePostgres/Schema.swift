import NetQueueJobs
import NetQueueSystem

/// The tables and functions of a shared queue, all in the schema `netqueue`.
enum Schema {
    /// Migrations are only ever appended.
    private static let migrations: [[Statement]] = [format1]

    /// Added to the stored format number while the queue has a keyring. Release 0.1.0 does not look for one, and would
    /// store plain jobs beside the sealed ones. It checks the number on each connection, and refuses this as newer.
    private static let encryptedOffset = 100

    /// Stores the format number. Run it in the same transaction as a migration, or a change of the keyring.
    static var storeFormat: Statement {
        """
        UPDATE format SET version = \(migrations.count) + CASE
            WHEN EXISTS (SELECT FROM notes WHERE name = \(Keyring.name.bytes)) THEN \(encryptedOffset) ELSE 0 END
        """
    }

    /// A job's `record` is authoritative. The other columns are derived from it, as in the SQLite store, except that
    /// `holder` is the daemon that has claimed it, `version` counts changes and claims, and `is_parent` says that some
    /// job has named it in `after`.
    private static let format1: [Statement] = [
        "CREATE SEQUENCE job_numbers",
        """
        CREATE TABLE jobs (
            sequence bigint PRIMARY KEY, version bigint NOT NULL, holder bigint, nonce bigint NOT NULL,
            keyspace bigint NOT NULL, bucket bigint NOT NULL, size bigint NOT NULL, scope bigint,
            rank bigint NOT NULL, due bigint, parent bigint, mark bigint, timer bigint, timer_time bigint,
            starts_at bigint, is_parent boolean NOT NULL, behind boolean NOT NULL, state text NOT NULL,
            cause text NOT NULL, key bytea NOT NULL, lane bytea, tag bytea, label bytea, record bytea NOT NULL
        ) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false)
        """,
        "CREATE INDEX jobs_by_key ON jobs (key, keyspace)",
        "CREATE INDEX jobs_unfinished ON jobs (scope, sequence) WHERE scope IS NOT NULL",
        "CREATE INDEX jobs_due ON jobs (scope, rank, due, sequence) WHERE due IS NOT NULL AND holder IS NULL",
        "CREATE INDEX jobs_held ON jobs (holder) WHERE holder IS NOT NULL",
        "CREATE INDEX jobs_by_lane ON jobs (lane, behind, sequence) WHERE lane IS NOT NULL",
        "CREATE INDEX jobs_by_tag ON jobs (tag, keyspace, sequence) WHERE tag IS NOT NULL",
        "CREATE INDEX jobs_by_parent ON jobs (parent, sequence) WHERE parent IS NOT NULL",
        "CREATE INDEX jobs_by_label ON jobs (label, sequence) WHERE label IS NOT NULL",
        "CREATE INDEX jobs_marked ON jobs (mark, sequence) WHERE mark IS NOT NULL",
        "CREATE INDEX jobs_timed ON jobs (timer, timer_time, sequence) WHERE timer IS NOT NULL",
        "CREATE INDEX jobs_starting ON jobs (starts_at, sequence) WHERE starts_at IS NOT NULL",
        """
        CREATE TABLE payloads (
            sequence bigint, is_response boolean, headers bytea NOT NULL, body bytea NOT NULL,
            PRIMARY KEY (sequence, is_response)
        )
        """,
        """
        CREATE TABLE tallies (
            bucket bigint, state text, cause text, shard bigint, count bigint NOT NULL, size bigint NOT NULL,
            scope bytea NOT NULL, PRIMARY KEY (bucket, state, cause, shard)
        ) WITH (fillfactor = 50)
        """,
        // A large body is `loose` until a job refers to it, then `used`, and `dropped` while its chunks are deleted.
        "CREATE TABLE bodies (name text PRIMARY KEY, state text NOT NULL, written_at timestamptz NOT NULL)",
        "CREATE INDEX bodies_unused ON bodies (state, written_at) WHERE state <> 'used'",
        "CREATE TABLE chunks (name text, start bigint, data bytea NOT NULL, PRIMARY KEY (name, start))",
        "ALTER TABLE chunks ALTER data SET STORAGE EXTERNAL",
        "CREATE TABLE notes (name bytea PRIMARY KEY, value bytea NOT NULL)",
        "CREATE TABLE items (hash bytea PRIMARY KEY, key bytea NOT NULL, value bytea NOT NULL)",
        """
        CREATE TABLE daemons (
            id bigint PRIMARY KEY, host bytea NOT NULL, process bigint NOT NULL, version text NOT NULL,
            started_at timestamptz NOT NULL, expires_at timestamptz NOT NULL
        )
        """,
        // Fails a statement, and with it the rest of its pipeline, so that a check costs no round trip.
        """
        CREATE FUNCTION require(holds boolean, code text, message text) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            IF holds IS NOT TRUE THEN RAISE EXCEPTION USING ERRCODE = code, MESSAGE = message; END IF;
        END $$
        """,
        // The earliest due time of each priority's unclaimed jobs in a partition, highest priority first. It is a skip
        // scan of the index, and is inlined, so a caller's `LIMIT` stops it early.
        """
        CREATE FUNCTION fronts(of_scope bigint) RETURNS TABLE (rank bigint, due bigint) LANGUAGE sql STABLE AS $$
            WITH RECURSIVE front AS (
                (SELECT rank, due FROM jobs WHERE scope = of_scope AND due IS NOT NULL AND holder IS NULL
                 ORDER BY rank, due LIMIT 1)
                UNION ALL
                SELECT next.* FROM front, LATERAL (
                    SELECT rank, due FROM jobs
                    WHERE scope = of_scope AND due IS NOT NULL AND holder IS NULL AND rank > front.rank
                    ORDER BY rank, due LIMIT 1) next
            ) SELECT * FROM front
        $$
        """,
    ]

    /// Lets a claim find the priorities that have a job due without walking those that have none, and a full backlog
    /// find its jobs of the lowest priority.
    ///
    /// This is added to format 1 without raising it, since a daemon that does not know of it can still share the tables.
    private static let prioritySearch: [Statement] = [
        """
        CREATE INDEX IF NOT EXISTS jobs_prioritized ON jobs (scope, due, rank)
        WHERE due IS NOT NULL AND holder IS NULL AND rank <> 0
        """,
        "CREATE INDEX IF NOT EXISTS jobs_by_priority ON jobs (scope, (-rank), sequence) WHERE scope IS NOT NULL AND rank <> 0",
        // The ranks that may have an unclaimed job due, highest priority first. If few jobs with a priority are due,
        // they name the ranks. If many are, `fronts` is likely to come to one soon.
        """
        CREATE OR REPLACE FUNCTION due_ranks(of_scope bigint, by_time bigint) RETURNS TABLE (rank bigint)
        LANGUAGE sql STABLE AS $$
            WITH few AS MATERIALIZED (
                SELECT rank FROM jobs WHERE scope = of_scope AND due <= by_time AND holder IS NULL AND rank <> 0
                ORDER BY due LIMIT 500)
            (SELECT rank FROM (SELECT rank FROM few UNION SELECT 0) AS ranks
             WHERE (SELECT count(*) FROM few) < 500 ORDER BY rank)
            UNION ALL
            SELECT rank FROM fronts(of_scope) WHERE (SELECT count(*) FROM few) = 500
        $$
        """,
    ]

    /// Applies the missing migrations in one transaction. A newer format is refused and left unchanged.
    static func migrate(_ connection: PostgresConnection, of database: PostgresDatabase) throws {
        func format() throws -> Int {
            let exists = "SELECT FROM pg_tables WHERE schemaname = 'netqueue' AND tablename = 'format'" as Statement
            guard try !connection.run([exists])[0].isEmpty else { return 0 }
            let stored = try connection.run(["SELECT version FROM netqueue.format"])[0].first?.int(0) ?? 0
            let found = stored > encryptedOffset ? stored - encryptedOffset : stored
            guard (0...migrations.count).contains(found) else {
                throw NewerFormatError(path: database.description, found: found, supported: migrations.count)
            }
            return found
        }
        func hasPrioritySearch() throws -> Bool {
            try connection.run([
                """
                SELECT FROM pg_indexes
                WHERE schemaname = 'netqueue' AND indexname IN ('jobs_prioritized', 'jobs_by_priority')
                """
            ])[0].count == 2
        }
        if try format() == migrations.count, try hasPrioritySearch() { return }

        connection.isMigrating = true
        defer { connection.isMigrating = false }
        // `CREATE SCHEMA IF NOT EXISTS` needs a privilege on the database even if the schema exists, so look first.
        let hasSchema = try !connection.run([
            "BEGIN", "SET LOCAL statement_timeout = 0", "SELECT pg_advisory_xact_lock(\(AdvisoryLock.migration.id))",
            "SELECT FROM pg_namespace WHERE nspname = 'netqueue'",
        ])[3].isEmpty
        let found = try format()
        var statements: [Statement] = hasSchema ? [] : ["CREATE SCHEMA netqueue"]
        if found == 0 {
            statements += ["CREATE TABLE format (version bigint NOT NULL)", "INSERT INTO format VALUES (0)"]
        }
        statements += migrations.dropFirst(found).joined()
        if try !hasPrioritySearch() { statements += prioritySearch }
        _ = try connection.run(statements + [storeFormat, "COMMIT"])
    }
}
