import FoundationEssentials
import NetQueueSystem

/// A storage in one SQLite database. Several processes can share it.
public struct SQLiteStorage: Storage {
    private let storage: BlockingStorage<SQLiteBackend>

    /// Opens the database at `path`, and makes it, private to this user, if it is missing.
    public init(path: String) throws { storage = try BlockingStorage { try SQLiteBackend(path: path) } }

    /// The value under a key, or nil if there is none.
    public func read(_ key: String) async throws -> Data? { try await storage.read(key) }

    /// Replaces a key's value. Nil removes it.
    public func write(_ value: Data?, for key: String, durability: Durability) async throws {
        try await storage.write(value, for: key, durability: durability)
    }

    /// Replaces a key's value with what `change` makes of it, with no other write in between.
    public func update(
        _ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?
    ) async throws {
        try await storage.update(key, durability: durability, change)
    }

    /// The keys that start with `prefix`, in no order.
    public func entries(withPrefix prefix: String) async throws -> [StorageEntry] {
        try await storage.entries(withPrefix: prefix)
    }
}

extension SQLiteStorage: BatchReadingStorage {
    package func read<Value: Sendable>(_ keys: [String], decode: @Sendable (Int, Data) -> Value?) async throws
        -> [Value?]
    {
        try await storage.read(keys, decode: decode)
    }
}

/// Before SQLite 3.51.3, two connections that write and checkpoint at once can corrupt a database in WAL mode
/// (sqlite.org/wal.html, "The WAL-Reset Bug"). So a file lock is held to open, write, checkpoint and close.
private final class SQLiteBackend: BlockingBackend {
    /// "NQst", which marks the file as a storage.
    private static let applicationID = 0x4E51_7374
    private static let migrations = [
        """
        PRAGMA application_id = \(applicationID);
        CREATE TABLE items (key BLOB NOT NULL UNIQUE, value BLOB NOT NULL);
        """
    ]
    /// The file shrinks only at a checkpoint, which costs two syncs, so one is made after this much is removed.
    private static let removedBytesPerCheckpoint = 4 << 20

    private let lock: FileLock
    private var openConnection: SQLiteConnection?
    private var durability: Durability?
    private var removedBytes = 0

    init(path: String) throws {
        let path = try Files.absolute(path)
        try Files.createFolder(Files.folder(of: path))
        // Resolve symbolic links, so that every path to the database uses the same lock file.
        lock = try FileLock(path: URL(filePath: path).resolvingSymlinksInPath().path + "-lock")
        openConnection = try lock.withLock { try Self.open(path) }
    }

    deinit {
        // If locking fails, the connection still closes when this object is freed.
        try? lock.withLock { openConnection = nil }
    }

    private static func open(_ path: String) throws -> SQLiteConnection {
        let connection = try SQLiteConnection(path: path)
        try connection.execute("PRAGMA busy_timeout = 10000")
        let number = { try connection.statement($0).first { $0.int(0) } }
        let isNew = try number("SELECT count(*) FROM sqlite_master") == 0
        guard try isNew || number("PRAGMA application_id") == applicationID else {
            throw StorageError(.unavailable, "\(path) is a database of something else; give the storage its own file")
        }
        _ = try connection.formatVersion(supported: migrations.count)
        if isNew { try connection.execute("PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL") }
        try connection.execute(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = \(8 << 20)")
        try connection.migrate(migrations)
        if isNew { try Files.syncFolder(Files.folder(of: path)) }
        return connection
    }

    private var connection: SQLiteConnection {
        get throws {
            guard let openConnection else { throw StorageError(.unavailable, "the database is closed") }
            return openConnection
        }
    }

    func exclusively(_ body: () throws -> Void) throws { try lock.withLock(body) }

    /// A read transaction takes SQLite's file lock once, where each statement would take and release it.
    func groupingReads<Value>(_ body: () throws -> Value) throws -> Value {
        try connection.statement(at: "BEGIN").run()
        // It has written nothing, so this fails only if an error in `body` has ended the transaction already.
        defer { try? connection.statement(at: "ROLLBACK").run() }
        return try body()
    }

    func read(_ key: String) throws -> Data? {
        try connection.statement(at: "SELECT value FROM items WHERE key = ?").bind(Data(key.utf8)).first { $0.data(0) }
    }

    func write(_ value: Data?, for key: String, durability: Durability) throws {
        try setPragmas(for: durability)
        let key = Data(key.utf8)
        if let value {
            try connection.statement("INSERT OR REPLACE INTO items VALUES (?, ?)").bind(key).bind(value).run()
        } else {
            let size = try connection.statement("SELECT length(value) FROM items WHERE key = ?").bind(key)
                .first { $0.int(0) }
            try connection.statement("DELETE FROM items WHERE key = ?").bind(key).run()
            removedBytes += size ?? 0
        }
        // Checkpoint a durable value at once, because one bad bit in the WAL silently drops every later commit.
        guard durability == .durable || removedBytes >= Self.removedBytesPerCheckpoint else { return }
        removedBytes = 0
        do {
            try connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        } catch let error as SQLiteError where error.isDiskFull {
            // The write itself has succeeded, and a later checkpoint will move it.
        }
    }

    func entries(withPrefix prefix: String) throws -> [StorageEntry] {
        // UTF-8 never contains 0xFF, so that bounds the prefix. SQLite knows a blob's length without reading it.
        try connection.statement("SELECT key, length(value) FROM items WHERE key >= ? AND key < ?")
            .bind(Data(prefix.utf8)).bind(Data(prefix.utf8) + [0xFF])
            .all { StorageEntry(key: $0.string(0), size: $0.int(1)) }
    }

    /// NORMAL skips a commit's sync but not a checkpoint's: a power cut can lose that commit, never an earlier one.
    private func setPragmas(for durability: Durability) throws {
        guard durability != self.durability else { return }
        self.durability = nil
        try connection.execute(
            durability == .durable
                ? "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
                : "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST")
        self.durability = durability
    }
}
