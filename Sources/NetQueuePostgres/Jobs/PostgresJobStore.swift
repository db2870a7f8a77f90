import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// Jobs in PostgreSQL, shared by any number of daemons. ``Transaction`` says how they keep out of each other's way,
/// and ``Presence`` how they notice each other.
package final class PostgresJobStore: SharedJobStore {
    /// After losing a race, this many batches take the whole queue from the start, since more races are likely.
    private static let cautiousBatches = 8
    private static let mostRuns = 5
    private static let tidyingInterval = Duration.seconds(10)

    package let traits: StoreTraits

    let daemon: Int
    let presence: Presence
    private var openLink: Link?
    private(set) var current: Transaction?
    var counts: SharedJobCounts
    /// The jobs that this daemon has claimed, with their rows if those are believed to be up to date.
    var claims: [Int: JobRow?] = [:]
    private var sequences = SequenceSupply()
    private var caution = 0
    private var tidiesAt = ContinuousClock.now

    /// Connects, and creates or migrates the tables. A daemon that is silent for `lease` loses its jobs to the others.
    package init(_ database: PostgresDatabase, lease: Duration) throws {
        let (link, time) = (Link(to: database), DatabaseTime())
        (daemon, openLink) = (database.daemon, link)
        presence = try Presence(in: database, lease: lease, time: time, link: link)
        counts = SharedJobCounts(daemon: daemon)
        var traits = StoreTraits(backend: "postgres", clock: time.clock, spool: try PostgresSpool(in: database))
        traits.peerChanges = presence.changes
        self.traits = traits
    }

    var link: Link {
        get throws {
            guard let openLink else { throw QueueError.stopped }
            return openLink
        }
    }

    /// The transaction that a write belongs to.
    var writer: Transaction {
        guard let current else { preconditionFailure("a job store is written only inside a transaction") }
        return current
    }

    package func transaction(_ changes: () throws -> Void) throws {
        caution = max(0, caution - 1)
        for _ in 1...Self.mostRuns {
            do {
                return try runOnce(changes)
            } catch let error as PostgresError where error.isConflict {
                caution = Self.cautiousBatches
                claims = claims.mapValues { _ in nil }
            }
        }
        throw StoreUnavailable("\(PostgresError.conflict)")
    }

    private func runOnce(_ changes: () throws -> Void) throws {
        let link = try link
        let transaction = Transaction(on: link, isExclusive: caution > 0)
        current = transaction
        defer {
            current = nil
            sequences.endBatch()
        }
        do {
            try changes()
            try transaction.commit(with: counts.statements)
        } catch {
            link.rollBack()
            counts.rollBack()
            sequences.discard()
            throw error
        }
        counts.commit()
        for sequence in transaction.released { claims[sequence] = nil }
        for (sequence, row) in transaction.rows where claims[sequence] != nil { claims[sequence] = .some(row) }
        if transaction.hasWritten { presence.announce() }
    }

    package func nextSequence() throws -> Int {
        defer { if current == nil { sequences.discard() } }
        return try sequences.next(inOrder: true, by: peek)
    }

    package func unorderedSequence() throws -> Int { try sequences.next(inOrder: false, by: peek) }

    package func jobCounts() throws -> JobCounts {
        if current == nil || counts.isStale {
            var refreshed = counts
            try refreshed.refresh(by: peek)
            counts = refreshed
        }
        return counts.current
    }

    package func metadata(_ name: String) throws -> Data? {
        if let pending = current?.writes.notes[name] { return pending }
        let value = try read("SELECT value FROM notes WHERE name = \(name.bytes)", under: .note(name)).first?.data(0)
        if value != nil { current?.reliesOnReads = true }
        return value
    }

    package func setMetadata(_ value: Data?, for name: String) { writer.writes.notes.updateValue(value, forKey: name) }

    package func tryLockSweep() throws -> Bool {
        try read("SELECT pg_try_advisory_xact_lock(\(Lock.sweep.id))").first?.bool(0) ?? false
    }

    /// The database's disk cannot be seen from here. When it is full, writes say so.
    package func space() -> StoreSpace { .ample }

    package func compact() throws -> Bool {
        guard tidiesAt <= .now else { return false }
        try link.run(SharedJobCounts.compaction)
        tidiesAt = .now + Self.tidyingInterval
        return try traits.spool.removeOrphans { _ in true }
    }

    package func daemons() throws -> [QueueDaemon] { try presence.daemons(over: link) }

    package func close() throws {
        defer { openLink = nil }
        do {
            // A job with something to settle is left to whichever daemon finds it abandoned.
            try link.run(
                """
                UPDATE jobs SET holder = NULL, version = version + 1
                WHERE holder = \(daemon) AND mark IS DISTINCT FROM \(JobColumns.Mark.unsettled.rawValue)
                """, after: [Transaction.sharedQueueLock])
            try presence.leave(over: link)
        } catch is StoreUnavailable {
            // The lease runs out by itself.
        }
    }

    func read(_ query: Statement, under lock: Lock? = nil, seeingWrites: Bool = false) throws -> Rows {
        try current?.read(query, under: lock, seeingWrites: seeingWrites) ?? link.run(query)
    }

    private func peek(_ statement: Statement) throws -> Rows { try current?.peek(statement) ?? link.run(statement) }
}
