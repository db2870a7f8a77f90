import NetQueueCore

/// Decides which destinations may claim how many jobs, and when to look again. It does no I/O.
///
/// It keeps a tree of what has unfinished jobs: a ``HostQueue`` for each origin, under it a ``DestinationQueue`` for
/// each group, and under that a ``PartitionQueue`` for each identity. Each level lists those below it that have a job
/// due, and the rest wait in one heap of timers. So its memory grows with the number of partitions, never of jobs, and
/// no decision scans them. What does concern them all, such as a reload, is a ``Review`` that is done in slices.
final class Scheduler {
    /// The right to make one attempt.
    struct Slot {
        var queue: DestinationQueue
        var pool: SlotPool
        /// Whether its host was out of reach when it was handed out.
        var isProbe: Bool
    }

    /// Slots that are set aside until the store has answered a claim.
    struct Reservation {
        var slot: Slot
        var partitionQueues: [PartitionQueue]
        var request: ClaimRequest
    }

    /// A pass over many partitions.
    private struct Review {
        enum Purpose {
            case resume, probe, unblock, reload
        }

        var purpose: Purpose
        var number: Int
        /// Nil stands for all of them, until the pass begins.
        var partitions: [Partition.ID]?
    }

    /// The most that one call does, so that the store accepts new jobs in between however many destinations are due.
    private static let destinationsPerClaim = 16
    private static let slotsPerClaim = 32
    static let stepsPerCall = 256

    private(set) var settings: QueueSettings
    private(set) var pauseState = PauseState()
    private(set) var link = LinkCondition.unmetered
    private(set) var partitionQueues: [Partition.ID: PartitionQueue] = [:]
    /// Whether ``reserve(at:)`` has something new to look at.
    private(set) var hasWork = false
    /// What observers have yet to be told.
    var events: [QueueEvent] = []
    var throttles = ThrottleTable()
    /// When any host last answered.
    var lastAnswerAt = QueueTime.distantPast

    /// An origin has at most one for each upstream, and one for none.
    private var hosts: [Origin: [HostQueue]] = [:]
    private var answeringOrigins = AnsweringOrigins()
    private var destinationCount = 0
    /// How many destinations have an attempt under way.
    private var busyDestinations = 0
    private var pools = SlotPools()
    private var timers = TimerHeap<Schedulable>()
    /// By the upstream's name.
    private var sharedSettings: [String?: PartitionQueue.SharedSettings] = [:]
    /// The partitions that have a block, by their identity's name.
    private var blocked: [String?: Set<Partition.ID>] = [:]
    private var reviews: [Review] = []
    private var lastReview = 0

    init(settings: QueueSettings) { self.settings = settings }

    // Breaks the reference cycles between the levels.
    deinit {
        for partitionQueue in partitionQueues.values { partitionQueue.destinationQueue = nil }
        for host in hosts.values.joined() { host.removeAllGroups() }
    }

    var nextWakeup: QueueTime? { timers.first?.time }
    var isSending: Bool { pools.sending > 0 }

    // MARK: Partitions that come and go

    /// Notes that a partition has a job that can be claimed at `time`.
    func markDue(_ partition: Partition, at time: QueueTime, now: QueueTime) {
        if let known = partitionQueues[partition.id] { return markDue(known, at: time, now: now) }
        let new = PartitionQueue(partition, settings: deliverySettings(of: partition))
        partitionQueues[partition.id] = new
        move(new, to: settings.destination(of: partition), at: now)
        markDue(new, at: time, now: now)
    }

    func markDue(_ partitionQueue: PartitionQueue, at time: QueueTime, now: QueueTime) {
        partitionQueue.due = min(partitionQueue.due ?? time, time)
        schedule(partitionQueue, at: now)
    }

