import NetQueueJobs

// Claims. A job is held by the daemon in its `holder` column, for as long as that daemon's lease lasts.

extension PostgresJobStore {
    /// When to look again at due jobs that could not be claimed, because another daemon was busy with them.
    private static let contentionPause = Duration.milliseconds(20)

    package func claim(_ request: ClaimRequest) throws -> Claim {
        let now = traits.clock.now
        let results = try client.run(all: [
            Transaction.sharedQueueLock, claimStatement(request, at: now),
            Self.nextDue(in: request.partitions),
        ])
        var claim = Claim()
        for (row, stored) in zip(try decodeClaimed(results[1]), results[1]) {
            claims[row.sequence] = row
            let payload =
                stored.isNull(14) ? nil : Payload(encodedHeaders: stored.data(14), inlineBody: stored.data(15))
            claim.jobs.append((row.visibleJob, codec.open(payload, .request, of: row.sequence)))
        }
        if claim.jobs.isEmpty, request.after != .start {
            var fromStart = request
            fromStart.after = .start
            return try self.claim(fromStart)
        }
        claim.jobs.sort { ClaimPosition(of: $0.job).precedes(ClaimPosition(of: $1.job), in: request.order) }
        let earliest = claim.jobs.isEmpty ? now + Self.contentionPause : .distantPast
        for row in results[2] { claim.nextDue[row.int(0)] = max(QueueTime(microseconds: row.int(1)), earliest) }
        return claim
    }

    package func holds(_ job: JobID) throws -> Bool {
        guard claims[job.sequence] != nil, current?.released.contains(job.sequence) != true else { return false }
        return try row(job.sequence)?.holder == daemon
    }

    package func release(_ job: JobID) throws -> Bool {
        let isHeld = try holds(job)
        writing.released.insert(job.sequence)
        guard isHeld, var row = try row(job.sequence) else { return false }
        row.holder = nil
        writing.save(row)
        return true
    }

    /// Releases jobs whose holder has no lease, and this daemon's own claims whose response was lost.
    package func releaseAbandoned(limit: Int) throws -> [QueuedJob] {
        let found = try read(
            """
            SELECT \(sql: JobRow.columns) FROM jobs WHERE holder IS NOT NULL AND CASE
                WHEN holder = \(daemon) THEN sequence <> ALL(\(array: claims.keys))
                ELSE NOT EXISTS (SELECT FROM daemons WHERE id = holder) END
            LIMIT \(limit)
            """, seeingWrites: true)
        return try decode(found).map { row in
            var freed = row
            freed.holder = nil
            writing.save(freed)
            return row.visibleJob
        }
    }

    package func running() throws -> [Partition.ID: Int] {
        try read("SELECT bucket, count(*) FROM jobs WHERE holder IS NOT NULL GROUP BY bucket")
            .reduce(into: [:]) { $0[$1.int(0)] = $1.int(1) }
    }

    package func nextDue(in partitions: [Partition.ID]) throws -> [Partition.ID: QueueTime] {
        try read(Self.nextDue(in: partitions))
            .reduce(into: [:]) { $0[$1.int(0)] = QueueTime(microseconds: $1.int(1)) }
    }

    /// Decodes claimed rows. If that fails, as when a newer release wrote one, it releases them for another daemon.
    private func decodeClaimed(_ rows: Rows) throws -> [JobRow] {
        do {
            return try decode(rows)
        } catch {
            try client.run(
                """
                UPDATE jobs SET holder = NULL, version = version + 1
                WHERE sequence = ANY(\(array: rows.map { $0.int(0) })) AND holder = \(daemon)
                """, after: [Transaction.sharedQueueLock])
            throw error
        }
    }

    /// The claim query. It returns nothing without a valid lease, and skips jobs that this daemon is still attempting.
    private func claimStatement(_ request: ClaimRequest, at now: QueueTime) -> Statement {
        let after = request.after
        let order: Statement.Fragment = request.order == .oldestFirst ? "job.due, job.sequence" : "job.sequence DESC"
        return """
            WITH picked AS MATERIALIZED (
                SELECT job.sequence FROM unnest(\(array: request.partitions)) AS wanted (scope), LATERAL (
                    SELECT job.* FROM due_ranks(wanted.scope, \(now.microseconds)) AS front, LATERAL (
                        SELECT rank, due, sequence FROM jobs
                        WHERE holder IS NULL AND due <= \(now.microseconds) AND sequence <> ALL(\(array: claims.keys))
                        AND \(statement: Self.choice(for: request, at: now))
                        LIMIT \(request.limit) FOR UPDATE SKIP LOCKED) AS job
                    WHERE front.rank >= \(after.rank) LIMIT \(request.limit)) AS job
                WHERE EXISTS (SELECT FROM daemons WHERE id = \(daemon) AND expires_at > now())
                ORDER BY job.rank, \(sql: order) LIMIT \(request.limit)
            ), claimed AS (
                UPDATE jobs SET holder = \(daemon), version = version + 1 FROM picked
                WHERE jobs.sequence = picked.sequence RETURNING \(sql: JobRow.columns))
            SELECT claimed.*, headers, body FROM claimed
            LEFT JOIN payloads ON payloads.sequence = claimed.sequence AND NOT is_response
            """
    }

    /// The part of the claim query that selects and orders the jobs of one partition and one priority.
    private static func choice(for request: ClaimRequest, at now: QueueTime) -> Statement {
        let after = request.after
        guard request.order == .newestFirst else {
            return """
                scope = wanted.scope AND rank = front.rank AND (due, sequence) > (
                    CASE WHEN front.rank = \(after.rank) THEN \(after.due.microseconds) ELSE \(Int.min) END,
                    \(after.sequence))
                ORDER BY due, sequence
                """
        }
        return """
            sequence = ANY(ARRAY(
                SELECT sequence FROM jobs
                WHERE scope = wanted.scope AND rank = front.rank AND holder IS NULL AND due <= \(now.microseconds)
                ORDER BY due DESC, sequence DESC LIMIT \(request.newestWindow)))
            AND (front.rank > \(after.rank) OR sequence < \(after.sequence))
            ORDER BY sequence DESC
            """
    }

    private static func nextDue(in partitions: [Partition.ID]) -> Statement {
        """
        SELECT * FROM (
            SELECT scope, least(
                (SELECT min(due) FROM jobs WHERE scope = wanted.scope AND holder IS NULL AND rank = 0),
                (SELECT min(due) FROM jobs WHERE scope = wanted.scope AND holder IS NULL AND rank <> 0)) AS due
            FROM unnest(\(array: partitions)) AS wanted (scope) OFFSET 0) AS next
        WHERE due IS NOT NULL
        """
    }
}
