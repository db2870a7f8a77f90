import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueSystem

// Turning encryption on or off for a shared queue. One daemon does it as it starts, while no other is running.

extension PostgresJobStore {
    /// The codec for the queue in this database, after any conversion.
    static func prepare(_ database: PostgresDatabase, for encryption: StoreEncryption, lease: Duration) throws
        -> StoreCodec
    {
        let keyring = KeyringRow(in: database)
        if !encryption.isOn, try !encryption.check(keyring) { return .plain }
        let lock = try PostgresStartLock(.conversion, in: database)
        defer { withExtendedLifetime(lock) {} }
        // Another daemon may have converted it while this one waited for the lock.
        if try encryption.check(keyring), try !lock.isOnlyDaemon() {
            throw InputError(
                "the other daemons on \(database) run with encrypt = \(!encryption.isOn). Nothing was changed. "
                    + "To change that, stop them all, and then start each with the new setting")
        }
        return try encryption.prepare(keyring) { codec in
            let store = try PostgresJobStore(database, lease: lease, codec: codec)
            try store.rewriteAll()
            try store.rewritePartitions()
            try store.rewriteChunks()
            try store.close()
        }
    }

    private func rewriteChunks() throws {
        var last = (name: "", start: 0)
        while case let rows = try client.run(
            """
            SELECT name, start, data FROM chunks WHERE (name, start) > (\(last.name), \(last.start))
            ORDER BY name, start LIMIT 16
            """), !rows.isEmpty
        {
            let updates = rows.map { row -> Statement in
                last = (row.string(0), row.int(1))
                let plain = codec.open(chunk: row.data(2), of: last.name, at: last.start) ?? Data()
                let chunk = codec.seal(chunk: plain, of: last.name, at: last.start)
                return "UPDATE chunks SET data = \(chunk) WHERE name = \(last.name) AND start = \(last.start)"
            }
            try client.run(all: updates)
            WatchdogProgress.advance()
        }
    }

    /// Rewrites the partitions that are stored with the counts, which a change of a count leaves as they are.
    private func rewritePartitions() throws {
        var last = Int.min
        while case let rows = try client.run(
            "SELECT DISTINCT ON (bucket) bucket, scope FROM tallies WHERE bucket > \(last) ORDER BY bucket LIMIT 256"),
            !rows.isEmpty
        {
            let updates = try rows.map { row -> Statement in
                last = row.int(0)
                let partition = try RecordError.nilIfDamaged { try codec.partition(from: row.data(1)) }
                return "UPDATE tallies SET scope = \(partition.map(codec.record) ?? Data()) WHERE bucket = \(last)"
            }
            try client.run(all: updates)
            WatchdogProgress.advance()
        }
    }
}

/// A shared queue's keyring, which is a row of its metadata.
struct KeyringRow: KeyringLocation {
    let storeName: String
    private let client: PostgresClient

    init(in database: PostgresDatabase) {
        storeName = "the queue in \(database)"
        client = PostgresClient(to: database)
    }

    /// Refuses a connection if the queue was converted while this daemon was cut off, so that it cannot store jobs in
    /// the earlier form. The code is that of a rejected connection.
    static func check(matches codec: StoreCodec) -> Statement {
        """
        SELECT require(
            EXISTS (SELECT FROM notes WHERE name = \(Keyring.name.bytes)) = \(codec.key != nil), '08004',
            'another daemon has turned encryption on or off; restart this one with the same setting')
        """
    }

    func read() throws -> Keyring? {
        try client.run("SELECT value FROM notes WHERE name = \(Keyring.name.bytes)").first.map { row in
            try RecordError.nilIfDamaged { try Keyring(record: row.data(0)) }
                .orThrow(EncryptionError.damagedKeyring("the keyring of \(storeName)"))
        }
    }

    func write(_ keyring: Keyring?) throws {
        let name = Keyring.name.bytes
        let change: Statement =
            if let record = keyring?.record {
                """
                INSERT INTO notes VALUES (\(name), \(record))
                ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE notes.value <> excluded.value
                """
            } else {
                "DELETE FROM notes WHERE name = \(name)"
            }
        try client.run(all: [change, Schema.storeFormat])
    }
}
