import NetQueueSystem

/// The ``JobCounts`` of a ``SQLiteJobStore``, in memory and in the `tallies` table, which each checkpoint updates.
struct StoredJobCounts {
    private(set) var current = JobCounts()
    private let codec: StoreCodec
    private var uncommitted: [(change: JobCounts.Total, bucket: JobCounts.Bucket, partition: Partition)] = []
    /// The buckets whose rows are out of date. Nil for a database in memory, whose rows nothing would ever read.
    private var unwritten: [JobCounts.Bucket: Partition]?

    var unwrittenCount: Int { unwritten?.count ?? 0 }

    init(in database: SQLiteConnection, codec: StoreCodec) throws {
        self.codec = codec
        unwritten = database.path == SQLiteConnection.inMemory ? nil : [:]
        try database.statement("SELECT bucket, state, cause, count, size, scope FROM tallies").scan { row in
            guard let bucket = Self.bucket(in: row) else { return true }
            // If the stored partition is damaged, take it from the record of one of its jobs.
            let partition =
                try RecordError.nilIfDamaged { try codec.partition(from: row.data(5)) }
                ?? Self.partition(of: bucket.partition, in: database, codec: codec)
            current.add(JobCounts.Total(count: row.int(3), size: row.int(4)), to: bucket, of: partition)
            WatchdogProgress.advance()
            return true
        }
    }

    mutating func add(_ job: QueuedJob, to bucket: JobCounts.Bucket) {
        add(JobCounts.Total(count: 1, size: job.size), to: bucket, of: job.partition)
    }

    mutating func subtract(_ job: QueuedJob, in database: SQLiteConnection) throws {
        var bucket = JobCounts.Bucket(of: job)
        if job.isDamaged {
            let row = try database.statement("SELECT bucket, state, cause FROM jobs WHERE sequence = ?")
            bucket = try row.bind(job.id.sequence).first(Self.bucket).flatMap(\.self) ?? bucket
        }
        add(-JobCounts.Total(count: 1, size: job.size), to: bucket, of: job.partition)
    }

    /// Brings the table up to date with what has been committed.
    mutating func write(to database: SQLiteConnection) throws {
        for (bucket, partition) in unwritten ?? [:] {
            func bindingBucket(to sql: StaticString) throws -> SQLiteStatement {
                try database.statement(at: sql).bind(bucket.partition).bind(bucket.state.rawValue).bind(bucket.cause)
            }
            guard let total = current.buckets[bucket] else {
                try bindingBucket(to: "DELETE FROM tallies WHERE bucket = ? AND state = ? AND cause = ?").run()
                continue
            }
            try bindingBucket(
                to: "UPDATE tallies SET count = ?4, size = ?5 WHERE bucket = ?1 AND state = ?2 AND cause = ?3"
            )
            .bind(total.count).bind(total.size).run()
            guard database.changedRows == 0 || codec.isConverting else { continue }
            try bindingBucket(to: "REPLACE INTO tallies VALUES (?, ?, ?, ?, ?, ?)")
                .bind(total.count).bind(total.size).bind(bucket.partition == 0 ? nil : codec.record(of: partition))
                .run()
        }
        unwritten?.removeAll()
    }

    mutating func commit() {
        var last: JobCounts.Bucket?
        for (_, bucket, partition) in uncommitted where bucket != last {
            unwritten?[bucket] = partition
            last = bucket
        }
        uncommitted.removeAll(keepingCapacity: uncommitted.count < 1024)
    }

    mutating func rollBack() {
        for (change, bucket, partition) in uncommitted.reversed() { current.add(-change, to: bucket, of: partition) }
        uncommitted = []
    }

    private mutating func add(_ change: JobCounts.Total, to bucket: JobCounts.Bucket, of partition: Partition) {
        current.add(change, to: bucket, of: partition)
        uncommitted.append((change, bucket, partition))
    }

    private static func bucket(in row: SQLiteStatement.Row) -> JobCounts.Bucket? {
        JobState(rawValue: row.string(1)).map {
            JobCounts.Bucket(partition: row.int(0), state: $0, cause: row.string(2))
        }
    }

    private static func partition(of id: Partition.ID, in database: SQLiteConnection, codec: StoreCodec) throws
        -> Partition?
    {
        try JobSchema.select(.unfinished(in: id), in: database).bind(8).all { $0.data(1) }
            .compactMap(codec.jobUnlessDamaged).first?.partition
    }
}
