import FoundationEssentials
import NetQueueCore
import NetQueueStorage

/// A storage in PostgreSQL, which any number of processes can share.
package typealias PostgresStorage = BlockingStorage<PostgresBackend>

extension PostgresStorage {
    /// Connects when it is first used.
    package init(_ database: PostgresDatabase) throws { try self.init { PostgresBackend(in: database) } }
}

extension PostgresDatabase {
    /// The storage keys that other processes write from now on. Nil means that any key may have changed unnoticed.
    package func storageChanges() throws -> AsyncStream<String?> {
        let (keys, continuation) = AsyncStream<String?>.makeStream()
        let listener = try NotificationListener(to: self, channel: PostgresBackend.channel, interval: .seconds(1)) {
            event, _ in
            switch event {
            case .connected: continuation.yield(nil)
            case .tick: break
            case .notified(let notice):
                guard let (sender, key) = notice.cut(at: " "), sender != String(daemon) else { return }
                let bytes = key.isEmpty ? nil : Data(base64Encoded: key)
                continuation.yield(bytes.map { String(decoding: $0, as: UTF8.self) })
            }
        }
        continuation.onTermination = { _ in listener.stop() }
        return keys
    }
}

/// Items are indexed by the hash of their key, because a key can exceed the size limit of an index entry.
package final class PostgresBackend: BlockingBackend {
    fileprivate static let channel: Statement.Fragment = "netqueue_items"
    /// A notification holds less than 8,000 bytes.
    private static let maxNotifiedKeySize = 4096

    private let client: PostgresClient
    private let daemon: Int
    private var pending: [Statement] = []

    init(in database: PostgresDatabase) {
        client = PostgresClient(to: database)
        daemon = database.daemon
    }

    package func exclusively(_ body: () throws -> Void) throws {
        defer {
            pending = []
            client.rollBack()
        }
        try client.run(all: ["BEGIN", "SELECT pg_advisory_xact_lock(\(AdvisoryLock.storage.id))"])
        try body()
        try client.run("COMMIT", after: pending)
    }

    package func read(_ key: String) throws -> Data? {
        try client.run("SELECT value FROM items WHERE hash = sha256(\(key.bytes))").first?.data(0)
    }

    package func write(_ value: Data?, for key: String, durability: Durability) {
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
        let notice = "\(daemon) " + (key.count <= Self.maxNotifiedKeySize ? key.base64EncodedString() : "")
        pending.append("SELECT pg_notify('\(sql: Self.channel)', \(notice))")
    }

    package func entries(withPrefix prefix: String) throws -> [StorageEntry] {
        // UTF-8 never contains 0xFF, so that bounds the prefix.
        let first = prefix.bytes
        let end: Data = first + [0xFF]
        return try client.run("SELECT key, length(value) FROM items WHERE key >= \(first) AND key < \(end)")
            .map { StorageEntry(key: $0.string(0), size: $0.int(1)) }
    }
}
