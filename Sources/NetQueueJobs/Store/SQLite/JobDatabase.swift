import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Opens and configures the database file of a ``SQLiteJobStore``, and checks it for damage.
enum JobDatabase {
    static let pageSize = 4096
    /// A database up to this size gets a full integrity check at each start. For a larger one that would delay the
    /// start, so damage is handled when a query meets it.
    private static let fullCheckLimit = 32 << 20

    /// The magic string, the page size, the journal's kind and the payload fractions (sqlite.org/fileformat.html,
    /// section 1.3).
    static func fixedHeader(inWALMode: Bool) -> [UInt8] {
        let mode: UInt8 = inWALMode ? 2 : 1
        return Array("SQLite format 3\0".utf8) + [UInt8(pageSize >> 8), 0, mode, mode, 0, 64, 32, 32]
    }

    /// The endings of the files that SQLite applies to the database of the same name, and so must go where it goes.
    static let journalSuffixes = ["-journal", "-wal"]

    static func path(in folder: QueueFolder) -> String { folder.path + "/jobs.db" }
    static func spoolPath(in folder: QueueFolder) -> String { folder.path + "/bodies" }
    private static func firstSpoolPath(in folder: QueueFolder) -> String { folder.path + "/spool" }

    /// The spool's folders that exist, under its current name and that of format 1.
    static func existingSpools(in folder: QueueFolder) -> [String] {
        [spoolPath(in: folder), firstSpoolPath(in: folder)].filter { Files.exists($0) }
    }

    /// Gives the spool of format 1 its current name. This must come before the database leaves WAL mode.
    ///
    /// Where release 0.1.0 finds `spool`, it takes a database that is not in WAL mode for a damaged one, and rebuilds
    /// it without the log's jobs. Where it does not, it goes on to read the format, and refuses the store as newer.
    static func renameFirstSpool(in folder: QueueFolder) throws {
        let old = firstSpoolPath(in: folder)
        let new = spoolPath(in: folder)
        guard Files.exists(old) else { return }
        if Files.exists(new) {
            // A backup of format 1 was unpacked over a migrated store.
            for name in try Files.names(in: old) { try Files.move("\(old)/\(name)", to: "\(new)/\(name)") }
            try Files.syncFolder(new)
            try Files.remove(old)
        } else {
            try Files.move(old, to: new)
        }
        try Files.syncFolder(folder.path)
    }

    /// The format in the database's own file, or 0 if it has none yet. A WAL may hold a later one.
    static func formatInHeader(of path: String) throws -> Int {
        Files.exists(path) ? try File(path).read(at: 60, count: 4).reduce(0) { $0 << 8 | Int($1) } : 0
    }

    /// Throws if `format` is that of a newer release. A number over 65535 is damage.
    static func refuseIfNewer(format: Int, at path: String) throws {
        let supported = JobSchema.migrations.count
        guard format > supported, format < 1 << 16 else { return }
        throw NewerFormatError(path: path, found: format, supported: supported)
    }

    /// Has SQLite undo a commit that a crash interrupted. Until then any page may be new or torn, the header's too.
    static func rollBackHotJournal(of path: String) throws {
        let journal = path + "-journal"
        // The journal starts with zeros except during a commit. SQLite would delete the journal of an empty database.
        guard Files.exists(journal), try File(journal).read(at: 0, count: 1).contains(where: { $0 != 0 }),
            Files.exists(path), try File(path).size() > 0
        else { return }
        let database = try SQLiteConnection(path: path)
        database.skipCheckpointOnClose()
        try database.execute("PRAGMA locking_mode = EXCLUSIVE; PRAGMA user_version")
    }

    /// Throws if the files have damage that SQLite would overlook or misreport.
    static func verifyFiles(in folder: QueueFolder, log: RedoLog) throws {
        let path = path(in: folder)
        // This comes first, since a rollback would change a newer release's files.
        try refuseIfNewer(format: formatInHeader(of: path), at: path)
        try rollBackHotJournal(of: path)
        try verifyHeader(in: folder)
        let format = try formatInHeader(of: path)
        if log.damage != nil { throw SQLiteError.corrupt(path, "its log is damaged") }
        if format >= 2, log.isBlank { throw SQLiteError.corrupt(path, "its log is missing or empty") }
        // Until a store of format 1 is fully migrated, its WAL holds the only copy of the latest commits.
        if let wal = try Files.read(path + "-wal"), WALCheck(wal, pageSize: pageSize).hidesCommits {
            throw SQLiteError.corrupt(path, "its WAL is damaged, which hides the commits that came later")
        }
    }

    /// Connects and migrates. A database of format 1 stays in WAL mode until ``useRollbackJournal(in:keeping:)``.
    static func connect(to path: String, cacheSize: Int) throws -> SQLiteConnection {
        let database = try SQLiteConnection(path: path)
        // A store that turns out to be damaged, or too new, must be left exactly as it was.
        database.skipCheckpointOnClose()
        database.reportProgress(true)
        defer { database.reportProgress(false) }
        // Exclusive locking keeps the cache valid and the journal open between transactions.
        try database.execute("PRAGMA locking_mode = EXCLUSIVE")
        let version = try database.formatVersion(supported: JobSchema.migrations.count)
        try verifySchema(of: database, version: version)
        if version == 0 { try database.execute("PRAGMA page_size = \(pageSize); PRAGMA auto_vacuum = INCREMENTAL") }
        try database.execute(
            """
            PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST; PRAGMA cell_size_check = ON;
            PRAGMA cache_size = \(cacheSize / pageSize); PRAGMA wal_autocheckpoint = 0;
            """)
        try database.migrate(JobSchema.migrations)
        // This keeps savepoints off the disk. It comes after the migration, which may sort more than fits in memory.
        try database.execute("PRAGMA temp_store = MEMORY")
        return database
    }

