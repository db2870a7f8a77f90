import NetQueueCore

/// Decides which destinations may claim how many jobs, and when to look again. It does no I/O.
///
/// It has a ``DestinationQueue`` for each destination with work, and under each a ``PartitionQueue`` for each of its
/// partitions. So its memory grows with the number of destinations, never with the number of jobs.
final class Scheduler {
    /// Slots that are set aside until the store has answered a claim.
    struct Reservation {
        var queue: DestinationQueue
        var partitionQueues: [PartitionQueue]
        var request: ClaimRequest
    }

    /// When thousands of destinations are due for a probe, claiming for a few at a time lets the store accept new jobs
    /// in between, and keeps probes that fail at once from piling up.
    private static let destinationsPerClaim = 16

    private(set) var settings: QueueSettings
    private(set) var pauseState = PauseState()
    private(set) var partitionQueues: [Partition.ID: PartitionQueue] = [:]
    private(set) var destinationQueues: [Destination: DestinationQueue] = [:]
    /// By the upstream's name.
    private var sharedSettings: [String?: PartitionQueue.SharedSettings] = [:]
    /// The destinations that may have something to do, in the order that they get slots.
    private var ready: ArraySlice<DestinationQueue> = []
    /// Ready destinations that got no slot, because the last slots are kept for those with nothing under way.
    private var deferred: [DestinationQueue] = []
    private var timers = TimerHeap<DestinationQueue>()
    /// The sums of each ``DestinationQueue``'s `sending` and `recording`.
    private(set) var sending = 0
    private var recording = 0
    /// How many destinations have an attempt under way.
    private var busyDestinations = 0

    init(settings: QueueSettings) { self.settings = settings }

    // Breaks the reference cycles between partition queues and destination queues.
    deinit { for partitionQueue in partitionQueues.values { partitionQueue.destinationQueue = nil } }

    var nextWakeup: QueueTime? { timers.earliest }

    /// Notes that a partition has a job that can be claimed at `time`.
    func markDue(_ partition: Partition, at time: QueueTime, now: QueueTime) {
        let partitionQueue =
            partitionQueues[partition.id] ?? PartitionQueue(partition, settings: deliverySettings(of: partition))
        if partitionQueues.updateValue(partitionQueue, forKey: partition.id) == nil { attach(partitionQueue, at: now) }
        partitionQueue.markDue(at: time)
        if let queue = partitionQueue.destinationQueue { wake(queue) }
    }

    /// Drops a partition that has no unfinished job.
    func remove(_ partition: Partition) {
        guard let partitionQueue = partitionQueues.removeValue(forKey: partition.id),
            let queue = partitionQueue.destinationQueue
        else { return }
        queue.partitionQueues.removeAll { $0 === partitionQueue }
        wake(queue)
    }

    func update(_ new: QueueSettings, at now: QueueTime) {
        settings = new
        sharedSettings = [:]
        for queue in destinationQueues.values { queue.partitionQueues = [] }
        for partitionQueue in partitionQueues.values {
            partitionQueue.settings = deliverySettings(of: partitionQueue.partition)
            attach(partitionQueue, at: now)
        }
        probeAll()
    }

    func update(_ new: PauseState, at now: QueueTime) {
        guard new.readOrder >= pauseState.readOrder else { return }
        let pausesChanged = new.pausesAll != pauseState.pausesAll || new.pauses != pauseState.pauses
        pauseState = new
        for destination in new.throttles.keys { destinationQueues[destination].map { applyThrottle(to: $0, at: now) } }
        if pausesChanged { for queue in destinationQueues.values { wake(queue) } }
    }

    func probeAll() {
        for queue in destinationQueues.values {
            queue.health.probeNow()
            for partitionQueue in queue.partitionQueues { partitionQueue.tokenFailure?.probeNow() }
            wake(queue)
        }
    }

    /// Lets the jobs that wait for a login try again: those of one identity, or all.
    func clearLogins(of name: String?) {
        for partitionQueue in partitionQueues.values
        where (partitionQueue.loginNeeded != nil || partitionQueue.tokenFailure != nil)
            && (name == nil || partitionQueue.partition.identity?.name == name)
        {
            partitionQueue.loginNeeded = nil
            partitionQueue.tokenFailure?.probeNow()
            if let queue = partitionQueue.destinationQueue { wake(queue) }
        }
    }

    /// Puts a destination in the ready list, so that the next ``reserve(at:)`` looks at it.
    func wake(_ queue: DestinationQueue) {
        guard !queue.isReady else { return }
        queue.isReady = true
        ready.append(queue)
    }

    /// Hands the free slots to the ready destinations, in round robin.
    func reserve(at now: QueueTime) -> [Reservation] {
        while let (time, queue) = timers.popDue(at: now) {
            guard queue.wakesAt == time else { continue }
            queue.wakesAt = nil
            wake(queue)
        }
        var reservations: [Reservation] = []
        while case let free = min(settings.maxInFlight - sending, 2 * settings.maxInFlight - sending - recording),
            free > 0, reservations.count < Self.destinationsPerClaim,
            let queue = ready.popFirst()
        {
            let slots = slots(for: queue, outOf: free)
            guard slots > 0 else {
                deferred.append(queue)
                continue
            }
            queue.isReady = false
            switch isPaused(queue) ? .idle : queue.plan(slots: slots, at: now) {
            case .claim(let partitionQueues, let limit):
                var request = ClaimRequest(partitions: partitionQueues.map(\.partition.id), limit: limit)
                if queue.health.state != .online { request.after = partitionQueues[0].lastProbe }
                for partitionQueue in partitionQueues { partitionQueue.due = nil }
                adjust(sending: limit, at: queue)
                reservations.append(Reservation(queue: queue, partitionQueues: partitionQueues, request: request))
            case .sleep(let time):
                wake(queue, at: time)
            case .idle:
                removeIfUnused(queue, at: now)
            }
        }
        return reservations
    }

