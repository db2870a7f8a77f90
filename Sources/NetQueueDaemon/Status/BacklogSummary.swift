import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// A snapshot's job counts, regrouped from partitions into destinations and joined with what the dispatcher knows.
///
/// It looks at one destination at a time, and keeps only the few that status shows. So very many destinations cost
/// time, which is why it is not made on the event loop, but little memory.
struct BacklogSummary: Sendable {
    /// A destination that has unfinished jobs, or a pause of its own.
    struct DestinationBacklog: Sendable {
        let destination: Destination
        let status: QueueSnapshot.DestinationStatus
        /// The first few, among which its oldest job is looked for.
        var partitions: [Partition.ID] = []
        var waiting = 0
        var running = 0
        var held = 0
        /// How many of the waiting jobs the link holds back.
        var waitingForLink = 0
        var bytes = 0
        var filling = 0
        var batched = 0
        /// How many of its jobs are being retried, by their last status; 0 stands for no response.
        var retrying: [Int: Int] = [:]

        var unfinished: Int { waiting + running + held }

        fileprivate mutating func add(_ total: JobCounts.Total, in bucket: JobCounts.Bucket) {
            bytes += total.size
            if bucket.state == .held { held += total.count } else { waiting += total.count }
            if bucket.cause == JobCounts.Bucket.fillingCause { filling += total.count }
            if bucket.cause == JobCounts.Bucket.batchedCause { batched += total.count }
            if let status = Int(bucket.cause) { retrying[status, default: 0] += total.count }
        }

        /// Orders by the severity of the state, then by the number of unfinished jobs, and then by name.
        fileprivate static func isWorse(_ left: Self, than right: Self) -> Bool {
            if left.status.state != right.status.state {
                return DestinationState.allCases.first { $0 == left.status.state || $0 == right.status.state }
                    == left.status.state
            }
            if left.unfinished != right.unfinished { return left.unfinished > right.unfinished }
            return left.destination.origin == right.destination.origin
                ? left.destination.group ?? "" < right.destination.group ?? ""
                : left.destination.description < right.destination.description
        }

        func view(oldest: Date?, clock: QueueClock) -> StatusView.Destination {
            var view = StatusView.Destination(origin: destination.origin.description, state: status.state)
            view.group = destination.group
            view.since = status.since.map(clock.date)
            view.error = status.cause
            view.waiting = waiting
            view.running = running
            view.held = held
            view.waitingForLink = waitingForLink
            view.bytes = bytes
            // Otherwise the jobs wait for the server, whether or not their batch has had its time.
            if filling > 0, status.state == .online, status.nextTry != nil { view.filling = filling }
            if batched > 0 { view.batched = batched }
            view.oldestAt = oldest
            view.nextTryAt = status.nextTry.map(clock.date)
            view.rate = (status.rate * 100).rounded() / 100
            if status.state == .online, view.rate > 0, waitingForLink == 0 {
                let drain = (Double(waiting + running) / status.rate).rounded(.up)
                // The rate says nothing about jobs that are not due until later.
                view.drainSeconds = status.nextTry.map { ($0 - clock.now).seconds > drain } == true ? nil : drain
            }
            return view
        }
    }

    /// Failed jobs that have a cause in common.
    struct DeadLetterGroup: Hashable {
        var base: JobTarget.Base
        var reason: EndReason
        var status: Int?

        fileprivate var sortKey: (String, String, Int) { (base.name, reason.rawValue, status ?? 0) }
    }

    typealias BlockedPartition = (partition: Partition, count: Int, block: PartitionBlock)
    typealias Activity = ([Partition]) -> QueueSnapshot.Activity

    /// How many problems of one kind are listed.
    static let problemsPerKind = 10
    private static let listedDestinations = 50
    private static let partitionsSearchedForOldest = 20

    let pauseState: PauseState
    private(set) var counts = StatusView.Counts()
    private(set) var destinations = Ranking(limit: listedDestinations, by: DestinationBacklog.isWorse)
    /// Those whose state is a problem of their own, by that state.
    private(set) var notOnline: [DestinationState: Ranking<DestinationBacklog>] = [:]
    /// Those that are online, and have jobs to retry.
    private(set) var retrying = Ranking(limit: problemsPerKind, by: DestinationBacklog.isWorse)
    /// The blocked partitions that wait for a login, and those that back off.
    private(set) var logins = Ranking<BlockedPartition>(limit: problemsPerKind) { $0.block.since < $1.block.since }
    private(set) var backoffs = Ranking<BlockedPartition>(limit: problemsPerKind) { $0.block.since < $1.block.since }
    /// The names of the credentials whose logins jobs wait for.
    private(set) var awaitedLogins: Set<String> = []
    private(set) var deadLetters = Ranking<(group: DeadLetterGroup, count: Int)>(limit: problemsPerKind) {
        $0.count == $1.count ? $0.group.sortKey < $1.group.sortKey : $0.count > $1.count
    }
    /// The listed groups that differ from another only by their status.
    private(set) var ambiguousDeadLetters: Set<DeadLetterGroup> = []
    /// Unfinished jobs whose upstream is not configured, by its name.
    private(set) var unknownUpstreams: [String: Int] = [:]
    /// How many jobs the link holds back, by the links that they may use.
    private(set) var waitingForLink: [LinkUse: Int] = [:]

