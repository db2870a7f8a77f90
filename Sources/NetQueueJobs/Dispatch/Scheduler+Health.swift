import NetQueueCore

// What an attempt's result says about its host, its group and its partition, and the states that follow from that.
extension Scheduler {
    /// A host that takes this long to fail an attempt loses its right to the reserve for hosts that answer.
    private static let hangsAfter = Duration.seconds(1)

    /// Updates whichever of the host, the group and the partition a result speaks for. Returns the time until which
    /// the server has throttled the group, if it has.
    func learn(
        from result: JobExecutor.Result, of job: JobID, at queue: DestinationQueue, in partitionQueue: PartitionQueue,
        startedAt: QueueTime, now: QueueTime, jitter: () -> Double
    ) -> QueueTime? {
        guard result.outcome != .skipped else { return nil }
        let isTokenFailure = result.errorCause == .tokenEndpoint
        if !isTokenFailure, partitionQueue.block?.needsLogin == false { setBlock(nil, on: partitionQueue, at: now) }
        guard let signal = DestinationHealth.Signal(result, of: job, at: now) else { return nil }
        func record(_ signal: DestinationHealth.Signal, in health: inout DestinationHealth) {
            health.record(
                signal, startedAt: startedAt, at: now, settings: partitionQueue.settings.value,
                othersAnswer: !isTokenFailure && now - lastAnswerAt < .seconds(600),
                jitter: signal == .answered ? 0 : jitter())
        }

        if isTokenFailure {
            guard partitionQueue.block?.needsLogin != true else { return nil }
            var backoff = partitionQueue.block?.backoff ?? DestinationHealth(at: now)
            record(signal, in: &backoff)
            if partitionQueue.block == nil, let cause = backoff.cause { events.append(.warning(cause)) }
            setBlock(PartitionBlock(backoff: backoff), on: partitionQueue, at: now)
            return nil
        }

        let host = queue.host
        defer { announceState(of: queue, at: now) }
        if result.outcome.isAnswer {
            host.isAnswering = true
            if signal == .answered { lastAnswerAt = now }
            record(.answered, in: &host.reachability)
        } else {
            if now - startedAt >= Self.hangsAfter { host.isAnswering = false }
            if case .unanswered = result.outcome {
                record(.connected, in: &host.reachability)
            } else if result.isHostOutOfReach, partitionQueue.partition.upstream == host.upstream {
                host.errorCause = result.errorCause
                host.refusesConnections = result.isDestinationAtFault && result.errorCause == nil
                record(signal, in: &host.reachability)
                return nil
            }
        }
        queue.history.errorCause = result.errorCause
        record(signal, in: &queue.history.health)
        guard case .throttled(let until, _) = signal else { return nil }
        return until
    }

    /// Takes in what an attempt that is still running has shown. A connection ends only an outage that was for want of one.
    func learn(
        _ signal: DestinationHealth.Signal, whileSendingAt queue: DestinationQueue, in partitionQueue: PartitionQueue,
        startedAt: QueueTime, job: JobID, now: QueueTime
    ) {
        let host = queue.host
        if signal == .answered {
            _ = learn(
                from: JobExecutor.Result(outcome: .answered(status: 204)), of: job, at: queue, in: partitionQueue,
                startedAt: startedAt, now: now, jitter: { 0 })
        } else if host.reachability.state == .offline, host.refusesConnections {
            host.reachability.record(signal, startedAt: startedAt, at: now, settings: partitionQueue.settings.value)
            announceState(of: queue, at: now)
        } else {
            return
        }
        didRecover(queue, at: now)
    }

    /// Blocks a partition until its credential changes.
    func requireLogin(for partitionQueue: PartitionQueue, cause: String, at now: QueueTime) {
        guard partitionQueue.block?.needsLogin != true else { return }
        setBlock(PartitionBlock(untilLogin: cause, at: now), on: partitionQueue, at: now)
        events.append(.loginNeeded(partitionQueue.partition, cause: cause))
    }

    /// Tells observers if a destination's state has changed. A host's change is told for each group as it meets it.
    func announceState(of queue: DestinationQueue, at now: QueueTime) {
        if queue.announcedState == .online, queue.isOnline { return }
        let health = queue.condition(at: now).health
        guard health.state != queue.announcedState else { return }
        queue.announcedState = health.state
        events.append(.destination(queue.destination, health.state, cause: health.cause))
    }

    /// Adds what is known about a partition and its destination to `activity`.
    func describe(_ partition: Partition, in activity: inout QueueSnapshot.Activity, at now: QueueTime) {
        guard let partitionQueue = partitionQueues[partition.id] else { return }
        activity.blocks[partition.id] = partitionQueue.block
        guard let queue = partitionQueue.destinationQueue, !pauseState.isPaused(queue.destination) else { return }
        var status = activity.destinations[queue.destination] ?? status(of: queue, with: partitionQueue, at: now)
        if let time = partitionQueue.nextClaim { status.nextClaim = min(status.nextClaim ?? time, time) }
        activity.destinations[queue.destination] = status
    }

    private func status(of queue: DestinationQueue, with partitionQueue: PartitionQueue, at now: QueueTime)
        -> QueueSnapshot.DestinationStatus
    {
        let (own, errorCause) = queue.condition(at: now)
        // If every partition is backing off, the destination is as good as offline.
        let isBlocked = own.state == .online && queue.backingOffCount == queue.partitionCount
        let health = isBlocked ? partitionQueue.block?.backoff ?? own : own
        return QueueSnapshot.DestinationStatus(
            state: health.state, since: health.since, cause: health.cause, errorCause: errorCause, isBlocked: isBlocked,
            rate: queue.knownHistory?.deliveries.perSecond(at: now) ?? 0, asOf: now, nextProbe: health.nextProbe)
    }
}

/// The throttles that are in the store, in order of their ends, so that expired ones can be deleted a few at a time.
struct ThrottleTable {
    /// More than the one that an attempt can add, so that the table shrinks.
    private static let deletedPerAttempt = 4

    private var ends: [Destination: QueueTime] = [:]
    private var byEnd = TimerHeap<Destination>()

    subscript(destination: Destination) -> QueueTime? { ends.isEmpty ? nil : ends[destination] }

    /// Returns whether that makes the destination's wait longer.
    mutating func add(_ destination: Destination, until: QueueTime) -> Bool {
        guard until > ends[destination] ?? .distantPast else { return false }
        ends[destination] = until
        byEnd.prune(live: ends.count) { [ends] in ends[$1] == $0 }
        byEnd.add(destination, at: until)
        return true
    }

    /// Removes a few that have expired, and returns their destinations.
    mutating func takeExpired(at now: QueueTime) -> [Destination] {
        var expired: [Destination] = []
        while expired.count < Self.deletedPerAttempt, let (time, destination) = byEnd.popDue(at: now) {
            guard let index = ends.index(forKey: destination), ends[index].value == time else { continue }
            expired.append(ends.remove(at: index).key)
        }
        return expired
    }
}