    /// How many of a reservation's jobs may still start, since a pause or a 429 may have come in the meantime.
    func allowance(for reservation: Reservation, at now: QueueTime) -> Int {
        let queue = reservation.queue
        let partitionQueue = reservation.partitionQueues[0]
        guard partitionQueue.destinationQueue === queue, !isPaused(queue) else { return 0 }
        let others = queue.sending - reservation.request.limit
        return queue.health.limit(concurrency: partitionQueue.settings.value.concurrency, at: now) - others
    }

    /// Changes a destination's counts of attempts under way and of outcomes being committed.
    func adjust(sending change: Int = 0, recording recordingChange: Int = 0, at queue: DestinationQueue) {
        busyDestinations += (queue.sending + change > 0 ? 1 : 0) - (queue.sending > 0 ? 1 : 0)
        queue.sending += change
        queue.recording += recordingChange
        sending += change
        recording += recordingChange
        guard change <= 0 else { return }
        wake(queue)
        if change < 0, !deferred.isEmpty {
            ready += deferred
            deferred = []
        }
    }

    private func isPaused(_ queue: DestinationQueue) -> Bool {
        queue.pendingPauses > 0 || pauseState.isPaused(queue.destination)
    }

    /// An even share of `max_in_flight`. A large pool also keeps an eighth for destinations with nothing under way, so
    /// that servers which hang cannot take every slot.
    private func slots(for queue: DestinationQueue, outOf free: Int) -> Int {
        let spare = settings.maxInFlight >= 64 && destinationQueues.count > 1 ? settings.maxInFlight / 8 : 0
        let contenders = busyDestinations + (queue.sending == 0 ? 1 : 0) + min(ready.count, settings.maxInFlight)
        let share = max(1, settings.maxInFlight / contenders)
        return max(min(share, free - spare), queue.sending == 0 ? 1 : 0)
    }

    private func wake(_ queue: DestinationQueue, at time: QueueTime) {
        guard time < queue.wakesAt ?? .distantFuture else { return }
        queue.wakesAt = time
        timers.add(queue, at: time)
    }

    /// Puts a partition under the destination that the current settings lead it to.
    private func attach(_ partitionQueue: PartitionQueue, at now: QueueTime) {
        partitionQueue.destinationQueue = settings.destination(of: partitionQueue.partition).map { destination in
            let queue = destinationQueues[destination] ?? DestinationQueue(destination, at: now)
            destinationQueues[destination] = queue
            queue.partitionQueues.append(partitionQueue)
            applyThrottle(to: queue, at: now)
            return queue
        }
    }

    private func deliverySettings(of partition: Partition) -> PartitionQueue.SharedSettings {
        let upstream = settings.upstream(limiting: partition)
        let shared =
            sharedSettings[upstream?.name] ?? PartitionQueue.SharedSettings(upstream?.delivery ?? settings.delivery)
        sharedSettings[upstream?.name] = shared
        return shared
    }

    private func applyThrottle(to queue: DestinationQueue, at now: QueueTime) {
        guard let until = pauseState.throttles[queue.destination], until > now else { return }
        queue.health.throttle(
            until: until, cause: queue.health.cause ?? "it asked for a wait with Retry-After", at: now)
    }

    private func removeIfUnused(_ queue: DestinationQueue, at now: QueueTime) {
        guard queue.partitionQueues.isEmpty, queue.sending == 0, queue.recording == 0 else { return }
        guard queue.limiter.idleAt <= now else { return wake(queue, at: queue.limiter.idleAt) }
        if destinationQueues[queue.destination] === queue { destinationQueues[queue.destination] = nil }
    }
}

/// A binary min-heap of items by time.
struct TimerHeap<Item> {
    private var entries: [(time: QueueTime, item: Item)] = []

    var earliest: QueueTime? { entries.first?.time }

    mutating func add(_ item: Item, at time: QueueTime) {
        entries.append((time, item))
        var child = entries.count - 1
        while child > 0, case let parent = (child - 1) / 2, entries[child].time < entries[parent].time {
            entries.swapAt(child, parent)
            child = parent
        }
    }

    /// Removes and returns the earliest entry, if its time has come.
    mutating func popDue(at now: QueueTime) -> (time: QueueTime, item: Item)? {
        guard let first = entries.first, first.time <= now else { return nil }
        entries.swapAt(0, entries.count - 1)
        entries.removeLast()
        var parent = 0
        while true {
            var least = parent
            for child in (2 * parent + 1)...(2 * parent + 2) where child < entries.count {
                if entries[child].time < entries[least].time { least = child }
            }
            if least == parent { return first }
            entries.swapAt(parent, least)
            parent = least
        }
    }
}
