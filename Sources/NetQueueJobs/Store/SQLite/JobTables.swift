import FoundationEssentials
import NetQueueSystem

/// Writes the rows of a ``SQLiteJobStore``, and keeps its counts in step. New changes and replayed ones both come here.
///
/// Records, payloads and metadata arrive as they are stored, and so as they are in the log.
final class JobTables {
    let database: SQLiteConnection
    let codec: StoreCodec
    var counts: StoredJobCounts

    init(in database: SQLiteConnection, codec: StoreCodec) throws {
        self.database = database
        self.codec = codec
        counts = try StoredJobCounts(in: database, codec: codec)
    }

    /// Adds a job if `old` is nil, and otherwise rewrites it. `record` is that of `new`.
    func put(_ new: QueuedJob, record: Data, replacing old: QueuedJob?) throws {
        if let old { try counts.subtract(old, in: database) }
        let bucket = JobCounts.Bucket(of: new)
        counts.add(new, to: bucket)
        let statement = try database.statement(at: old == nil ? JobSchema.insert : JobSchema.update)
        try record.withUnsafeBytes { record in
            let bound = JobSchema.bind(new, columns: codec.columns(of: new), record: record, in: bucket, to: statement)
            guard old == nil else { return try bound.run() }
            try bound.bind(new.id.nonce).bind(codec.column(key: new.key)).bind(new.partition.keyspace).run()
        }
        if let old, old.partition.keyspace != new.partition.keyspace || old.key != new.key || codec.isConverting {
            try database.statement("UPDATE jobs SET key = ?, keyspace = ? WHERE sequence = ?")
                .bind(codec.column(key: new.key)).bind(new.partition.keyspace).bind(new.id.sequence).run()
        }
        try replaceSpooled(old?.spooledNames ?? [], with: new.spooledNames)
    }

    func remove(_ job: QueuedJob) throws {
        try counts.subtract(job, in: database)
        try database.statement(at: "DELETE FROM jobs WHERE sequence = ?").bind(job.id.sequence).run()
        try removePayloads(of: job.id.sequence)
        try replaceSpooled(job.spooledNames, with: [])
    }

    func setPayload(_ payload: Payload?, _ part: JobPart, of sequence: Int) throws {
        guard let payload else {
            return try database.statement(
                at: part == .request
                    ? "DELETE FROM requests WHERE sequence = ?" : "DELETE FROM responses WHERE sequence = ?"
            ).bind(sequence).run()
        }
        let statement = try database.statement(
            at: part == .request ? "REPLACE INTO requests VALUES (?, ?, ?)" : "REPLACE INTO responses VALUES (?, ?, ?)")
        try payload.encodedHeaders.withUnsafeBytes { headers in
            try payload.inlineBody.withUnsafeBytes { body in
                try statement.bind(sequence).bind(inPlace: headers).bind(inPlace: body).run()
            }
        }
    }

    func metadata(_ name: String) throws -> Data? {
        try database.statement(at: "SELECT value FROM notes WHERE name = ?").bind(name).first { $0.data(0) }
    }

    func metadata(withPrefix prefix: String) throws -> [String: Data] {
        // No UTF-8 text has the byte 0xFF, so that bounds the range.
        let rows = try database.statement("SELECT name, value FROM notes WHERE name >= ?1 AND name < ?1 || x'ff'")
            .bind(prefix).all { ($0.string(0), $0.data(1)) }
        return Dictionary(rows) { $1 }
    }

    func setMetadata(_ value: Data?, for name: String) throws {
        guard let value else { return try database.statement("DELETE FROM notes WHERE name = ?").bind(name).run() }
        try database.statement("REPLACE INTO notes VALUES (?, ?)").bind(name).bind(value).run()
    }

    /// Decodes a row's record. If that is damaged, returns a stub that is made from the row's other columns.
    func decode(_ sequence: Int, record: Data, at now: @autoclosure () -> QueueTime) throws -> QueuedJob? {
        if let job = try codec.jobUnlessDamaged(record), job.id.sequence == sequence { return job }
        return try database.statement("SELECT \(JobSchema.stubColumns) FROM jobs WHERE sequence = ?").bind(sequence)
            .first { JobSchema.stub(in: $0, codec: codec, at: now()) { counts.current.backlogs[$0]?.partition } }
    }

    /// Makes a logged change, whether or not the tables already have it, or later ones.
    func replay(_ change: RedoEntry.Change) throws {
        switch change {
        case .job(let record):
            let new = try codec.job(from: record)
            var old = try storedJob(new.id.sequence)
            // After a restart, the sequence number of a removed job can go to another.
            if let other = old, other.id != new.id {
                try remove(other)
                old = nil
            }
            try put(new, record: record, replacing: old)
        case .removal(let sequence):
            if let old = try storedJob(sequence) { try remove(old) } else { try removePayloads(of: sequence) }
        case .payload(let payload, let part, let sequence):
            try setPayload(payload, part, of: sequence)
        case .metadata(let value, let name):
            try setMetadata(value, for: name)
        }
    }

    private func storedJob(_ sequence: Int) throws -> QueuedJob? {
        let record = try JobSchema.select(.sequence(sequence), in: database).bind(1).first { $0.data(1) }
        return try record.flatMap { try decode(sequence, record: $0, at: .distantPast) }
    }

    private func removePayloads(of sequence: Int) throws {
        try setPayload(nil, .request, of: sequence)
        try setPayload(nil, .response, of: sequence)
    }

    private func replaceSpooled(_ before: [String], with after: [String]) throws {
        for name in before where !after.contains(name) {
            try database.statement("DELETE FROM spooled WHERE name = ?").bind(name).run()
        }
        for name in after where !before.contains(name) {
            try database.statement("INSERT OR IGNORE INTO spooled VALUES (?)").bind(name).run()
        }
    }
}
