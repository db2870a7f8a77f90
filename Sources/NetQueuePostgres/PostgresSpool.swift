import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import Synchronization

/// Stores large bodies as chunks in the database, so that any daemon can send them. It has its own connection.
actor PostgresSpool: Spool {
    private static let chunkSize = 256 << 10

    private let executor: BlockingExecutor
    private let client: PostgresClient
    private let codec: StoreCodec
    /// A bounded cache of the bodies whose checksums were verified, so that probes need not read them again.
    private var verified: Set<String> = []
    private var isPurging = false

    nonisolated var unownedExecutor: UnownedSerialExecutor { executor.asUnownedSerialExecutor() }

    init(in database: PostgresDatabase, codec: StoreCodec) throws {
        self.codec = codec
        executor = try BlockingExecutor(name: "netqueue-spool")
        client = PostgresClient(to: database)
    }

    func create() throws -> any SpoolWriter {
        let writer = Writer(name: SecureRandom.bytes(16).hex, written: 0, spool: self)
        try client.run("INSERT INTO bodies VALUES (\(writer.name), 'loose', now())")
        return writer
    }

    func open(_ name: String, expecting body: StoredBody) async throws -> RawBody {
        let checked = RawBody(length: body.size) { Reader(spool: self, name: name, expected: body) }
        guard !verified.contains(name) else { return checked }
        for try await _ in checked { try Task.checkCancellation() }
        if verified.count >= 1024 { verified.removeFirst() }
        verified.insert(name)
        return checked
    }

    nonisolated func read(_ name: String, range: Range<Int>) -> RawBody {
        RawBody(length: range.count) { RangeReader(spool: self, name: name, range: range) }
    }

    /// A sync ends a chunk, so `size` is where one ends.
    func resume(_ name: String, at size: Int) throws -> any SpoolWriter {
        try client.run("DELETE FROM chunks WHERE name = \(name) AND start >= \(size)")
        guard try size == 0 || bytes(of: name, from: size - 1).count == 1 else { throw RecordError.damaged }
        return Writer(name: name, written: size, spool: self)
    }

    /// Removes only bodies that no job refers to, since a caller whose commit got no response cannot know if one does.
    nonisolated func remove(_ names: [String]) { dropLooseBodies(where: "name = ANY(\(array: names))") }

    /// Ignores `isInUse`, as the table records that. A loose body may be another daemon's upload, so it gets an hour.
    nonisolated func removeOrphans(isInUse: (String) throws -> Bool) -> Bool {
        dropLooseBodies(where: "written_at < now() - interval '1 hour'")
        return false
    }

    private nonisolated func dropLooseBodies(where condition: Statement) {
        Task {
            await self.purge("UPDATE bodies SET state = 'dropped' WHERE state = 'loose' AND \(statement: condition)")
        }
    }

    /// Runs `dropping`, then deletes dropped bodies 64 chunks at a time, yielding so that other calls can run.
    private func purge(_ dropping: Statement) async {
        // A failure leaves orphans, which the next cleanup removes.
        guard (try? client.run(dropping)) != nil, !isPurging else { return }
        isPurging = true
        defer { isPurging = false }
        let step: Statement = """
            WITH body AS (SELECT name FROM bodies WHERE state = 'dropped' LIMIT 1 FOR UPDATE SKIP LOCKED),
            gone AS (
                DELETE FROM chunks WHERE (name, start) IN (SELECT name, start FROM chunks JOIN body USING (name) LIMIT 64)
                RETURNING 1),
            done AS (DELETE FROM bodies WHERE name IN (SELECT name FROM body) AND (SELECT count(*) FROM gone) < 64)
            SELECT FROM body
            """
        while (try? client.run(step))?.isEmpty == false { await Task.yield() }
    }

    private func write(_ data: Data, of name: String, at start: Int) throws {
        for offset in stride(from: 0, to: data.count, by: Self.chunkSize) {
            let chunk = codec.seal(chunk: data.dropFirst(offset).prefix(Self.chunkSize), of: name, at: start + offset)
            let written = try client.run(
                """
                WITH body AS (
                    UPDATE bodies SET written_at = now() WHERE name = \(name) AND state <> 'dropped' RETURNING name)
                INSERT INTO chunks SELECT name, \(start + offset), \(chunk) FROM body RETURNING 1
                """)
            if written.isEmpty { throw StoreUnavailable("the body was given up as abandoned before it was complete") }
        }
    }

    private func chunk(of name: String, at start: Int) throws -> Data? {
        try client.run("SELECT data FROM chunks WHERE name = \(name) AND start = \(start)").first
            .flatMap { codec.open(chunk: $0.data(0), of: name, at: start) }
    }

    /// The rest of the chunk that holds the byte at `offset`. It is empty if there is none.
    private func bytes(of name: String, from offset: Int) throws -> Data {
        let row = try client.run(
            "SELECT start, data FROM chunks WHERE name = \(name) AND start <= \(offset) ORDER BY start DESC LIMIT 1"
        ).first
        guard let row, let chunk = codec.open(chunk: row.data(1), of: name, at: row.int(0)) else { return Data() }
        return chunk.dropFirst(offset - row.int(0))
    }

    private func markUnverified(_ name: String) { verified.remove(name) }

    /// Each chunk is committed as it is written.
    private final class Writer: SpoolWriter {
        let name: String
        private let spool: PostgresSpool
        private let state: Mutex<(buffer: Data, written: Int)>

        init(name: String, written: Int, spool: PostgresSpool) {
            self.name = name
            self.spool = spool
            state = Mutex((Data(), written))
        }

        func append(_ data: Data) async throws {
            state.withLock { $0.buffer.append(data) }
            try await flush(inMultiplesOf: chunkSize)
        }

        func sync() async throws { try await flush(inMultiplesOf: 1) }
        func finish() async throws { try await sync() }

        private func flush(inMultiplesOf unit: Int) async throws {
            let (data, start) = state.withLock { state in
                let data = state.buffer.prefix(state.buffer.count / unit * unit)
                state.buffer = Data(state.buffer.dropFirst(data.count))
                defer { state.written += data.count }
                return (data, state.written)
            }
            if !data.isEmpty { try await spool.write(data, of: name, at: start) }
        }
    }

    private final class RangeReader: BodyStream {
        private let spool: PostgresSpool
        private let name: String
        private let unread: Mutex<Range<Int>>

        init(spool: PostgresSpool, name: String, range: Range<Int>) {
            self.spool = spool
            self.name = name
            unread = Mutex(range)
        }

        func read() async throws -> Data? {
            let range = unread.withLock { $0 }
            guard !range.isEmpty else { return nil }
            let chunk = try await spool.bytes(of: name, from: range.lowerBound).prefix(range.count)
            guard !chunk.isEmpty else { throw RecordError.damaged }
            unread.withLock { $0 = range.dropFirst(chunk.count) }
            return chunk
        }
    }

    private final class Reader: BodyStream {
        private let spool: PostgresSpool
        private let name: String
        private let check: Mutex<BodyCheck>

        init(spool: PostgresSpool, name: String, expected: StoredBody) {
            self.spool = spool
            self.name = name
            check = Mutex(BodyCheck(of: expected))
        }

        func read() async throws -> Data? {
            guard let offset = check.withLock({ $0.unread.first }) else { return nil }
            let chunk = try await spool.chunk(of: name, at: offset) ?? Data()
            if check.withLock({ $0.passes(chunk) }) { return chunk }
            await spool.markUnverified(name)
            throw RecordError.damaged
        }
    }
}
