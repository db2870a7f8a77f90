import FoundationEssentials

/// A store that several daemons use at once. Its claims are leases, which a daemon can lose.
///
/// ``JobStore/transaction(_:)`` may run its changes again if another daemon got in the way. A job is
/// ``QueuedJob/isClaimed`` if any daemon holds it, and ``StoreTraits/peerChanges`` is set.
package protocol SharedJobStore: JobStore {
    /// A number for a job that has no order to keep. It is cheaper, and may be lower than that of a very recent job.
    func unorderedSequence() throws -> Int
    /// Whether this daemon still holds a job. Within a transaction, it then does until the commit.
    func holds(_ job: JobID) throws -> Bool
    /// Takes the turn at what time brings about, for this transaction. While another daemon has it there is no need.
    func tryLockSweep() throws -> Bool
    /// Ends some of the claims whose holders are gone, and returns those jobs as they were.
    func releaseAbandoned(limit: Int) throws -> [QueuedJob]
    /// When each partition has its next job to claim. A partition that has none is left out.
    func nextDue(in partitions: [Partition.ID]) throws -> [Partition.ID: QueueTime]
    func daemons() throws -> [QueueDaemon]
}

/// One of the daemons that share a queue.
package struct QueueDaemon: Codable, Sendable {
    package var host: String
    package var process: Int
    package var version: String
    package var startedAt: Date
    /// How many jobs it holds.
    package var running: Int
    /// Whether it is the one that was asked.
    package var isSelf: Bool

    package init(host: String, process: Int, version: String, startedAt: Date, running: Int, isSelf: Bool) {
        (self.host, self.process, self.version) = (host, process, version)
        (self.startedAt, self.running, self.isSelf) = (startedAt, running, isSelf)
    }
}

/// A store is out of reach for now. A commit that ends this way may have happened, so it must not simply be run again.
package struct StoreUnavailable: Error, CustomStringConvertible {
    package let description: String

    package init(_ description: String) { self.description = description }
}
