import NetQueueJobs

// Finding and changing jobs.

extension PostgresJobStore {
    package func replace(_ old: QueuedJob?, with new: QueuedJob?) throws {
        let stored = try old.map { old in
            guard let row = try row(old.id.sequence) else { throw PostgresError.conflict }
            return row
        }
        if let stored { counts.count(stored, times: -1) }
        if let new {
            var row = stored ?? JobRow(new: new)
            (row.job, row.bucket) = (new, JobCounts.Bucket(of: new))
            counts.count(row, times: 1)
            writer.save(row)
            if let parent = new.options.after, old == nil || (old?.state.hasEnded == true && !new.state.hasEnded) {
                try depend(on: parent)
            }
        } else if let stored {
            writer.remove(stored)
            for part in [JobPart.request, .response] { setPayload(nil, part, of: stored.job.id) }
        }
        let (before, after) = (old?.spooledNames ?? [], new?.spooledNames ?? [])
        for name in before where !after.contains(name) { writer.writes.bodies[name] = false }
        for name in after where !before.contains(name) { writer.writes.bodies[name] = true }
    }

    package func jobs(_ query: JobQuery, limit: Int) throws -> [QueuedJob] {
        switch (query, current) {
        case (.sequence(let sequence), _):
            current?.reliesOnReads = true
            return try row(sequence).map { [$0.visibleJob] } ?? []
        case (.dependents(let parent, _), let current?) where current.rows[parent]??.isParent == false:
            return []
        default:
            break
        }
        let seesWrites = current?.writes.concern(query) ?? false
        let rows = try decode(read(query.statement(limit: limit), under: query.lock, seeingWrites: seesWrites))
        if case .key = query, !rows.isEmpty { current?.reliesOnReads = true }
        return rows.map(\.visibleJob)
    }

    package func page(after sequence: Int, states: Set<JobState>, limit: Int) throws -> (jobs: [QueuedJob], last: Int?)
    {
        // Passing a job over is far cheaper than fetching it.
        let reach = try read(
            "SELECT sequence FROM jobs WHERE sequence > \(sequence) ORDER BY sequence OFFSET \(limit * 32 - 1) LIMIT 1",
            seeingWrites: true
        ).first?.int(0)
        let rows = try decode(
            read(
                """
                SELECT \(sql: JobRow.columns) FROM jobs WHERE sequence > \(sequence) AND sequence <= \(reach ?? .max)
                AND (\(states.isEmpty) OR state = ANY(\(states, \.rawValue))) ORDER BY sequence LIMIT \(limit)
                """))
        return (rows.map(\.visibleJob), rows.count == limit ? rows.last?.sequence : reach)
    }

    package func payload(_ part: JobPart, of job: JobID) throws -> Payload? {
        let key = PendingWrites.PayloadKey(sequence: job.sequence, isResponse: part == .response)
        if let pending = current?.writes.payloads[key] { return pending }
        return try read(
            "SELECT headers, body FROM payloads WHERE sequence = \(key.sequence) AND is_response = \(key.isResponse)"
        ).first.map { Payload(encodedHeaders: $0.data(0), inlineBody: $0.data(1)) }
    }

    package func setPayload(_ payload: Payload?, _ part: JobPart, of job: JobID) {
        writer.writes.payloads.updateValue(
            payload, forKey: .init(sequence: job.sequence, isResponse: part == .response))
    }

    func row(_ sequence: Int) throws -> JobRow? {
        if let known = current?.rows[sequence] { return known }
        if let current, let claimed = claims[sequence] ?? nil {
            // Saving it has its version checked, so recording an outcome needs no round trip to read the job.
            current.save(claimed)
            return claimed
        }
        return try decode(read(JobQuery.sequence(sequence).statement(limit: 1))).first
    }

    func decode(_ rows: Rows) throws -> [JobRow] {
        try rows.map { stored in
            let row = try JobRow(stored, partitions: { counts.current.backlogs[$0]?.partition }, at: traits.clock.now)
            return try current?.remember(row) ?? row
        }
    }

    /// Rewrites a job that another has begun to wait for. A daemon that is ending it just now then has to start again,
    /// and so sees the one that waits.
    private func depend(on parent: JobID) throws {
        guard var row = try row(parent.sequence) else { return }
        row.isParent = true
        writer.save(row)
    }
}
