import NetQueueCore
import NetQueueSystem

extension SQLiteJobStore {
    /// Rewrites the store with a codec that turns encryption on or off, and leaves it closed.
    static func convert(
        in folder: QueueFolder, to codec: StoreCodec, time: any TimeSource, logFile: @escaping RedoLog.OpenFile
    ) throws {
        func rewrite() throws {
            let store = try SQLiteJobStore(in: folder, codec: codec, time: time, logFile: logFile)
            try store.rewriteAll()
            try store.close()
            if codec.seals { try JobDatabase.replaceWithCopy(in: folder) }
        }
        do {
            try rewrite()
        } catch let error as SQLiteError where error.isCorrupt {
            // A large database is not checked when it is opened, and this may be the first read of a damaged page.
            let log = try RedoLog(in: folder.path, capacity: folder.logCapacity, openFile: logFile)
            try DatabaseRecovery(folder: folder, log: log, time: time, codec: codec).run(because: error.message)
            try rewrite()
        }
    }
}

extension JobDatabase {
    /// Replaces a closed database with a copy of its rows. SQLite leaves pieces of overwritten rows in free pages and
    /// in the unused parts of others, even with `secure_delete`, and a new file has none.
    ///
    /// `VACUUM` would reorder the schema, by whose order ``DatabaseRecovery`` mends it.
    fileprivate static func replaceWithCopy(in folder: QueueFolder) throws {
        let path = path(in: folder)
        let draft = DatabaseRecovery.draftPath(in: folder)
        try DatabaseRecovery.removeWorkingFiles(in: folder)
        // After a failure, such as a full disk, the draft must not keep using space.
        defer { try? DatabaseRecovery.removeWorkingFiles(in: folder) }
        try copyRows(from: path, to: draft, cacheSize: folder.logCapacity)
        // The store was closed, so its journal and its log hold nothing that the database lacks.
        for suffix in journalSuffixes { try Files.remove(path + suffix) }
        try Files.syncFolder(folder.path)
        try Files.move(draft, to: path)
        try Files.syncFolder(folder.path)
    }

    private static func copyRows(from path: String, to draft: String, cacheSize: Int) throws {
        let copy = try connect(to: draft, cacheSize: cacheSize)
        copy.reportProgress(true)
        try copy.statement("ATTACH ? AS old").bind(path).run()
        let tables = try copy.statement("SELECT name FROM main.sqlite_schema WHERE type = 'table'").all { $0.string(0) }
        try copy.transaction {
            for table in tables { try copy.execute("INSERT INTO main.\(table) SELECT * FROM old.\(table)") }
        }
    }
}
