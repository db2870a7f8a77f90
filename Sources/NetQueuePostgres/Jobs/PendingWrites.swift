import FoundationEssentials
import NetQueueJobs

/// The buffered writes of a ``Transaction``. They are sent as a few statements with array parameters.
struct PendingWrites {
    struct PayloadKey: Hashable {
        var sequence: Int
        var isResponse: Bool
    }

    /// By sequence. Each row has the version that the table must still have, or 0 if it is not there yet.
    var saved: [Int: JobRow] = [:]
    var removed: [Int: JobRow] = [:]
    /// These and the metadata are as they are stored.
    var payloads: [PayloadKey: Payload?] = [:]
    /// Whether each of these spooled bodies now belongs to a job.
    var bodies: [String: Bool] = [:]
    var metadata: [String: Data?] = [:]

    var isEmpty: Bool { saved.isEmpty && removed.isEmpty && payloads.isEmpty && bodies.isEmpty && metadata.isEmpty }
    /// Whether these writes touch rows that other daemons can see, and so need the queue lock.
    var touchExistingRows: Bool { !removed.isEmpty || !metadata.isEmpty || saved.values.contains { $0.version > 0 } }

    func concern(_ query: JobQuery) -> Bool {
        saved.values.contains { query.concerns($0.job) } || removed.values.contains { query.concerns($0.job) }
    }

    func statements(codec: StoreCodec) -> [Statement] {
        jobStatements(codec: codec) + payloadStatements + bodyStatements + metadataStatements
    }

    private func jobStatements(codec: StoreCodec) -> [Statement] {
        let rows = saved.values.sorted { $0.sequence < $1.sequence }
        let added = rows.filter { $0.version == 0 }
        let changed = rows.filter { $0.version > 0 }
        var statements: [Statement] = []
        if !added.isEmpty {
            statements.append("INSERT INTO jobs SELECT * FROM \(statement: Self.table(of: added, codec: codec))")
        }
        if !changed.isEmpty {
            statements.append(
                """
                WITH done AS (UPDATE jobs SET
                    version = new.version, holder = new.holder, keyspace = new.keyspace, bucket = new.bucket,
                    size = new.size, scope = new.scope, rank = new.rank, due = new.due, parent = new.parent,
                    mark = new.mark, timer = new.timer, timer_time = new.timer_time, starts_at = new.starts_at,
                    is_parent = new.is_parent, behind = new.behind, state = new.state, cause = new.cause,
                    key = new.key, lane = new.lane, tag = new.tag, label = new.label, record = new.record
                FROM \(statement: Self.table(of: changed, codec: codec))
                WHERE jobs.sequence = new.sequence AND jobs.version = new.version - 1 RETURNING 1)
                \(statement: Self.versionCheck(expecting: changed.count))
                """)
        }
        if !removed.isEmpty {
            statements.append(
                """
                WITH done AS (
                    DELETE FROM jobs USING unnest(\(removed.values, \.sequence), \(removed.values, \.version))
                    AS old (sequence, version) WHERE (jobs.sequence, jobs.version) = (old.sequence, old.version)
                    RETURNING 1)
                \(statement: Self.versionCheck(expecting: removed.count))
                """)
        }
        return statements
    }

    /// Fails the transaction unless `count` rows matched, as when a job was changed or claimed after it was read.
    private static func versionCheck(expecting count: Int) -> Statement {
        "SELECT require(count(*) = \(count), '40001', 'another daemon changed a job first') FROM done"
    }

    /// The rows as they are to be stored, with the columns of `jobs` in their order.
    private static func table(of rows: [JobRow], codec: StoreCodec) -> Statement {
        let columns = rows.map { codec.columns(of: $0.job) }
        return """
            unnest(
                \(rows, \.sequence), \(rows, { $0.version + 1 }), \(rows, \.holder), \(rows, \.job.id.nonce),
                \(rows, \.job.partition.keyspace), \(rows, \.bucket.partition), \(rows, \.job.size),
                \(columns, \.unfinishedPartition), \(columns, \.rank), \(columns, \.due?.microseconds),
                \(columns, \.parent), \(columns, \.mark?.rawValue), \(columns, \.timer?.rawValue),
                \(columns, \.timerTime?.microseconds), \(columns, \.startsAt), \(rows, \.isParent),
                \(columns, \.isBehindInLane), \(rows, \.bucket.state.rawValue), \(rows, \.bucket.cause),
                \(rows, { codec.column(key: $0.job.key).bytes }), \(columns, \.lane?.bytes), \(columns, \.tag?.bytes),
                \(columns, { $0.label.map(JobRow.stored) }), \(rows, { codec.record(of: $0.job) })
            ) AS new (
                sequence, version, holder, nonce, keyspace, bucket, size, scope, rank, due, parent, mark, timer,
                timer_time, starts_at, is_parent, behind, state, cause, key, lane, tag, label, record)
            """
    }

    private var payloadStatements: [Statement] {
        let deleted = payloads.filter { $0.value == nil }.keys
        let kept = payloads.compactMap { key, payload in payload.map { (key: key, payload: $0) } }
        var statements: [Statement] = []
        if !deleted.isEmpty {
            statements.append(
                """
                DELETE FROM payloads USING unnest(\(deleted, \.sequence), \(deleted, \.isResponse)) AS old (sequence, part)
                WHERE (payloads.sequence, is_response) = (old.sequence, old.part)
                """)
        }
        if !kept.isEmpty {
            var insert: Statement = """
                INSERT INTO payloads SELECT * FROM unnest(
                    \(kept, \.key.sequence), \(kept, \.key.isResponse), \(kept, \.payload.encodedHeaders),
                    \(kept, \.payload.inlineBody))
                """
            // `ON CONFLICT` costs a second index probe and WAL record for each row, so new jobs go without it.
            if kept.contains(where: { saved[$0.key.sequence]?.version != 0 }) {
                insert += " ON CONFLICT (sequence, is_response) DO UPDATE"
                insert += " SET headers = excluded.headers, body = excluded.body"
            }
            statements.append(insert)
        }
        return statements
    }

    private var bodyStatements: [Statement] {
        guard !bodies.isEmpty else { return [] }
        return [
            """
            WITH done AS (
                UPDATE bodies SET state = CASE WHEN is_used THEN 'used' ELSE 'dropped' END
                FROM unnest(\(bodies, \.key), \(bodies, \.value)) AS new (name, is_used)
                WHERE bodies.name = new.name AND state <> 'dropped' RETURNING is_used)
            SELECT require(count(*) = \(bodies.values.count { $0 }), 'P0002', 'a body was dropped before its job was stored')
            FROM done WHERE is_used
            """
        ]
    }

    private var metadataStatements: [Statement] {
        metadata.sorted { $0.key < $1.key }.map { name, value in
            guard let value else { return "DELETE FROM notes WHERE name = \(name.bytes)" }
            return """
                INSERT INTO notes VALUES (\(name.bytes), \(value))
                ON CONFLICT (name) DO UPDATE SET value = excluded.value
                """
        }
    }
}
