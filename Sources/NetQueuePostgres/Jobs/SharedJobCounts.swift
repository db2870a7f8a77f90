import FoundationEssentials
import NetQueueJobs
import NetQueueSystem

/// The counts of all daemons' jobs: a recent reading of the table `tallies`, plus this daemon's changes since.
///
/// A count is the sum of several rows. Each daemon adds to its own shard, so their commits seldom wait for each other.
struct SharedJobCounts {
    private static let shards = 32

    static let query: Statement = """
        SELECT bucket, state, cause, sum(count)::bigint, sum(size)::bigint, (array_agg(scope))[1]
        FROM tallies GROUP BY bucket, state, cause HAVING sum(count) <> 0
        """

    /// Deletes groups of rows that sum to zero. That changes no count, even if some locked rows were skipped.
    static let compaction: Statement = """
        WITH free AS (
            SELECT * FROM tallies WHERE (bucket, state, cause) IN (
                SELECT bucket, state, cause FROM tallies GROUP BY bucket, state, cause HAVING sum(count) = 0)
            FOR UPDATE SKIP LOCKED)
        DELETE FROM tallies USING (
            SELECT bucket, state, cause, array_agg(shard) AS shards FROM free GROUP BY bucket, state, cause
            HAVING sum(count) = 0 AND sum(size) = 0) AS spent
        WHERE (tallies.bucket, tallies.state, tallies.cause) = (spent.bucket, spent.state, spent.cause)
            AND shard = ANY(shards)
        """

    private(set) var current = JobCounts()
    private let shard: Int
    private let codec: StoreCodec
    private var uncommitted: [JobCounts.Bucket: (change: JobCounts.Total, partition: Partition)] = [:]
    private var staleAt = ContinuousClock.now

    init(daemon: Int, codec: StoreCodec) {
        shard = daemon % Self.shards
        self.codec = codec
    }

    var isStale: Bool { staleAt <= .now }

    /// Reads the table again. The result is cached for 20 times the query's duration, from 50 ms to 2 s.
    mutating func refresh(by run: (Statement) throws -> Rows) throws {
        let start = ContinuousClock.now
        var fresh = JobCounts()
        for row in try run(Self.query) {
            guard let state = JobState(rawValue: row.string(1)) else { continue }
            let bucket = JobCounts.Bucket(partition: row.int(0), state: state, cause: row.string(2))
            let partition =
                try bucket.partition == 0
                ? nil
                : current.backlogs[bucket.partition]?.partition
                    ?? RecordError.nilIfDamaged { try codec.partition(from: row.data(5)) }
            fresh.add(JobCounts.Total(count: row.int(3), size: row.int(4)), to: bucket, of: partition)
        }
        for (bucket, (change, partition)) in uncommitted { fresh.add(change, to: bucket, of: partition) }
        current = fresh
        staleAt = .now + min(max(.milliseconds(50), start.duration(to: .now) * 20), .seconds(2))
    }

    mutating func count(_ row: JobRow, times sign: Int) {
        let change = JobCounts.Total(count: sign, size: sign &* row.job.size)
        current.add(change, to: row.bucket, of: row.job.partition)
        uncommitted[row.bucket, default: (JobCounts.Total(), row.job.partition)].change += change
    }

    /// The statements that store the uncommitted changes. Rows are sorted, so daemons on one shard cannot deadlock.
    var statements: [Statement] {
        let rows = uncommitted.filter { $0.value.change != JobCounts.Total() }.sorted {
            ($0.key.partition, $0.key.state.rawValue, $0.key.cause) < (
                $1.key.partition, $1.key.state.rawValue, $1.key.cause
            )
        }
        guard !rows.isEmpty else { return [] }
        return [
            """
            INSERT INTO tallies (shard, bucket, state, cause, count, size, scope)
            SELECT \(shard), * FROM unnest(
                \(rows, \.key.partition), \(rows, \.key.state.rawValue), \(rows, \.key.cause),
                \(rows, \.value.change.count), \(rows, \.value.change.size),
                \(rows, { $0.key.partition == 0 ? Data() : codec.record(of: $0.value.partition) }))
            ON CONFLICT (bucket, state, cause, shard)
            DO UPDATE SET count = tallies.count + excluded.count, size = tallies.size + excluded.size
            """
        ]
    }

    mutating func commit() { uncommitted = [:] }

    mutating func rollBack() {
        for (bucket, (change, partition)) in uncommitted { current.add(-change, to: bucket, of: partition) }
        commit()
    }
}