    /// Drops a partition that has no unfinished job.
    func remove(_ id: Partition.ID, at now: QueueTime) {
        guard let partitionQueue = partitionQueues[id] else { return }
        setBlock(nil, on: partitionQueue, at: now)
        partitionQueues[id] = nil
        partitionQueue.wakesAt = .distantFuture
        move(partitionQueue, to: nil, at: now)
    }

    func setBlock(_ block: PartitionBlock?, on partitionQueue: PartitionQueue, at now: QueueTime) {
        let partition = partitionQueue.partition
        guard block !== partitionQueue.block, partitionQueues[partition.id] === partitionQueue else { return }
        let name = partition.identity?.name
        if block == nil {
            blocked[name]?.remove(partition.id)
            if blocked[name]?.isEmpty == true { blocked[name] = nil }
        } else {
            blocked[name, default: []].insert(partition.id)
        }
        count(partitionQueue, times: -1)
        partitionQueue.block = block
        count(partitionQueue, times: 1)
        schedule(partitionQueue, at: now)
    }

    private func count(_ partitionQueue: PartitionQueue, times sign: Int) {
        partitionQueue.destinationQueue?.partitionCount += sign
        if partitionQueue.block?.needsLogin == false { partitionQueue.destinationQueue?.backingOffCount += sign }
    }

    private func move(_ partitionQueue: PartitionQueue, to destination: Destination?, at now: QueueTime) {
        let old = partitionQueue.destinationQueue
        let upstream = partitionQueue.partition.upstream
        let new = destination.map { existingQueue(for: $0) ?? addQueue(for: $0, through: upstream, at: now) }
        guard new !== old else { return }
        count(partitionQueue, times: -1)
        partitionQueue.destinationQueue = new
        partitionQueue.isListed = false
        count(partitionQueue, times: 1)
        if let old { schedule(old, at: now) }
    }

    private func existingQueue(for destination: Destination) -> DestinationQueue? {
        for host in hosts[destination.origin] ?? [] {
            if let queue = host.groups[destination.group] { return queue }
        }
        return nil
    }

    private func hostQueue(for origin: Origin, through upstream: String?, at now: QueueTime) -> HostQueue {
        let known = hosts[origin] ?? []
        if let host = known.first(where: { $0.upstream == upstream }) { return host }
        let isAnswering = answeringOrigins.take(origin) || known.contains { $0.isAnswering }
        let host = HostQueue(origin, upstream: upstream, isAnswering: isAnswering, at: now)
        hosts[origin] = known + [host]
        return host
    }

    /// A group has one queue at an origin, even if its jobs use several upstreams. It goes under the first one's host.
    private func addQueue(for destination: Destination, through upstream: String?, at now: QueueTime)
        -> DestinationQueue
    {
        let host = hostQueue(for: destination.origin, through: upstream, at: now)
        let queue = DestinationQueue(group: destination.group, at: host, now: now)
        host.groups[destination.group] = queue
        destinationCount += 1
        if let until = throttles[destination] { applyThrottle(until: until, to: queue, at: now) }
        return queue
    }

    private func removeQueue(_ queue: DestinationQueue) {
        let host = queue.host
        queue.isRemoved = true
        queue.wakesAt = .distantFuture
        host.groups[queue.group] = nil
        destinationCount -= 1
        guard host.groups.isEmpty else {
            host.ready.prune(live: host.groups.count) { !$0.isRemoved }
            host.parked.prune(live: host.groups.count) { !$0.isRemoved }
            return
        }
        host.removeAllGroups()
        pools.prune(live: destinationCount)
        host.wakesAt = .distantFuture
        hosts[host.origin]?.removeAll { $0 === host }
        if hosts[host.origin]?.isEmpty == true { hosts[host.origin] = nil }
        if host.isAnswering { answeringOrigins.insert(host.origin) }
    }

    private func deliverySettings(of partition: Partition) -> PartitionQueue.SharedSettings {
        let upstream = settings.upstream(limiting: partition)
        if let known = sharedSettings[upstream?.name] { return known }
        let new = PartitionQueue.SharedSettings(upstream?.delivery ?? settings.delivery)
        sharedSettings[upstream?.name] = new
        return new
    }

