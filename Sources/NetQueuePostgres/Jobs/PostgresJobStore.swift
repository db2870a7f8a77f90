import FoundationEssentials
import NetQueueJobs

/// The job store that any number of daemons can share. ``Transaction`` isolates their changes from each other, and
/// ``Heartbeat`` keeps their leases and notifies them of changes.
package final class PostgresJobStore: SharedJobStore {
    /// After a conflict, this many batches take the queue lock exclusively, since more conflicts are likely.
    private static let exclusiveBatchesAfterConflict = 8
    private static let maxTries = 5
    private static let cleanupInterval = Duration.seconds(10)

    package let traits: StoreTraits
    package private(set) var changeCount = 0

    let daemon: Int
    let heartbeat: Heartbeat
    let codec: StoreCodec
    private var openClient: PostgresClient?
    private(set) var current: Transaction?
    var counts: SharedJobCounts
    /// The jobs that this daemon has claimed, with their rows if those are believed to be up to date.
    var claims: [Int: JobRow?] = [:]
    private var sequences = SequenceAllocator()
    private var exclusiveBatchesLeft = 0
    private var nextCleanup = ContinuousClock.now

    /// Connects, and creates or migrates the tables. A daemon that is silent for `lease` loses its jobs to the others.
    package convenience init(_ database: PostgresDatabase, lease: Duration, encryption: StoreEncryption = .off) throws {
        try self.init(database, lease: lease, codec: Self.prepare(database, for: encryption, lease: lease))
    }

    init(_ database: PostgresDatabase, lease: Duration, codec: StoreCodec) throws {
        self.codec = codec
        let client = PostgresClient(to: database, setUp: [KeyringRow.check(matches: codec)])
        let time = DatabaseTime()
        daemon = database.daemon
        openClient = client
        heartbeat = try Heartbeat(in: database, lease: lease, time: time, client: client)
        counts = SharedJobCounts(daemon: daemon, codec: codec)
        let spool = try PostgresSpool(in: database, codec: codec)
        var traits = StoreTraits(backend: "postgres", clock: time.clock, spool: spool)
        traits.peerChanges = heartbeat.changes
        self.traits = traits
    }

    var client: PostgresClient { get throws { try openClient.orThrow(QueueError.stopped) } }

    /// The open transaction, which every write needs. Asking for it counts as a change.
    var writing: Transaction {
        changeCount += 1
        guard let current else { preconditionFailure("a job store is written only inside a transaction") }
        return current
    }

    package func transaction(_ changes: () throws -> Void) throws {
        exclusiveBatchesLeft = max(0, exclusiveBatchesLeft - 1)
        for _ in 1...Self.maxTries {
            do {
                return try runOnce(changes)
            } catch let error as PostgresError where error.isConflict {
                exclusiveBatchesLeft = Self.exclusiveBatchesAfterConflict
                claims = claims.mapValues { _ in nil }
            }
        }
        throw StoreUnavailable("\(PostgresError.conflict)")
    }

    private func runOnce(_ changes: () throws -> Void) throws {
        let client = try client
        let transaction = Transaction(on: client, codec: codec, isExclusive: exclusiveBatchesLeft > 0)
        current = transaction
        defer {
            current = nil
            sequences.endBatch()
        }
        do {
            try changes()
            try transaction.commit(with: counts.statements)
        } catch {
            client.rollBack()
            counts.rollBack()
            sequences.discard()
            throw error
        }
        counts.commit()
        for sequence in transaction.released { claims[sequence] = nil }
        for (sequence, row) in transaction.rows where claims[sequence] != nil { claims[sequence] = .some(row) }
        if transaction.hasWritten { heartbeat.notifyPeers() }
    }

    package func nextSequence() throws -> Int {
        defer { if current == nil { sequences.discard() } }
        return try sequences.next(inOrder: true, by: readWithoutLocks)
    }

    package func unorderedSequence() throws -> Int { try sequences.next(inOrder: false, by: readWithoutLocks) }

    package func jobCounts() throws -> JobCounts {
        if current == nil || counts.isStale {
            var refreshed = counts
            try refreshed.refresh(by: readWithoutLocks)
            counts = refreshed
        }
        return counts.current
    }

    package func metadata(_ name: String) throws -> Data? { try codec.metadata(name, read: storedMetadata) }

    package func metadata(withPrefix prefix: String) throws -> [String: Data] {
        try codec.metadata(withPrefix: prefix, read: storedMetadata(withPrefix:))
    }

    private func storedMetadata(_ name: String) throws -> Data? {
        if let pending = current?.writes.metadata[name] { return pending }
        let rows = try read("SELECT value FROM notes WHERE name = \(name.bytes)", under: .metadata(name))
        if !rows.isEmpty { current?.reliesOnReads = true }
        return rows.first?.data(0)
    }

    private func storedMetadata(withPrefix prefix: String) throws -> [String: Data] {
        // No UTF-8 text has the byte 0xFF, so that bounds the range.
        let end = prefix.bytes + [0xFF]
        let rows = try read("SELECT name, value FROM notes WHERE name >= \(prefix.bytes) AND name < \(end)")
        var values = Dictionary(rows.map { (String(decoding: $0.data(0), as: UTF8.self), $0.data(1)) }) { $1 }
        if !rows.isEmpty { current?.reliesOnReads = true }
        for (name, value) in current?.writes.metadata ?? [:] where name.utf8.starts(with: prefix.utf8) {
            values[name] = value
        }
        return values
    }

    package func setMetadata(_ value: Data?, for name: String) {
        codec.setMetadata(value, for: name) { writing.writes.metadata.updateValue($0, forKey: $1) }
    }

    package func tryLockSweep() throws -> Bool {
        try read("SELECT pg_try_advisory_xact_lock(\(AdvisoryLock.sweep.id))").first?.bool(0) ?? false
    }

    /// The database's disk cannot be seen from here. When it is full, writes say so.
    package func space() -> StoreSpace { .ample }

    package func compact() throws -> Bool {
        guard nextCleanup <= .now else { return false }
        try client.run(SharedJobCounts.compaction)
        nextCleanup = .now + Self.cleanupInterval
        return try traits.spool.removeOrphans { _ in true }
    }

    package func daemons() throws -> [QueueDaemon] { try heartbeat.daemons(using: client) }

    package func close() throws {
        defer { openClient = nil }
        do {
            // A job whose outcome was not recorded keeps its holder, as does one that needs recovery. Another daemon then
            // finds it abandoned, and ends its attempt as one that the server may have seen.
            try client.run(
                """
                UPDATE jobs SET holder = NULL, version = version + 1
                WHERE holder = \(daemon) AND sequence <> ALL(\(array: claims.keys))
                AND mark IS DISTINCT FROM \(JobColumns.Mark.needsRecovery.rawValue)
                """, after: [Transaction.sharedQueueLock])
            try heartbeat.leave(using: client)
        } catch is StoreUnavailable {
            // The lease runs out by itself.
        }
    }

    func read(_ query: Statement, under lock: AdvisoryLock? = nil, seeingWrites: Bool = false) throws -> Rows {
        try current?.read(query, under: lock, seeingWrites: seeingWrites) ?? client.run(query)
    }

    private func readWithoutLocks(_ statement: Statement) throws -> Rows {
        try current?.readWithoutLocks(statement) ?? client.run(statement)
    }

    // MARK: Reading and changing jobs

    package func replace(_ old: QueuedJob?, with new: QueuedJob?) throws {
        changeCount += 1
        let stored = try old.map { try row($0.id.sequence).orThrow(PostgresError.conflict) }
        if let stored { counts.count(stored, times: -1) }
        if let new {
            var row = stored ?? JobRow(new: new)
            row.job = new
            row.bucket = JobCounts.Bucket(of: new)
            counts.count(row, times: 1)
            writing.save(row)
            if let parent = new.options.firstParent, old == nil || (old?.state.hasEnded == true && !new.state.hasEnded)
            {
                try markAsParent(parent)
            }
        } else if let stored {
            writing.remove(stored)
            for part in [JobPart.request, .response] { setPayload(nil, part, of: stored.job.id) }
        }
        let before = old?.spooledNames ?? []
        let after = new?.spooledNames ?? []
        for name in before where !after.contains(name) { writing.writes.bodies[name] = false }
        for name in after where !before.contains(name) { writing.writes.bodies[name] = true }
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
        let statement = codec.stored(query).statement(limit: limit)
        let rows = try decode(read(statement, under: query.lock, seeingWrites: seesWrites))
        if case .key = query, !rows.isEmpty { current?.reliesOnReads = true }
        return rows.map(\.visibleJob)
    }

    package func page(after sequence: Int, states: Set<JobState>, limit: Int) throws -> (jobs: [QueuedJob], last: Int?)
    {
        // Bound the scan at 32 times the page size, since skipping a row is far cheaper than fetching it.
        let scanEnd = try read(
            "SELECT sequence FROM jobs WHERE sequence > \(sequence) ORDER BY sequence OFFSET \(limit * 32 - 1) LIMIT 1",
            seeingWrites: true
        ).first?.int(0)
        let rows = try decode(
            read(
                """
                SELECT \(sql: JobRow.columns) FROM jobs WHERE sequence > \(sequence) AND sequence <= \(scanEnd ?? .max)
                AND (\(states.isEmpty) OR state = ANY(\(states, \.rawValue))) ORDER BY sequence LIMIT \(limit)
                """))
        return (rows.map(\.visibleJob), rows.count == limit ? rows.last?.sequence : scanEnd)
    }

    package func countUnfinished(label: String, after sequence: Int, limit: Int) throws -> (count: Int, last: Int?) {
        let label = JobRow.stored(label: codec.column(label: label))
        return try read(
            """
            SELECT count(scope), count(*), coalesce(max(sequence), 0) FROM (
                SELECT scope, sequence FROM jobs WHERE (label, sequence) > (\(label), \(sequence)) AND label <= \(label)
                ORDER BY label, sequence LIMIT \(limit)
            ) AS labelled
            """, seeingWrites: true
        ).first.map { ($0.int(0), $0.int(1) == limit ? $0.int(2) : nil) } ?? (0, nil)
    }

    package func payload(_ part: JobPart, of job: JobID) throws -> Payload? {
        let key = PendingWrites.PayloadKey(sequence: job.sequence, isResponse: part == .response)
        if let pending = current?.writes.payloads[key] { return codec.open(pending, part, of: job.sequence) }
        if part == .request, let known = current?.prefetchedRequests.removeValue(forKey: job.sequence) { return known }
        let stored = try read(
            "SELECT headers, body FROM payloads WHERE sequence = \(key.sequence) AND is_response = \(key.isResponse)"
        ).first.map { Payload(encodedHeaders: $0.data(0), inlineBody: $0.data(1)) }
        return codec.open(stored, part, of: job.sequence)
    }

    package func setPayload(_ payload: Payload?, _ part: JobPart, of job: JobID) {
        current?.prefetchedRequests[job.sequence] = nil
        writing.writes.payloads.updateValue(
            codec.seal(payload, part, of: job.sequence),
            forKey: .init(sequence: job.sequence, isResponse: part == .response))
    }

    package func prefetch(jobs sequences: [Int]) throws {
        guard let current, case let unknown = sequences.filter({ current.rows[$0] == nil }), !unknown.isEmpty else {
            return
        }
        _ = try decode(read("SELECT \(sql: JobRow.columns) FROM jobs WHERE sequence = ANY(\(array: unknown))"))
    }

    package func prefetch(requestsOf jobs: [JobID]) throws {
        guard let current, !jobs.isEmpty else { return }
        let rows = try read(
            "SELECT sequence, headers, body FROM payloads WHERE sequence = ANY(\(jobs, \.sequence)) AND NOT is_response"
        )
        for row in rows {
            let stored = Payload(encodedHeaders: row.data(1), inlineBody: row.data(2))
            current.prefetchedRequests[row.int(0)] = codec.open(stored, .request, of: row.int(0))
        }
    }

    func row(_ sequence: Int) throws -> JobRow? {
        if let known = current?.rows[sequence] { return known }
        if let current, let claimed = claims[sequence] ?? nil {
            // The write checks the cached row's version, so recording an outcome needs no round trip to read the job.
            current.save(claimed)
            return claimed
        }
        return try decode(read(JobQuery.sequence(sequence).statement(limit: 1))).first
    }

    func decode(_ rows: Rows) throws -> [JobRow] {
        try rows.map { stored in
            let row = try JobRow(
                stored, codec: codec, partitions: { counts.current.backlogs[$0]?.partition }, at: traits.clock.now)
            return try current?.track(row) ?? row
        }
    }

    /// Marks a job as having a dependent. That raises its version, so a daemon that is ending it concurrently gets a
    /// conflict, and sees the dependent when it retries.
    private func markAsParent(_ parent: JobID) throws {
        guard var row = try row(parent.sequence) else { return }
        row.isParent = true
        writing.save(row)
    }
}

