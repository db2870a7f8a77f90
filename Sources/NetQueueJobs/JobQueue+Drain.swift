import NetQueueCore

// Waiting for a backlog to be delivered, for `flush --wait` and for `drain_on_stop`.

/// How a wait for a backlog ended.
package enum DrainOutcome: String, Sendable, Codable {
    /// No job that it waited for is unfinished.
    case finished
    case timeout
    /// All that are left wait for servers that are out of reach.
    case unreachable
}

extension JobQueue {
    /// The longest time between two looks at the queue.
    private static let drainPollLimit = Duration.milliseconds(100)

    /// Probes and retries now, and waits until no job that matches is unfinished. Also returns how many backoffs were
    /// cut short, and how many of those jobs failed meanwhile.
    ///
    /// It polls, because neither a probe that fails again nor another daemon's delivery raises an event here.
    package func drain(_ filter: JobFilter, timeout: Duration, givesUpOffline: Bool) async throws -> (
        outcome: DrainOutcome, flushed: Int, failed: Int
    ) {
        let clock = traits.clock
        let start = clock.now
        var search = UnfinishedSearch(try await selection(filter), givesUpOffline: givesUpOffline)
        var failures = FailureCount(search.selection, since: start)
        let flushed = try await flush(filter)
        var lastFlushed = 0
        var pause = Duration.milliseconds(5)
        while true {
            guard !isStopping else { throw QueueError.stopped }
            lastFlushed = try await committer.write { [selection = search.selection, lastFlushed] in
                try $0.stopFilling(selection, after: lastFlushed)
            }
            let found = try await search.run(in: self, until: start + timeout)
            try await failures.update(from: self)
            let left = start + timeout - clock.now
            if let outcome = found ?? (left > .zero ? nil : .timeout) { return (outcome, flushed, failures.count) }
            try await clock.source.sleep(for: min(pause, left))
            pause = min(pause * 2, Self.drainPollLimit)
        }
    }
}

/// Looks for an unfinished job that is still worth waiting for. Each search starts at the one that the last found, so
/// all of them together read the queue about twice.
private struct UnfinishedSearch {
    let selection: JobSelection
    private let givesUpOffline: Bool
    private var cursor = 0

    init(_ selection: JobSelection, givesUpOffline: Bool) {
        self.selection = selection
        self.givesUpOffline = givesUpOffline
    }

    /// Returns nil if there is such a job.
    mutating func run(in queue: JobQueue, until deadline: QueueTime) async throws -> DrainOutcome? {
        let unfinished = selection.keeping([.waiting, .running, .held])
        let (isEmpty, isAllOutOfReach) = try await summary(of: queue, for: unfinished)
        if isEmpty { return .finished }
        var start = cursor
        var position = Optional(cursor)
        var size = 1
        var hasStalled = false
        while let after = position {
            let page = try await queue.readStep { [size] machine in
                let page = try unfinished.page(in: machine.store, after: after, limit: size)
                return (jobs: try page.jobs.map { ($0, try machine.firstAwaited(by: $0)) }, last: page.last)
            }
            let unreachable = queue.outOfReach(among: Set(page.jobs.flatMap { [$0.partition, $1.partition] }))
            for (job, awaited) in page.jobs {
                let isStalled = unreachable.contains(job.partition) || unreachable.contains(awaited.partition)
                guard givesUpOffline, isStalled else {
                    cursor = job.id.sequence - 1
                    return nil
                }
                if isAllOutOfReach { return .unreachable }
                hasStalled = true
            }
            position = page.last
            size = min(size * 4, JobQueue.bulkSize)
            // An earlier job may have been retried since it was passed, so only a search from the start can end the wait.
            if position == nil, exchange(&start, with: 0) > 0 { position = 0 }
            if position != nil, size == JobQueue.bulkSize, queue.traits.clock.now >= deadline { return .timeout }
        }
        return hasStalled ? .unreachable : .finished
    }

    /// What the counts alone tell of the partitions that the selection could match.
    private func summary(of queue: JobQueue, for selection: JobSelection) async throws -> (Bool, Bool) {
        let partitions = try await queue.readStep { machine in
            Array(
                try machine.store.jobCounts().backlogs.values.lazy.filter { $0.unfinished.count > 0 }.map(\.partition)
                    .filter(selection.matches).prefix(JobQueue.bulkSize + 1))
        }
        let isAllOutOfReach =
            partitions.count <= JobQueue.bulkSize && queue.outOfReach(among: Set(partitions)).count == partitions.count
        return (partitions.isEmpty, isAllOutOfReach)
    }
}

/// Counts the jobs that have failed since a time. It reads the store's index, and so sees other daemons' failures too.
private struct FailureCount {
    private let selection: JobSelection
    private var position: (time: QueueTime, sequence: Int)
    private(set) var count = 0

    init(_ selection: JobSelection, since start: QueueTime) {
        self.selection = selection
        position = (start, 0)
    }

    mutating func update(from queue: JobQueue) async throws {
        while case let jobs = try await queue.jobs(.timer(.failed, after: position), limit: JobQueue.bulkSize),
            let last = jobs.last, let endedAt = last.endedAt
        {
            count += jobs.count(where: selection.matchesInAnyState)
            position = (endedAt, last.id.sequence)
        }
    }
}

extension JobQueue {
    /// The partitions whose server could not be reached at its latest try. A flush clears the time of the next try, so
    /// one that has such a time has failed since. A server is also out of reach of the jobs that the link holds back.
    fileprivate func outOfReach(among partitions: Set<Partition>) -> Set<Partition> {
        let settings = settings
        let activity = activity(of: Array(partitions))
        return partitions.filter { partition in
            if !activity.link.permits(partition.linkUse) { return true }
            guard let status = settings.destination(of: partition).map(activity.status) else { return false }
            return [.offline, .portal, .untrusted].contains(status.state) && status.nextProbe > status.asOf
        }
    }
}

extension JobStateMachine {
    /// Bounds the reads for one job. A longer chain counts as still moving.
    private static let awaitedChainLimit = 16

    /// Ends the wait for a batch to fill for one page of jobs, since one that came after the flush could otherwise
    /// outwait the drain. Returns the last sequence number that it looked at.
    fileprivate func stopFilling(_ selection: JobSelection, after sequence: Int) throws -> Int {
        let page = try store.jobs(.marked(.backingOff, after: sequence), limit: JobQueue.bulkSize)
        for job in page where job.isFilling && selection.matches(job) { try save(job) { $0.flush(at: now) } }
        return page.last?.id.sequence ?? sequence
    }

    /// The job at the front of those that this one waits for, through lanes and parents. It may be the job itself.
    fileprivate func firstAwaited(by job: QueuedJob) throws -> QueuedJob {
        var job = job
        for _ in 0..<Self.awaitedChainLimit {
            let head = job.waits.contains(.lane) ? try store.jobs(.lane(job.options.lane ?? ""), limit: 1).first : nil
            let parent =
                job.waits.contains(.parent)
                ? try awaitedParents(of: job.options).first.flatMap { try find($0.id) } : nil
            guard let next = head ?? parent else { break }
            job = next
        }
        return job
    }
}
