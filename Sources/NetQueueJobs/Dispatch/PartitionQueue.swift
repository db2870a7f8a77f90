import NetQueueCore

/// The dispatcher's state for one ``Partition`` that has unfinished jobs.
final class PartitionQueue: Schedulable {
    /// One copy of an upstream's settings, shared by all of its partitions to save memory.
    final class SharedSettings {
        let value: DeliverySettings
        /// False after a reload. Its partitions then wait to be reviewed, since they may lead elsewhere now.
        var isCurrent = true

        init(_ value: DeliverySettings) { self.value = value }
    }

    let partition: Partition
    /// Nil while its upstream is not configured, and once it has been removed.
    var destinationQueue: DestinationQueue?
    var settings: SharedSettings
    var block: PartitionBlock?
    /// The job that made the last probe, if the next probe should be made with the one after it.
    var lastProbe = ClaimPosition.start
    /// The earliest time at which it may have a job to claim. This is a hint, and the claim finds out.
    var due: QueueTime?
    /// Whether it is in its destination's list of due partitions.
    var isListed = false
    /// Whether the link, being metered or over its budget, does not permit its jobs.
    var waitsForLink = false

    init(_ partition: Partition, settings: SharedSettings) {
        self.partition = partition
        self.settings = settings
    }

    /// When a claim is next worth making.
    var nextClaim: QueueTime? {
        if waitsForLink { return nil }
        guard let block, let due else { return due }
        return block.backoff.map { max(due, $0.nextProbe) }
    }
}

/// Why one partition's jobs wait although their destination could take them: their credential cannot be used.
///
/// Other identities' jobs go on. It is immutable, and a class so that a partition without one stays small.
package final class PartitionBlock: Sendable {
    package let cause: String
    package let since: QueueTime
    /// When to try again, for a cause that can pass by itself, such as a failing token endpoint.
    let backoff: DestinationHealth?

    /// A block that lasts until the credential changes.
    init(untilLogin cause: String, at now: QueueTime) {
        self.cause = cause
        since = now
        backoff = nil
    }

    init(backoff: DestinationHealth) {
        cause = backoff.cause ?? ""
        since = backoff.since
        self.backoff = backoff
    }

    package var needsLogin: Bool { backoff == nil }

    /// What its jobs wait for.
    package var note: String { needsLogin ? "login needed: \(cause)" : cause }

    /// What is left of it when its jobs should be tried at once.
    var retryingNow: PartitionBlock? {
        guard var backoff else { return nil }
        backoff.probeNow()
        return PartitionBlock(backoff: backoff)
    }
}