    /// Moves what a WAL holds into the database, and commits through a rollback journal from then on. That journals
    /// only the pages that existed before, where a WAL writes every page twice.
    ///
    /// A commit ends by zeroing and syncing the journal's header. The file keeps up to `size` bytes, so that a replay
    /// after a rollback finds its space again on a full disk.
    static func useRollbackJournal(in database: SQLiteConnection, keeping size: Int) throws {
        try database.execute("PRAGMA journal_mode = PERSIST; PRAGMA journal_size_limit = \(size)")
        // A deleted WAL that a power cut brought back would hide newer pages.
        try Files.syncFolder(Files.folder(of: database.path))
    }

    /// The rows of `sqlite_schema`, without their page numbers.
    static func schema(of database: SQLiteConnection) throws -> [[String]] {
        try database.statement("SELECT type, name, tbl_name, sql FROM sqlite_schema ORDER BY rowid")
            .all { row in (0..<4).map(row.string) }
    }

    static func expectedSchema(version: Int) throws -> [[String]] {
        let model = try SQLiteConnection(path: SQLiteConnection.inMemory)
        try model.migrate(Array(JobSchema.migrations.prefix(version)))
        return try schema(of: model)
    }

    /// SQLite treats an empty file as a new database, and reports some header damage as unrelated errors.
    private static func verifyHeader(in folder: QueueFolder) throws {
        let path = path(in: folder)
        // The spool folder is created after the first database, so without it this is a new store.
        guard !existingSpools(in: folder).isEmpty else { return }
        let header = Files.exists(path) ? [UInt8](try File(path).read(at: 0, count: 100)) : []
        guard header.count == 100 else { throw SQLiteError.corrupt(path, "its file is missing or empty") }
        // Bytes 44 to 47 are the schema format. Bytes 60 to 63 are `user_version`, which never needs its top two.
        guard header[47] <= 4, header[44..<47].allSatisfy({ $0 == 0 }), header[60] == 0, header[61] == 0,
            [false, true].contains(where: { header.starts(with: fixedHeader(inWALMode: $0)) })
        else { throw SQLiteError.corrupt(path, "its header is damaged") }
    }

    /// Compares the schema as text, since a damaged definition can still be valid SQL. Extra tables are allowed.
    private static func verifySchema(of database: SQLiteConnection, version: Int) throws {
        let found = try schema(of: database)
        guard version == 0 ? found.isEmpty : try expectedSchema(version: version).allSatisfy(found.contains) else {
            throw SQLiteError.corrupt(database.path, "the definition of its tables is damaged")
        }
    }

    /// Throws if the contents are damaged, or are those of a newer release.
    static func verify(_ database: SQLiteConnection) throws {
        func firstValue(_ sql: String) throws -> String? { try database.statement(sql).first { $0.string(0) } }
        guard try firstValue("PRAGMA page_count").flatMap({ Int($0) }) ?? 0 <= fullCheckLimit / pageSize else {
            // What every start reads must at least be readable.
            return try database.execute("SELECT * FROM tallies; SELECT * FROM notes; SELECT max(sequence) FROM jobs")
        }
        guard try firstValue("PRAGMA integrity_check(1)") == "ok" else {
            throw SQLiteError.corrupt(database.path, "it fails SQLite's integrity check")
        }
        let counted = "SELECT bucket, state, cause, count(*), total(size) FROM jobs GROUP BY 1, 2, 3"
        let stored = "SELECT bucket, state, cause, count, size FROM tallies"
        guard try firstValue("\(counted) EXCEPT \(stored)") == nil, try firstValue("\(stored) EXCEPT \(counted)") == nil
        else {
            throw SQLiteError.corrupt(database.path, "its counts do not match its jobs")
        }
        try refuseNewerRecords(in: database)
    }

    /// Throws before anything is written, if a later release wrote one of the records.
    private static func refuseNewerRecords(in database: SQLiteConnection) throws {
        // A record starts with its format, so only those that start with a higher one are decoded.
        func records(_ column: String, in table: String, newerThan format: Int) throws -> SQLiteStatement {
            let start = "substr(\(column), 1, 1)"
            return try database.statement("SELECT \(column) FROM \(table) WHERE \(start) > ? AND \(start) <> ?")
                .bind(RecordWriter(version: format).data).bind(RecordWriter(version: StoreCodec.sealedFormat).data)
        }
        for record in try records("record", in: "jobs", newerThan: QueuedJob.format).all({ $0.data(0) }) {
            _ = try QueuedJob.unlessDamaged(record)
        }
        for table in ["requests", "responses"] {
            for headers in try records("headers", in: table, newerThan: Payload.format).all({ $0.data(0) }) {
                _ = try RecordError.nilIfDamaged(Payload(encodedHeaders: headers, inlineBody: Data()).headers)
            }
        }
    }
}