    // MARK: Pauses and throttles

    func apply(_ change: PauseChange, at now: QueueTime) {
        switch change {
        case .set(let paused, let destination):
            pauseState.set(paused: paused, destination)
            guard !paused else { return }
            guard let destination, destination.group != nil else { return review(.resume, at: now) }
            if let queue = existingQueue(for: destination) { schedule(queue, at: now) }
        case .pauseByRule(let destination):
            pauseState.pauseByRule(destination)
        case .replace(let new):
            guard new != pauseState else { return }
            pauseState = new
            review(.resume, at: now)
        case .throttle(let destination, let until):
            guard throttles.add(destination, until: until), let queue = existingQueue(for: destination) else { return }
            applyThrottle(until: until, to: queue, at: now)
        }
    }

    private func applyThrottle(until: QueueTime, to queue: DestinationQueue, at now: QueueTime) {
        guard until > now else { return }
        let cause = queue.history.health.cause ?? "it asked for a wait with Retry-After"
        queue.history.health.throttle(until: until, cause: cause, at: now)
        queue.announcedState = .throttled
    }

    private func isPaused(_ queue: DestinationQueue) -> Bool {
        queue.knownHistory?.pendingPauses ?? 0 > 0 || pauseState.isPaused(queue.destination)
    }

    // MARK: Changes that concern many partitions

    /// Takes on new settings, and probes everything.
    func update(_ new: QueueSettings, at now: QueueTime) {
        settings = new
        for shared in sharedSettings.values { shared.isCurrent = false }
        sharedSettings = [:]
        review(.reload, at: now)
    }

    /// Holds back the partitions that the link no longer permits, and lets go those that it does again.
    func update(_ new: LinkCondition, at now: QueueTime) {
        guard new != link else { return }
        link = new
        review(.resume, at: now)
    }

    func probeAll(at now: QueueTime) { review(.probe, at: now) }

    /// Lets the jobs of blocked partitions try again: those of one identity, or all.
    func unblock(_ name: String?, at now: QueueTime) {
        let partitions = name == nil ? Array(blocked.values.joined()) : Array(blocked[name] ?? [])
        if !partitions.isEmpty { review(.unblock, of: partitions, at: now) }
    }

    /// Does the first slice at once, which for most queues is all of it. ``reserve(at:)`` does the others.
    private func review(_ purpose: Review.Purpose, of partitions: [Partition.ID]? = nil, at now: QueueTime) {
        // One that has not begun serves this request too.
        if partitions == nil, reviews.contains(where: { $0.purpose == purpose && $0.partitions == nil }) { return }
        lastReview += 1
        reviews.append(Review(purpose: purpose, number: lastReview, partitions: partitions))
        continueReview(at: now)
        hasWork = true
    }

    private func continueReview(at now: QueueTime) {
        guard !reviews.isEmpty else { return }
        if reviews[0].partitions == nil { reviews[0].partitions = Array(partitionQueues.keys) }
        for _ in 0..<Self.stepsPerCall {
            guard let id = reviews[0].partitions?.popLast() else {
                reviews.removeFirst()
                return
            }
            guard let partitionQueue = partitionQueues[id] else { continue }
            switch reviews[0].purpose {
            case .resume:
                break
            case .unblock:
                if partitionQueue.block?.needsLogin == true { events.append(.loginRetried(partitionQueue.partition)) }
                setBlock(partitionQueue.block?.retryingNow, on: partitionQueue, at: now)
            case .reload:
                partitionQueue.settings = deliverySettings(of: partitionQueue.partition)
                move(partitionQueue, to: settings.destination(of: partitionQueue.partition), at: now)
                fallthrough
            case .probe:
                probe(partitionQueue, inReview: reviews[0].number, at: now)
            }
            schedule(partitionQueue, at: now)
        }
    }

