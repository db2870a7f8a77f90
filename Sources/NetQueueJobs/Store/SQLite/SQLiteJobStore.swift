import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The default backend: jobs in a SQLite database on disk, or in memory for a transient queue.
///
/// On disk, a commit is one entry in a ``RedoLog``, and the database follows behind it; see ``LoggedDatabase``. One
/// process owns the store, so claims are kept only in memory. After a crash a claimed job is simply still waiting.
package final class SQLiteJobStore: JobStore {
    /// The memory that a transient store lets delivered and cancelled jobs take before it drops them early.
    private static let transientHistoryLimit = 256 << 20
    /// How long one call of ``compact()`` goes on moving pages.
    private static let compactionTime = Duration.milliseconds(5)

    package private(set) var traits: StoreTraits
    package private(set) var changeCount = 0

    private let codec: StoreCodec
    /// Nil once the store is closed.
    private var openTables: JobTables?
    /// Nil unless the store owns a folder.
    private var disk: LoggedDatabase?
    private var session: StoreSession
    /// The current version of each claimed job, by sequence number.
    private var claims: [Int: QueuedJob] = [:]
    private var recent = RecentJobs()
    private var lastSequence: Int
    /// The earliest time for another recovery. Each copies the whole database, so a failed one is not retried at once.
    private var nextRecovery = QueueTime.distantPast

    /// Whether the current transaction has begun to write, and so has a savepoint.
    private var isWriting = false
    private var entry = RedoEntry()
    /// The earlier values of the claims that the current transaction has changed.
    private var changedClaims: [(sequence: Int, earlier: QueuedJob?)] = []

    /// Opens the store in `folder`, which is created if need be. Throws ``StoreInUse`` if another process has it.
    package convenience init(
        folder path: String, time: any TimeSource = SystemTime(), encryption: StoreEncryption = .off,
        logFile: @escaping RedoLog.OpenFile = DirectFile.init
    ) throws {
        let folder = try QueueFolder(path: path)
        let codec = try folder.prepare(for: encryption, spool: JobDatabase.spoolPath(in: folder)) {
            try Self.convert(in: folder, to: $0, time: time, logFile: logFile)
        }
        try self.init(in: folder, codec: codec, time: time, logFile: logFile)
    }

    convenience init(
        in folder: QueueFolder, codec: StoreCodec, time: any TimeSource, logFile: @escaping RedoLog.OpenFile
    )
        throws
    {
        let log = try RedoLog(in: folder.path, capacity: folder.logCapacity, openFile: logFile)
        let disk = try LoggedDatabase.open(in: folder, log: log, codec: codec, time: time)
        let spool = try FileSpool(folder: JobDatabase.spoolPath(in: folder), codec: codec)
        try self.init(disk.tables, backend: "sqlite", disk: disk, spool: spool, time: time)
        traits.loss = try DatabaseRecovery.loss(in: folder.path)
    }

    /// Makes a store that is gone when the process ends.
    package static func inMemory(time: any TimeSource = SystemTime()) throws -> SQLiteJobStore {
        try SQLiteJobStore(
            JobTables(in: memoryDatabase(), codec: .plain), backend: "transient", spool: MemorySpool(), time: time)
    }

    static func memoryDatabase() throws -> SQLiteConnection {
        let database = try SQLiteConnection(path: SQLiteConnection.inMemory)
        try database.execute("PRAGMA auto_vacuum = INCREMENTAL")
        try database.migrate(JobSchema.migrations)
        return database
    }

    /// Makes a store without a folder or a log: the index of a ``FileJobStore``, or what ``DatabaseRecovery`` fills.
    convenience init(
        in database: SQLiteConnection, codec: StoreCodec = .plain, session: StoreSession,
        spool: any Spool = MemorySpool()
    ) throws {
        try self.init(
            JobTables(in: database, codec: codec), backend: "draft", spool: spool, time: session.clock.source,
            session: session)
    }

    private init(
        _ tables: JobTables, backend: String, disk: LoggedDatabase? = nil, spool: any Spool, time: any TimeSource,
        session given: StoreSession? = nil
    ) throws {
        codec = tables.codec
        openTables = tables
        self.disk = disk
        session = try given ?? StoreSession(resuming: try tables.metadata(StoreSession.metadataKey), time: time)
        lastSequence = try tables.database.statement("SELECT max(sequence) FROM jobs").first { $0.int(0) } ?? 0

        traits = StoreTraits(backend: backend, clock: session.clock, spool: spool)
        traits.folder = disk?.folder.path
        traits.isTransient = disk == nil
        traits.recoveredAt = session.recoveredAt
        do {
            try saveSession()
        } catch  where error.meansDiskFull && disk != nil && session.followsCrash {
            // The first commit saves it. Until there is room for one, the jobs can at least be listed and exported.
        }
    }

    /// The tables, with every committed change and those of the current transaction.
    private var tables: JobTables {
        get throws {
            guard let tables = openTables else { throw QueueError.stopped }
            if !isWriting {
                try disk?.replayIfRolledBack()
            } else if !tables.database.isInTransaction {
                throw SQLiteError.rolledBack(tables.database.path)
            }
            return tables
        }
    }

    var database: SQLiteConnection { get throws { try tables.database } }

    // MARK: Writing

    /// The changes are made under a savepoint, which is released once the log has synced them. Without a log there is
    /// no transaction around the savepoint, so releasing it commits.
    package func transaction(_ changes: () throws -> Void) throws {
        let sessionBefore = session
        changedClaims.removeAll(keepingCapacity: true)
        do {
            try changes()
            guard isWriting else { return }
            if let record = session.recordIfStale() { try setMetadata(record, for: StoreSession.metadataKey) }
            let tables = try tables
            try disk?.log.append(entry.finish())
            do {
                try tables.database.statement(at: "RELEASE batch").run()
            } catch  where disk != nil {
                // The commit is durable all the same, and the replay that follows brings it back.
                tables.database.rollBack()
            }
            tables.counts.commit()
            isWriting = false
        } catch {
            session = sessionBefore
            rollBack()
            if error.meansDiskFull, let disk {
                try disk.folder.releaseReserve()
                // A log that cannot grow has room again in its next lap. The first error is the one to report.
                try? disk.checkpoint(at: traits.clock.now)
            }
            throw error
        }
    }

    private func rollBack() {
        for (sequence, earlier) in changedClaims.reversed() { claims[sequence] = earlier }
        recent = RecentJobs()
        guard exchange(&isWriting, with: false), let tables = openTables else { return }
        entry = RedoEntry()
        tables.counts.rollBack()
        // If the savepoint cannot be undone, the long transaction goes too, and is replayed.
        let isUndone = disk != nil && (try? tables.database.execute("ROLLBACK TO batch; RELEASE batch")) != nil
        if !isUndone { tables.database.rollBack() }
    }

    /// Adds a change to the transaction's log entry, and returns the tables to make it in.
    private func tables(for change: RedoEntry.Change) throws -> JobTables {
        changeCount += 1
        if !isWriting {
            try disk?.checkpointIfDue(at: traits.clock.now)
            try database.statement(at: "SAVEPOINT batch").run()
            isWriting = true
        }
        if disk != nil { entry.add(change) }
        return try tables
    }

    package func nextSequence() -> Int {
        lastSequence += 1
        return lastSequence
    }

    package func replace(_ old: QueuedJob?, with new: QueuedJob?) throws {
        if let new {
            let record = codec.record(of: new)
            try tables(for: .job(record: record)).put(new, record: record, replacing: old)
            lastSequence = max(lastSequence, new.id.sequence)
            recent.update(new)
            if new.isClaimed {
                changedClaims.append((new.id.sequence, claims.updateValue(new, forKey: new.id.sequence)))
            }
        } else if let old {
            try tables(for: .removal(sequence: old.id.sequence)).remove(old)
            recent.remove(old.id.sequence)
        }
    }

    package func setPayload(_ payload: Payload?, _ part: JobPart, of job: JobID) throws {
        let stored = codec.seal(payload, part, of: job.sequence)
        try tables(for: .payload(stored, part, sequence: job.sequence)).setPayload(stored, part, of: job.sequence)
        remember(payload, part, of: job)
    }

    /// Keeps a request that was just written at hand for its job's claim.
    func remember(_ payload: Payload?, _ part: JobPart, of job: JobID) {
        if part == .request { recent.update(request: payload, of: job.sequence) }
    }

    package func setMetadata(_ value: Data?, for name: String) throws {
        try codec.setMetadata(value, for: name) { try tables(for: .metadata($0, name: $1)).setMetadata($0, for: $1) }
    }

    /// Commits the changes of another store's log, except for those whose record is damaged.
    func replay(_ changes: [RedoEntry.Change]) throws {
        recent = RecentJobs()
        try transaction {
            for change in changes { _ = try RecordError.nilIfDamaged { try tables(for: change).replay(change) } }
        }
    }

    private func saveSession() throws {
        func save() throws {
            try transaction {
                session.markStale()
                try setMetadata(session.recordIfStale(), for: StoreSession.metadataKey)
            }
        }
        if let disk { try disk.folder.retryingOnFullDisk(save) } else { try save() }
    }

    // MARK: Reading and claiming

    package func jobs(_ query: JobQuery, limit: Int) throws -> [QueuedJob] {
        if case .sequence(let sequence) = query, let claimed = claims[sequence] { return [claimed] }
        let rows = try JobSchema.select(codec.stored(query), in: database).bind(limit).all { ($0.int(0), $0.data(1)) }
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
        ).bind(codec.column(label: label)).bind(sequence).bind(limit)
            .first { ($0.int(0), $0.int(1) == limit ? $0.int(2) : nil) } ?? (0, nil)
    }

    package func payload(_ part: JobPart, of job: JobID) throws -> Payload? {
        codec.open(try JobSchema.payload(part, of: job, in: database), part, of: job.sequence)
    }

    package func claim(_ request: ClaimRequest) throws -> Claim {
        let finder = DueJobFinder(database: try database, now: traits.clock.now) { self.claims[$0] != nil }
        let picked = try finder.pick(request)
        var claim = Claim()
        claim.nextDue = picked.nextDue
        for sequence in picked.sequences {
            let known = recent.take(sequence)
            guard var job = try known?.job ?? jobs(.sequence(sequence), limit: 1).first, job.isRunnable else {
                throw SQLiteError.corrupt(try database.path, "an index does not match its jobs")
            }
            job.isClaimed = true
            claim.jobs.append((job, try known?.request ?? payload(.request, of: job.id)))
        }
        for (job, _) in claim.jobs { claims[job.id.sequence] = job }
        return claim
    }

    package func release(_ job: JobID) -> Bool {
        guard let claimed = claims.removeValue(forKey: job.sequence) else { return false }
        changeCount += 1
        changedClaims.append((job.sequence, claimed))
        return true
    }

    /// A closed store throws, since empty counts would say that its jobs are gone.
    package func jobCounts() throws -> JobCounts { try openTables.orThrow(QueueError.stopped).counts.current }

    package func running() -> [Partition.ID: Int] {
        claims.values.reduce(into: [:]) { $0[$1.partition.id, default: 0] += 1 }
    }

    package func metadata(_ name: String) throws -> Data? { try codec.metadata(name, read: tables.metadata) }

    package func metadata(withPrefix prefix: String) throws -> [String: Data] {
        try codec.metadata(withPrefix: prefix, read: tables.metadata(withPrefix:))
    }

    private func decode(_ sequence: Int, record: Data) throws -> QueuedJob? {
        try claims[sequence] ?? tables.decode(sequence, record: record, at: traits.clock.now)
    }

    // MARK: Maintenance

    package func space() -> StoreSpace {
        guard let disk else {
            let counts = openTables?.counts.current
            return counts.map { $0.done.size - $0.downloadedSize } ?? 0 > Self.transientHistoryLimit ? .short : .ample
        }
        return disk.folder.restoreReserve() ? .ample : .full
    }

    package func compact() throws -> Bool {
        let hasOrphans = try traits.spool.removeOrphans { name in
            try database.statement("SELECT 1 FROM spooled WHERE name = ?").bind(name).first { _ in true } ?? false
        }
        func freePages() throws -> Int { try database.statement("PRAGMA freelist_count").first { $0.int(0) } ?? 0 }
        // A few free pages are left for the next jobs, so that a busy queue does not shrink and grow all day.
        let kept = space() == .full ? 0 : 1024
        guard try freePages() > kept else { return hasOrphans }
        try disk?.checkpointIfDue(at: traits.clock.now)
        // SQLite may search its whole list of free pages for each page, so their number does not bound the time.
        let deadline = ContinuousClock.now + Self.compactionTime
        func movePages() throws { try database.execute("PRAGMA incremental_vacuum(16)") }
        for _ in 0..<32 {
            if let disk { try disk.folder.retryingOnFullDisk(movePages) } else { try movePages() }
            if deadline < .now { break }
        }
        // The file shrinks at the next checkpoint, which an idle queue would never reach.
        if try freePages() <= kept { try disk?.checkpoint(at: traits.clock.now) }
        return true
    }

    package func close() throws {
        defer {
            openTables = nil
            disk = nil
        }
        session.end(leavingClaims: !claims.isEmpty)
        try saveSession()
        if let disk { return try disk.close() }
        let tables = try tables
        try tables.database.transaction { try tables.counts.write(to: tables.database) }
    }

    package func recover(from error: any Error) throws -> Bool {
        guard let error = error as? SQLiteError, error.isCorrupt, let folder = disk?.folder, let log = disk?.log
        else { return false }
        guard traits.clock.now >= nextRecovery else {
            disk?.resumeAfterDamage(at: traits.clock.now)
            return false
        }
        openTables = nil
        disk = nil
        recent = RecentJobs()
        let recovery = DatabaseRecovery(
            folder: folder, log: log, time: traits.clock.source, codec: codec, claimed: claims)
        let result = Result { try recovery.run(because: error.message) }
        // Once a new database is complete the old one must take no more jobs, even if that leaves the store closed.
        try recovery.finish()
        disk = try LoggedDatabase(in: folder, log: log, codec: codec, verifying: false)
        openTables = disk?.tables
        if case .failure = result { nextRecovery = traits.clock.now + .seconds(60) }
        try result.get()
        traits.loss = try DatabaseRecovery.loss(in: folder.path)
        try saveSession()
        return true
    }

    package func hasIndexed(_ sequences: [Int]) throws -> Bool {
        try sequences.allSatisfy { try JobSchema.isFullyIndexed($0, in: database) }
    }
}
