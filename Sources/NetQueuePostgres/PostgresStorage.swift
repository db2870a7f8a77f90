import FoundationEssentials
import NetQueueCore
import NetQueueStorage

/// A storage in PostgreSQL, which any number of processes can share.
package struct PostgresStorage: Storage {
    fileprivate static var channel: Statement.Fragment { "netqueue_items" }

    private let database: PostgresDatabase
    private let storage: BlockingStorage<ItemTable>

    /// Connects when it is first used.
    package init(_ database: PostgresDatabase) throws {
        self.database = database
        storage = try BlockingStorage { ItemTable(in: database) }
    }

    package func read(_ key: String) async throws -> Data? { try await storage.read(key) }

    package func write(_ value: Data?, for key: String, durability: Durability) async throws {
        try await storage.write(value, for: key, durability: durability)
    }

    package func update(
        _ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?
    ) async throws {
        try await storage.update(key, durability: durability, change)
    }

    package func entries(withPrefix prefix: String) async throws -> [StorageEntry] {
        try await storage.entries(withPrefix: prefix)
    }

    /// The keys that other processes write from now on. Nil means that any key may have changed unnoticed.
    package func peerChanges() throws -> AsyncStream<String?> {
        let (keys, continuation) = AsyncStream<String?>.makeStream()
        let listener = try Listener(to: database, channel: Self.channel, interval: .seconds(1)) { [database] event, _ in
            switch event {
            case .connected: continuation.yield(nil)
            case .turn: break
            case .notified(let notice):
                guard let (sender, key) = notice.cut(at: " "), sender != String(database.daemon) else { return }
                let bytes = key.isEmpty ? nil : Data(base64Encoded: key)
                continuation.yield(bytes.map { String(decoding: $0, as: UTF8.self) })
            }
        }
        continuation.onTermination = { _ in listener.stop() }
        return keys
    }
}

/// Items are found by the hash of their key, since a key can be longer than an index entry.
private final class ItemTable: BlockingBackend {
    /// A notification holds less than 8,000 bytes.
    private static let longestAnnouncedKey = 4096

    private let link: Link
    private let daemon: Int
    private var pending: [Statement] = []

    init(in database: PostgresDatabase) { (link, daemon) = (Link(to: database), database.daemon) }

    func exclusively(_ body: () throws -> Void) throws {
        defer {
            pending = []
            link.rollBack()
        }
        try link.run(all: ["BEGIN", "SELECT pg_advisory_xact_lock(\(Lock.storage.id))"])
        try body()
        try link.run("COMMIT", after: pending)
    }

    func read(_ key: String) throws -> Data? {
        try link.run("SELECT value FROM items WHERE hash = sha256(\(key.bytes))").first?.data(0)
    }

    func write(_ value: Data?, for key: String, durability: Durability) {
        let key = key.bytes
        if let value {
            pending.append(
                """
                INSERT INTO items VALUES (sha256(\(key)), \(key), \(value))
                ON CONFLICT (hash) DO UPDATE SET value = excluded.value
                """)
        } else {
            pending.append("DELETE FROM items WHERE hash = sha256(\(key))")
        }
        let notice = "\(daemon) " + (key.count <= Self.longestAnnouncedKey ? key.base64EncodedString() : "")
        pending.append("SELECT pg_notify('\(sql: PostgresStorage.channel)', \(notice))")
    }

    func entries(withPrefix prefix: String) throws -> [StorageEntry] {
        // No byte of UTF-8 is 0xFF.
        let (first, end) = (prefix.bytes, prefix.bytes + [0xFF])
        return try link.run("SELECT key, length(value) FROM items WHERE key >= \(first) AND key < \(end)")
            .map { StorageEntry(key: $0.string(0), size: $0.int(1)) }
    }
}