    private func probe(_ partitionQueue: PartitionQueue, inReview number: Int, at now: QueueTime) {
        if let block = partitionQueue.block?.retryingNow { setBlock(block, on: partitionQueue, at: now) }
        guard let queue = partitionQueue.destinationQueue else { return }
        queue.knownHistory?.health.probeNow()
        guard queue.host.lastReview != number else { return }
        queue.host.lastReview = number
        queue.host.reachability.probeNow()
        schedule(queue.host)
    }

    // MARK: Listing what is due

    private func schedule(_ partitionQueue: PartitionQueue, at now: QueueTime) {
        partitionQueue.waitsForLink = !link.permits(partitionQueue.partition.linkUse)
        guard let queue = partitionQueue.destinationQueue, partitionQueue.settings.isCurrent,
            let time = partitionQueue.nextClaim
        else { return }
        guard time <= now else { return wake(partitionQueue, at: time) }
        queue.addDue(partitionQueue)
        schedule(queue, at: now)
    }

    /// Lists a destination that has jobs due, and drops one that has nothing left.
    private func schedule(_ queue: DestinationQueue, at now: QueueTime) {
        guard !queue.isRemoved else { return }
        if queue.partitionCount == 0 {
            guard queue.sending == 0, queue.recording == 0 else { return }
            let idleAt = queue.knownHistory?.limiter.idleAt ?? now
            return idleAt <= now ? removeQueue(queue) : wake(queue, at: idleAt)
        }
        guard queue.hasDuePartitions, !queue.isListed, !isPaused(queue) else { return }
        queue.isListed = true
        queue.host.ready.append(queue)
        schedule(queue.host)
    }

    private func schedule(_ host: HostQueue) {
        guard host.readyCount > 0 else { return }
        pools.add(host)
        hasWork = true
    }

    private func wake(_ sleeper: Schedulable, at time: QueueTime) {
        guard time < sleeper.wakesAt else { return }
        // There are no more hosts than destinations.
        timers.prune(live: partitionQueues.count + 2 * destinationCount) { $1.wakesAt == $0 }
        sleeper.wakesAt = time
        timers.add(sleeper, at: time)
    }

    private func wakeSleepers(at now: QueueTime) {
        for _ in 0..<Self.stepsPerCall {
            // An entry that is out of date goes before its time, or it would wake the dispatcher for nothing.
            if let (time, sleeper) = timers.first, sleeper.wakesAt != time {
                _ = timers.popDue(at: time)
                continue
            }
            guard let (_, sleeper) = timers.popDue(at: now) else { return }
            sleeper.wakesAt = .distantFuture
            switch sleeper {
            case let partitionQueue as PartitionQueue: schedule(partitionQueue, at: now)
            case let queue as DestinationQueue: schedule(queue, at: now)
            case let host as HostQueue: schedule(host)
            default: break
            }
        }
    }

    // MARK: Handing out slots

    /// Hands the free slots to the waiting hosts in round robin, and each host's to its groups in round robin.
    func reserve(at now: QueueTime) -> [Reservation] {
        continueReview(at: now)
        wakeSleepers(at: now)
        pools.resize(to: settings.maxInFlight, keepsReserves: destinationCount > 1 || !answeringOrigins.isEmpty)
        var reservations: [Reservation] = []
        let enough = pools.sending + Self.slotsPerClaim
        for _ in 0..<Self.stepsPerCall {
            guard reservations.count < Self.destinationsPerClaim, pools.sending < enough else { break }
            guard let (host, pool, slots) = pools.next() else {
                hasWork = !reviews.isEmpty
                return reservations
            }
            if let reservation = serve(host, slots: slots, from: pool, at: now) { reservations.append(reservation) }
        }
        hasWork = true
        return reservations
    }

