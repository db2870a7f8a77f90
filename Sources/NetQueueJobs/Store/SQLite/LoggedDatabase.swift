import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The database of a ``SQLiteJobStore`` on disk, which follows its ``RedoLog`` in one long transaction.
///
/// That transaction holds the changes of the log's current lap. They stay in SQLite's page cache, where reads see them,
/// so only a checkpoint writes to the database. The first change to a page copies it to SQLite's rollback journal,
/// unsynced, so any write can meet a full or failing disk. If SQLite rolls the transaction back, the lap is replayed.
final class LoggedDatabase {
    /// A checkpoint that fails costs a replay, so the next is not tried at once.
    private static let retryInterval = Duration.milliseconds(500)

    /// With more changed counts than this, writing them all would make a checkpoint long, so they are written earlier.
    private static let maxUnwrittenCounts = 256

    /// The journal is synced after each this many bytes of log, so that a checkpoint has little of it left to sync.
    private static let journalSyncInterval = 256 << 10

    let folder: QueueFolder
    let log: RedoLog
    let tables: JobTables

    private let cacheLimit: Int
    private var syncedJournalSteps = 0
    private var lastFailure: (error: any Error, at: QueueTime)?

    private var database: SQLiteConnection { tables.database }

    /// Opens the database and replays the log. If either is damaged, ``DatabaseRecovery`` first rebuilds the database.
    static func open(in folder: QueueFolder, log: RedoLog, codec: StoreCodec, time: any TimeSource) throws
        -> LoggedDatabase
    {
        let recovery = DatabaseRecovery(folder: folder, log: log, time: time, codec: codec)
        try recovery.finish()
        do {
            try folder.retryingOnFullDisk { try JobDatabase.verifyFiles(in: folder, log: log) }
            return try folder.retryingOnFullDisk {
                try LoggedDatabase(in: folder, log: log, codec: codec, verifying: true)
            }
        } catch let error as SQLiteError where error.isCorrupt {
            try recovery.run(because: error.message)
            return try folder.retryingOnFullDisk {
                try LoggedDatabase(in: folder, log: log, codec: codec, verifying: false)
            }
        }
    }

    init(in folder: QueueFolder, log: RedoLog, codec: StoreCodec, verifying: Bool) throws {
        self.folder = folder
        self.log = log
        let path = JobDatabase.path(in: folder)
        // The log exists before the format says so. A store of the current format that has none has lost it.
        let isOlder = try JobDatabase.formatInHeader(of: path) < JobSchema.migrations.count
        if isOlder, log.isBlank { try log.erase() }
        let database = try JobDatabase.connect(to: path, cacheSize: folder.logCapacity)
        database.reportProgress(true)
        defer { database.reportProgress(false) }
        if verifying { try JobDatabase.verify(database) }
        tables = try JobTables(in: database, codec: codec)
        // The format must be in the database's own file before anything else changes, or a release that knows of no
        // log could still open it.
        if isOlder { try database.checkpoint(truncating: true) }
        try JobDatabase.renameFirstSpool(in: folder)
        try JobDatabase.useRollbackJournal(in: database, keeping: folder.logCapacity * 5 / 4)
        try database.execute("PRAGMA cache_spill = OFF")
        // SQLite counts its own bookkeeping for each page too.
        cacheLimit = folder.logCapacity * 9 / 8
        // Without `verifying`, the first use replays, so that a failure to do so does not leave the store closed.
        if verifying { try replayLog() }
    }

    /// Restores the long transaction, if SQLite has rolled it back after a full disk or an I/O error.
    func replayIfRolledBack() throws {
        guard !database.isInTransaction else { return }
        let counts = tables.counts
        do {
            try folder.retryingOnFullDisk {
                tables.counts = try StoredJobCounts(in: database, codec: tables.codec)
                try replayLog()
            }
        } catch {
            tables.counts = counts
            throw error
        }
    }

    /// Lets the work that avoids a damaged page go on. SQLite refuses every write in a transaction that has met one.
    func resumeAfterDamage(at now: QueueTime) {
        database.rollBack()
        // The page may soon be met again, and a checkpoint keeps that replay short. Without one, the next use replays.
        try? checkpoint(at: now)
    }

    /// Checkpoints if the log is full, or if changed pages have outgrown the cache. That bounds memory, and the time
    /// that a checkpoint takes.
    func checkpointIfDue(at now: @autoclosure () -> QueueTime) throws {
        if tables.counts.unwrittenCount > Self.maxUnwrittenCounts { try writeCounts() }
        if log.isFull || database.cacheSize > cacheLimit { return try checkpoint(at: now()) }
        let steps = log.size / Self.journalSyncInterval
        // Nothing relies on this sync. If it fails, Linux reports that to SQLite's own sync too.
        if exchange(&syncedJournalSteps, with: steps) < steps { try? File(database.path + "-journal").sync() }
    }

    /// Makes the database's own file durable with every logged change, and only then lets the log be reused.
    func checkpoint(at now: QueueTime) throws {
        if let lastFailure, now < lastFailure.at + Self.retryInterval { throw lastFailure.error }
        do {
            try folder.retryingOnFullDisk { try writeDatabase() }
            lastFailure = nil
        } catch {
            lastFailure = (error, now)
            throw error
        }
        if !log.isEmpty { try log.restart() }
    }

    /// Checkpoints, and leaves the journal and the log empty.
    func close() throws {
        try database.execute("PRAGMA journal_size_limit = 0")
        try folder.retryingOnFullDisk { try writeDatabase() }
        try log.erase()
    }

    private func writeCounts() throws {
        try replayIfRolledBack()
        try tables.counts.write(to: database)
    }

    private func writeDatabase() throws {
        try replayIfRolledBack()
        do {
            try tables.counts.write(to: database)
            try database.execute("COMMIT")
        } catch {
            database.rollBack()
            throw error
        }
        try database.execute("BEGIN IMMEDIATE")
    }

    private func replayLog() throws {
        let (entries, areComplete) = try log.entries()
        let damaged = SQLiteError.corrupt(database.path, "its log is damaged")
        guard areComplete else { throw damaged }
        try database.execute("BEGIN IMMEDIATE")
        do {
            for entry in entries {
                for change in try RedoEntry.changes(in: entry) { try tables.replay(change) }
                tables.counts.commit()
            }
        } catch {
            database.rollBack()
            throw error as? RecordError == .damaged ? damaged : error
        }
    }
}
