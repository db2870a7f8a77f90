import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Opens and configures the database file of a ``SQLiteJobStore``, and checks it for damage.
enum JobDatabase {
    static let pageSize = 4096
    /// A database up to this size gets a full integrity check at each start. For a larger one that would delay the
    /// start, so damage is handled when a query meets it.
    private static let fullCheckLimit = 32 << 20

    /// The magic string, the page size, WAL mode and the payload fractions (sqlite.org/fileformat.html, section 1.3).
    static let fixedHeader = Array("SQLite format 3\0".utf8) + [UInt8(pageSize >> 8), 0, 2, 2, 0, 64, 32, 32]

    static func path(in folder: QueueFolder) -> String { folder.path + "/jobs.db" }

    /// The format in the database's own file, or 0 if it has none yet. Its WAL may hold a later one.
    static func formatInHeader(of path: String) throws -> Int {
        Files.exists(path) ? try File(path).read(at: 60, count: 4).reduce(0) { $0 << 8 | Int($1) } : 0
    }

    /// Throws if the files have damage that SQLite would overlook or misreport.
    static func verifyFiles(in folder: QueueFolder, log: RedoLog) throws {
        let path = path(in: folder)
        try verifyHeader(in: folder)
        let format = try formatInHeader(of: path)
        guard format <= JobSchema.migrations.count else { return }
        if log.damage != nil { throw SQLiteError.corrupt(path, "its log is damaged") }
        if format >= 2, log.isBlank { throw SQLiteError.corrupt(path, "its log is missing or empty") }
        // In format 1 the WAL holds the only copy of the latest commits.
        if format < 2, let wal = try Files.read(path + "-wal"), WALCheck(wal, pageSize: pageSize).hidesCommits {
            throw SQLiteError.corrupt(path, "its WAL is damaged, which hides the commits that came later")
        }
    }

    /// Connects and migrates. `synchronous = FULL` makes every `COMMIT` fsync the WAL.
    static func connect(to path: String, cacheSize: Int) throws -> SQLiteConnection {
        let database = try SQLiteConnection(path: path)
        // A store that turns out to be damaged, or too new, must be left exactly as it was.
        database.skipCheckpointOnClose()
        database.reportProgress(true)
        defer { database.reportProgress(false) }
        // Exclusive locking keeps the WAL index in memory, which saves system calls on every commit.
        try database.execute("PRAGMA locking_mode = EXCLUSIVE")
        let version = try database.formatVersion(supported: JobSchema.migrations.count)
        try verifySchema(of: database, version: version)
        if version == 0 { try database.execute("PRAGMA page_size = \(pageSize); PRAGMA auto_vacuum = INCREMENTAL") }
        try database.execute(
            """
            PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST;
            PRAGMA cache_size = \(cacheSize / pageSize); PRAGMA cell_size_check = ON;
            PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = \(cacheSize * 5 / 4);
            """)
        try database.migrate(JobSchema.migrations)
        // This keeps savepoints off the disk. It comes after the migration, which may sort more than fits in memory.
        try database.execute("PRAGMA temp_store = MEMORY")
        if version == 0 { try Files.syncFolder(Files.folder(of: path)) }
        return database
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
        guard Files.exists(folder.path + "/spool") else { return }
        let header = Files.exists(path) ? [UInt8](try File(path).read(at: 0, count: 100)) : []
        guard header.count == 100 else { throw SQLiteError.corrupt(path, "its file is missing or empty") }
        // Bytes 44 to 47 are the schema format. Bytes 60 to 63 are `user_version`, which never needs its top two.
        guard header[47] <= 4, header[44..<47].allSatisfy({ $0 == 0 }), header[60] == 0, header[61] == 0,
            header.starts(with: fixedHeader)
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
        // A record starts with its format, so only those that start otherwise are decoded.
        func records(_ column: String, in table: String, notOf format: Int) throws -> SQLiteStatement {
            try database.statement("SELECT \(column) FROM \(table) WHERE substr(\(column), 1, 1) <> ?")
                .bind(RecordWriter(version: format).data)
        }
        for record in try records("record", in: "jobs", notOf: QueuedJob.format).all({ $0.data(0) }) {
            _ = try QueuedJob.unlessDamaged(record)
        }
        for table in ["requests", "responses"] {
            for headers in try records("headers", in: table, notOf: Payload.format).all({ $0.data(0) }) {
                _ = try RecordError.nilIfDamaged(Payload(encodedHeaders: headers, inlineBody: Data()).headers)
            }
        }
    }
}