/// Allocates sequence numbers for new jobs, fetching many in one query.
///
/// Numbers fetched during a batch are higher than those of all jobs that any daemon acknowledged before it. Leftovers
/// are used only where order does not matter, and only briefly, so listings stay close to the order of acceptance.
private struct SequenceAllocator {
    private static let maxAge = Duration.milliseconds(100)
    private static let maxFetchCount = 1024

    private var unused: ArraySlice<Int> = []
    private var used = 0
    private var fetchedAt = ContinuousClock.now
    private var isFromThisBatch = false

    mutating func next(inOrder: Bool, by run: (Statement) throws -> Rows) throws -> Int {
        let isUsable = isFromThisBatch || (!inOrder && fetchedAt + Self.maxAge > .now)
        if unused.isEmpty || !isUsable {
            let count = min(isUsable ? 2 * used : used, Self.maxFetchCount) + 1
            unused = try run("SELECT nextval('job_numbers') FROM generate_series(1, \(count))").map { $0.int(0) }[...]
            used = 0
            fetchedAt = .now
            isFromThisBatch = true
        }
        guard let number = unused.popFirst() else { throw PostgresError(message: "the server gave no job number") }
        used += 1
        return number
    }

    mutating func endBatch() { isFromThisBatch = false }

    /// Drops the leftovers, because after a crash the server reissues numbers that no commit made durable.
    mutating func discard() { unused = [] }
}