    init(_ snapshot: QueueSnapshot, activity: Activity) {
        pauseState = activity([]).pauseState
        let buckets = BucketIndex(snapshot)
        for (bucket, total) in snapshot.buckets { counts[keyPath: bucket.state.counter] += total.count }
        addDeadLetters(of: snapshot, buckets)

        // Sorting by a hash brings each destination's partitions together without a table of destinations.
        let settings = snapshot.settings
        var unfinished = snapshot.backlogs.lazy.filter { $0.unfinished.count > 0 }
            .map { (hash: settings.destination(of: $0.partition).hashValue, partition: $0.partition) }
            .sorted { $0.hash < $1.hash }[...]
        var pausedWithoutJobs = Set(pauseState.paused)
        while let first = unfinished.first {
            let destination = settings.destination(of: first.partition)
            let partitions = unfinished.prefix { settings.destination(of: $0.partition) == destination }
                .map { $0.partition }
            unfinished = unfinished.dropFirst(partitions.count)
            add(partitions, leadingTo: destination, activity: activity(partitions), snapshot, buckets)
            if let destination { pausedWithoutJobs.remove(destination) }
        }
        for destination in pausedWithoutJobs {
            add([], leadingTo: destination, activity: activity([]), snapshot, buckets)
        }
    }

    private mutating func add(
        _ partitions: [Partition], leadingTo destination: Destination?, activity: QueueSnapshot.Activity,
        _ snapshot: QueueSnapshot, _ buckets: BucketIndex
    ) {
        var backlog = destination.map { DestinationBacklog(destination: $0, status: activity.status(of: $0)) }
        backlog?.partitions = partitions.prefix(Self.partitionsSearchedForOldest).map(\.id)
        for partition in partitions {
            var count = 0
            for (bucket, total) in buckets[partition.id] where bucket.state != .failed {
                count += total.count
                backlog?.add(total, in: bucket)
            }
            // The store counts a running job as waiting.
            let running = snapshot.running[partition.id] ?? 0
            counts.waiting -= running
            counts.running += running
            backlog?.waiting -= running
            backlog?.running += running
            if !activity.link.permits(partition.linkUse) {
                let waiting = (buckets[partition.id].filter { $0.key.state == .waiting }).reduce(-running) {
                    $0 + $1.value.count
                }
                waitingForLink[partition.linkUse, default: 0] += waiting
                backlog?.waitingForLink += waiting
            }
            if destination == nil { unknownUpstreams[partition.upstream ?? "unknown", default: 0] += count }
            if let block = activity.blocks[partition.id] { add((partition, count, block)) }
        }
        guard let backlog else { return }
        destinations.add(backlog)
        if backlog.status.state == .online {
            if !backlog.retrying.isEmpty { retrying.add(backlog) }
        } else if !backlog.status.isBlocked {
            let none = Ranking(limit: Self.problemsPerKind, by: DestinationBacklog.isWorse)
            notOnline[backlog.status.state, default: none].add(backlog)
        }
    }

    private mutating func add(_ blocked: BlockedPartition) {
        guard blocked.block.needsLogin else { return backoffs.add(blocked) }
        logins.add(blocked)
        if let name = blocked.partition.identity?.name { awaitedLogins.insert(name) }
    }

    private mutating func addDeadLetters(of snapshot: QueueSnapshot, _ buckets: BucketIndex) {
        guard counts.failed > 0 else { return }
        var groups: [DeadLetterGroup: Int] = [:]
        for backlog in snapshot.backlogs {
            for (bucket, total) in buckets[backlog.partition.id] where bucket.state == .failed {
                let cause = bucket.cause.fields(separatedBy: " ")
                let group = DeadLetterGroup(
                    base: backlog.partition.base, reason: EndReason(rawValue: cause[0]) ?? .damaged,
                    status: cause.last.flatMap { Int($0) })
                groups[group, default: 0] += total.count
            }
        }
        for (group, count) in groups { deadLetters.add((group, count)) }
        for (group, _) in deadLetters.best
        where groups.keys.contains(where: { $0 != group && $0.base == group.base && $0.reason == group.reason }) {
            ambiguousDeadLetters.insert(group)
        }
    }
}

/// Finds a partition's buckets in a snapshot, by binary search.
private struct BucketIndex {
    private let buckets: [(key: JobCounts.Bucket, value: JobCounts.Total)]
    private let sorted: [(partition: Partition.ID, index: Int)]

    init(_ snapshot: QueueSnapshot) {
        buckets = snapshot.buckets
        sorted = buckets.enumerated().map { ($1.key.partition, $0) }.sorted { $0.partition < $1.partition }
    }

    subscript(partition: Partition.ID) -> [(key: JobCounts.Bucket, value: JobCounts.Total)] {
        var low = 0
        var high = sorted.count
        while low < high {
            let middle = (low + high) / 2
            if sorted[middle].partition < partition { low = middle + 1 } else { high = middle }
        }
        return sorted[low...].prefix { $0.partition == partition }.map { buckets[$0.index] }
    }
}

/// Counts the items that it is given, and keeps the first few of them in an order.
struct Ranking<Item: Sendable>: Sendable {
    let limit: Int
    private let precedes: @Sendable (Item, Item) -> Bool
    private(set) var best: [Item] = []
    private(set) var count = 0

    init(limit: Int, by precedes: @escaping @Sendable (Item, Item) -> Bool) {
        self.limit = limit
        self.precedes = precedes
    }

    mutating func add(_ item: Item) {
        count += 1
        if best.count == limit {
            guard let last = best.last, precedes(item, last) else { return }
            best.removeLast()
        }
        best.insert(item, at: best.firstIndex { precedes(item, $0) } ?? best.count)
    }
}
