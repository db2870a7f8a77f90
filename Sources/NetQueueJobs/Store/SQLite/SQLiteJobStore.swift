import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The default backend: jobs in a SQLite database on disk, or in memory for a transient queue.
///
/// One process owns the store, so claims are kept only in memory. After a crash a claimed job is simply still waiting.
package final class SQLiteJobStore: JobStore {
    /// The memory that a transient store lets delivered and cancelled jobs take before it drops them early.
    private static let transientHistoryLimit = 256 << 20

    package private(set) var traits: StoreTraits

    /// Nil once the store is closed. `disk` is nil unless the store owns a folder.
    private var open: (database: SQLiteConnection, disk: QueueFolder?)?
    private var session: StoreSession
    private var counts: StoredJobCounts
    /// The current version of each claimed job, by sequence number.
    private var claims: [Int: QueuedJob] = [:]
    private var lastSequence: Int
    private var hasChanges = false
    /// The earliest time for another recovery. Each copies the whole database, so a failed one is not retried at once.
    private var nextRecovery = QueueTime.distantPast

    /// Opens the store in `folder`, which is created if need be. Throws ``StoreInUse`` if another process has it.
    package convenience init(folder path: String, time: any TimeSource = SystemTime()) throws {
        let folder = try QueueFolder(path: path)
        let database = try JobDatabase.open(in: folder, time: time)
        try self.init(database, backend: "sqlite", disk: folder, spool: FileSpool(folder: path + "/spool"), time: time)
        traits.loss = try DatabaseRecovery.loss(in: path)
    }

    /// Makes a store that is gone when the process ends.
    package static func inMemory(time: any TimeSource = SystemTime()) throws -> SQLiteJobStore {
        try SQLiteJobStore(memoryDatabase(), backend: "transient", disk: nil, spool: MemorySpool(), time: time)
    }

    static func memoryDatabase() throws -> SQLiteConnection {
        let database = try SQLiteConnection(path: SQLiteConnection.inMemory)
        try database.execute("PRAGMA auto_vacuum = INCREMENTAL")
        return database
    }

    /// Makes a store without a folder of its own: the index of a ``FileJobStore``, or what ``DatabaseRecovery`` fills.
    convenience init(in database: SQLiteConnection, session: StoreSession, spool: any Spool = MemorySpool()) throws {
        try self.init(database, backend: "draft", disk: nil, spool: spool, time: session.clock.source, session: session)
    }

    private init(
        _ database: SQLiteConnection, backend: String, disk: QueueFolder?, spool: any Spool, time: any TimeSource,
        session given: StoreSession? = nil
    ) throws {
        try database.migrate(JobSchema.migrations)
        open = (database, disk)
        session =
            try given ?? StoreSession(resuming: try Self.metadata(StoreSession.metadataKey, in: database), time: time)
        counts = try StoredJobCounts(in: database)
        lastSequence = try database.statement("SELECT max(sequence) FROM jobs").first { $0.int(0) } ?? 0

        traits = StoreTraits(backend: backend, clock: session.clock, spool: spool)
        traits.folder = disk?.path
        traits.isTransient = disk == nil
        traits.recoveredAt = session.recoveredAt
        do {
            try saveSession()
        } catch  where error.meansDiskFull {
            // The first failure has freed the reserve.
            try saveSession()
        }
    }

    private var database: SQLiteConnection { get throws { try open.orThrow(QueueError.stopped).database } }

    /// The commit is synced by the `COMMIT` that ends `database.transaction`: ``JobDatabase/connect(to:logLimit:)``
    /// sets `synchronous = FULL`, so SQLite fsyncs its WAL before that returns.
    package func transaction(_ changes: () throws -> Void) throws {
        let database = try database
        let claimsBefore = claims
        let sessionBefore = session
        hasChanges = false
        do {
            try database.transaction {
                try changes()
                try counts.write(to: database)
                if hasChanges, let record = session.recordIfStale() {
                    try setMetadata(record, for: StoreSession.metadataKey)
                }
            }
            counts.commit()
        } catch {
            claims = claimsBefore
            session = sessionBefore
            counts.rollBack()
            if error.meansDiskFull { try open?.disk?.releaseReserve(checkpointing: database) }
            throw error
        }
    }

    package func nextSequence() -> Int {
        lastSequence += 1
        return lastSequence
    }

    package func replace(_ old: QueuedJob?, with new: QueuedJob?) throws {
        let database = try database
        hasChanges = true
        if let old { try counts.subtract(old, in: database) }
        if let new {
            lastSequence = max(lastSequence, new.id.sequence)
            let bucket = JobCounts.Bucket(of: new)
            counts.add(new, to: bucket)
            let statement = try database.statement(at: old == nil ? JobSchema.insert : JobSchema.update)
            let bound = JobSchema.bind(new, in: bucket, to: statement)
            try (old == nil ? bound.bind(new.id.nonce).bind(new.key).bind(new.partition.keyspace) : bound).run()
            if let old, old.partition.keyspace != new.partition.keyspace || old.key != new.key {
                try database.statement("UPDATE jobs SET key = ?, keyspace = ? WHERE sequence = ?")
                    .bind(new.key).bind(new.partition.keyspace).bind(new.id.sequence).run()
            }
            if new.isClaimed { claims[new.id.sequence] = new }
        } else if let old {
            try database.statement(at: "DELETE FROM jobs WHERE sequence = ?").bind(old.id.sequence).run()
            try setPayload(nil, .request, of: old.id)
            try setPayload(nil, .response, of: old.id)
        }
        let before = old?.spooledNames ?? []
        let after = new?.spooledNames ?? []
        for name in before where !after.contains(name) {
            try database.statement("DELETE FROM spooled WHERE name = ?").bind(name).run()
        }
        for name in after where !before.contains(name) {
            try database.statement("INSERT OR IGNORE INTO spooled VALUES (?)").bind(name).run()
        }
    }

    package func jobs(_ query: JobQuery, limit: Int) throws -> [QueuedJob] {
        if case .sequence(let sequence) = query, let claimed = claims[sequence] { return [claimed] }
        let rows = try JobSchema.select(query, in: database).bind(limit).all { ($0.int(0), $0.data(1)) }
        return try rows.compactMap(decode)
    }

    package func page(after sequence: Int, states: Set<JobState>, limit: Int) throws -> (jobs: [QueuedJob], last: Int?)
    {
        var rows: [(Int, Data)] = []
        var scanned = 0
        var last: Int?
        try database.statement("SELECT sequence, state, record FROM jobs WHERE sequence > ? ORDER BY sequence")
            .bind(sequence).scan { row in
                scanned += 1
                if states.isEmpty || JobState(rawValue: row.string(1)).map(states.contains) ?? true {
                    rows.append((row.int(0), row.data(2)))
                }
                // Skipping a row is far cheaper than decoding it, so more may be scanned than returned.
                if rows.count >= limit || scanned >= limit * 32 { last = row.int(0) }
                return last == nil
            }
        return (try rows.compactMap(decode), last)
    }

    package func countUnfinished(label: String, after sequence: Int, limit: Int) throws -> (count: Int, last: Int?) {
        try database.statement(
            """
            SELECT count(scope), count(*), max(sequence)
            FROM (SELECT scope, sequence FROM jobs WHERE label = ? AND sequence > ? ORDER BY sequence LIMIT ? + 0)
            """
        ).bind(label).bind(sequence).bind(limit).first { ($0.int(0), $0.int(1) == limit ? $0.int(2) : nil) } ?? (0, nil)
    }

    package func payload(_ part: JobPart, of job: JobID) throws -> Payload? {
        try JobSchema.payload(part, of: job, in: database)
    }

    package func setPayload(_ payload: Payload?, _ part: JobPart, of job: JobID) throws {
        guard let payload else {
            return try database.statement(
                at: part == .request
                    ? "DELETE FROM requests WHERE sequence = ?" : "DELETE FROM responses WHERE sequence = ?"
            ).bind(job.sequence).run()
        }
        try database.statement(
            at: part == .request ? "REPLACE INTO requests VALUES (?, ?, ?)" : "REPLACE INTO responses VALUES (?, ?, ?)"
        ).bind(job.sequence).bind(payload.encodedHeaders).bind(payload.inlineBody).run()
    }

    package func claim(_ request: ClaimRequest) throws -> Claim {
        let picked = try DueJobFinder(in: database, at: traits.clock.now) { self.claims[$0] != nil }.pick(request)
        var claim = Claim()
        claim.nextDue = picked.nextDue
        for sequence in picked.sequences {
            guard var job = try jobs(.sequence(sequence), limit: 1).first, job.isRunnable else {
                throw SQLiteError.corrupt(try database.path, "an index does not match its jobs")
            }
            job.isClaimed = true
            claim.jobs.append((job, try payload(.request, of: job.id)))
        }
        for (job, _) in claim.jobs { claims[job.id.sequence] = job }
        return claim
    }

    package func release(_ job: JobID) -> Bool { claims.removeValue(forKey: job.sequence) != nil }

    package func jobCounts() -> JobCounts { counts.current }

    package func running() -> [Partition.ID: Int] {
        claims.values.reduce(into: [:]) { $0[$1.partition.id, default: 0] += 1 }
    }

    package func metadata(_ name: String) throws -> Data? { try Self.metadata(name, in: database) }

    package func metadata(withPrefix prefix: String) throws -> [String: Data] {
        // No UTF-8 text has the byte 0xFF, so that bounds the range.
        let rows = try database.statement("SELECT name, value FROM notes WHERE name >= ?1 AND name < ?1 || x'ff'")
            .bind(prefix).all { ($0.string(0), $0.data(1)) }
        return Dictionary(rows) { $1 }
    }

    package func setMetadata(_ value: Data?, for name: String) throws {
        hasChanges = true
        guard let value else { return try database.statement("DELETE FROM notes WHERE name = ?").bind(name).run() }
        try database.statement("REPLACE INTO notes VALUES (?, ?)").bind(name).bind(value).run()
    }

    package func space() -> StoreSpace {
        guard let disk = open?.disk else {
            return counts.current.done.size > Self.transientHistoryLimit ? .short : .ample
        }
        return disk.restoreReserve() ? .ample : .full
    }

    package func compact() throws -> Bool {
        let database = try database
        let hasOrphans = try traits.spool.removeOrphans { name in
            try database.statement("SELECT 1 FROM spooled WHERE name = ?").bind(name).first { _ in true } ?? false
        }
        // A few free pages are left for the next jobs, so that a busy queue does not shrink and grow all day.
        let freePages = try database.statement("PRAGMA freelist_count").first { $0.int(0) } ?? 0
        guard freePages > (space() == .full ? 0 : 1024) else { return hasOrphans }
        try database.execute("PRAGMA incremental_vacuum(512)")
        // The file shrinks at the next checkpoint, which an idle queue would never reach.
        if freePages <= 1536, !traits.isTransient { try database.execute("PRAGMA wal_checkpoint(RESTART)") }
        return true
    }

    package func close() throws {
        defer { open = nil }
        session.end(leavingClaims: !claims.isEmpty)
        try saveSession()
        try database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    }

    package func recover(from error: any Error) throws -> Bool {
        guard let error = error as? SQLiteError, error.isCorrupt, let disk = open?.disk,
            traits.clock.now >= nextRecovery
        else { return false }
        open = nil
        let recovery = DatabaseRecovery(folder: disk, time: traits.clock.source, claimed: claims)
        let result = Result { try recovery.run(because: error.message) }
        // Once a new database is complete the old one must take no more jobs, even if that leaves the store closed.
        try recovery.finish()
        open = (try JobDatabase.connect(to: JobDatabase.path(in: disk), logLimit: disk.logLimit), disk)
        if case .failure = result { nextRecovery = traits.clock.now + .seconds(60) }
        counts = try StoredJobCounts(in: database)
        try result.get()
        traits.loss = try DatabaseRecovery.loss(in: disk.path)
        session.markStale()
        try saveSession()
        return true
    }

    package func hasIndexed(_ sequences: [Int]) throws -> Bool {
        try sequences.allSatisfy { try JobSchema.isFullyIndexed($0, in: database) }
    }

    /// Sets whether the store's statements report to ``WatchdogProgress``.
    func reportProgress(_ isOn: Bool) throws { try database.reportProgress(isOn) }

    private func saveSession() throws { try transaction { hasChanges = true } }

    private static func metadata(_ name: String, in database: SQLiteConnection) throws -> Data? {
        try database.statement("SELECT value FROM notes WHERE name = ?").bind(name).first { $0.data(0) }
    }

    private func decode(_ sequence: Int, record: Data) throws -> QueuedJob? {
        if let claimed = claims[sequence] { return claimed }
        if let job = try QueuedJob.unlessDamaged(record), job.id.sequence == sequence { return job }
        let select = try database.statement("SELECT \(JobSchema.stubColumns) FROM jobs WHERE sequence = ?")
        return try select.bind(sequence)
            .first { JobSchema.stub(in: $0, at: traits.clock.now) { counts.current.backlogs[$0]?.partition } }
    }
}