    /// Gives one of a host's groups its turn.
    private func serve(_ host: HostQueue, slots: Int, from pool: SlotPool, at now: QueueTime) -> Reservation? {
        let isAdmitted = host.admitsAttempts(at: now)
        if !isAdmitted { wake(host, at: host.nextProbe) }
        guard let queue = isAdmitted ? host.nextGroup(idleOnly: pool == .idle) : host.ready.popFirst() else {
            return nil
        }
        defer { schedule(host) }
        queue.isListed = false
        guard !queue.isRemoved, !isPaused(queue) else { return nil }

        let contenders = busyDestinations + (queue.sending == 0 ? 1 : 0) + pools.waitingHosts + host.readyCount
        let share = min(slots, max(1, settings.maxInFlight / contenders))
        switch queue.plan(slots: share, at: now, later: { schedule($0, at: now) }) {
        case .idle:
            return nil
        case .sleep(let time):
            wake(queue, at: time)
            return nil
        case .claim where !isAdmitted:
            announceState(of: queue, at: now)
            queue.isListed = true
            host.parked.append(queue)
            return nil
        case .claim(let limit):
            let partitionQueues = queue.takeDue(at: now) { schedule($0, at: now) }
            var request = ClaimRequest(partitions: partitionQueues.map(\.partition.id), limit: limit)
            request.order = partitionQueues[0].settings.value.order
            if !queue.isOnline { request.after = partitionQueues[0].lastProbe }
            let slot = Slot(queue: queue, pool: pool, isProbe: !host.isReachable)
            // Twice the timeout, so that a probe which is about to time out is not joined by another.
            if slot.isProbe {
                host.probeConnectedBy = now + partitionQueues[0].settings.value.transfer.connectTimeout * 2
            }
            take(limit, like: slot)
            return Reservation(slot: slot, partitionQueues: partitionQueues, request: request)
        }
    }

    /// How many of a reservation's jobs may still start, since a pause, a 429 or a reload may have come meanwhile.
    func allowance(for reservation: Reservation, at now: QueueTime) -> Int {
        let queue = reservation.slot.queue
        guard reservation.partitionQueues.allSatisfy({ $0.settings.isCurrent && $0.destinationQueue === queue }),
            !isPaused(queue), queue.host.isReachable || reservation.slot.isProbe
        else { return 0 }
        let settings = reservation.partitionQueues[0].settings
        let others = queue.sending - reservation.request.limit
        return queue.limit(concurrency: settings.value.concurrency, at: now) - others
    }

    /// Ends a reservation, and frees the slots for which the store had no job.
    func settle(_ reservation: Reservation, claimed: Int, at now: QueueTime) {
        if claimed < reservation.request.limit { free(reservation.request.limit - claimed, like: reservation.slot) }
        schedule(reservation.slot.queue, at: now)
    }

    /// Frees the slot of an attempt that is over. It counts as recording until ``didRecord(at:now:)``.
    func didSend(in slot: Slot, at now: QueueTime) {
        slot.queue.recording += 1
        pools.recording += 1
        free(1, like: slot)
        schedule(slot.queue, at: now)
    }

    /// Lets a destination and its host start more attempts, after their health has improved.
    func didRecover(_ queue: DestinationQueue, at now: QueueTime) {
        schedule(queue, at: now)
        schedule(queue.host)
    }

    func didRecord(at queue: DestinationQueue, now: QueueTime) {
        queue.recording -= 1
        pools.recording -= 1
        if pools.waitingHosts > 0 { hasWork = true }
        schedule(queue, at: now)
    }

    private func take(_ count: Int, like slot: Slot) {
        let queue = slot.queue
        busyDestinations += (queue.sending + count > 0 ? 1 : 0) - (queue.sending > 0 ? 1 : 0)
        queue.sending += count
        pools.take(count, from: slot.pool, for: queue.host)
        if slot.isProbe { queue.host.runningProbes += count }
    }

    private func free(_ count: Int, like slot: Slot) {
        take(-count, like: slot)
        schedule(slot.queue.host)
        if pools.waitingHosts > 0 { hasWork = true }
    }
}
