import NetQueueCore

/// The values by which every backend indexes a job, derived from its record. A nil leaves the job out of that index.
package struct JobColumns: Equatable, Sendable {
    /// Flags the few jobs that must be found by their condition alone. The raw values are stored.
    package enum Mark: Int, Sendable {
        /// Crash recovery must finish its attempt: it is at most once, or has a pending cancel, hold or expiry.
        case needsRecovery = 1
        /// It is the head of its lane and is held or failed, so the lane waits for an operator.
        case blockingLane
        /// It backs off, or waits for its batch to fill. A flush ends either.
        case backingOff
        /// It waits for the leader of its batch.
        case inBatch
        /// It was cancelled to make room at `max_backlog`.
        case dropped = 8
    }

    /// What `timerTime` means: when the job expires or stops waiting for an unmetered link, or when it ended.
    /// The raw values are stored.
    package enum Timer: Int, Sendable {
        case expires = 1
        /// Delivered or cancelled.
        case finished
        case failed
    }

    package var unfinishedPartition: Partition.ID?
    /// Set while the job waits for nothing but this time.
    package var due: QueueTime?
    /// The negated priority, so that ascending order puts urgent jobs first.
    package var rank: Int
    package var lane: String?
    package var isBehindInLane: Bool
    package var tag: String?
    package var parent: Int?
    package var label: String?
    package var mark: Mark?
    package var timer: Timer?
    package var timerTime: QueueTime?
    /// Milliseconds on the wall clock.
    package var startsAt: Int?

    package init(of job: QueuedJob) {
        let isKept = !job.state.hasEnded || job.state == .failed
        unfinishedPartition = job.state.hasEnded ? nil : job.partition.id
        due = job.isRunnable ? job.due : nil
        rank = -job.options.priority
        lane = job.occupiesLane ? job.options.lane : nil
        isBehindInLane = job.waits.contains(.lane)
        tag = isKept && (!job.isSuperseded || job.pendingAction != nil) ? job.options.replace : nil
        parent = isKept ? job.options.firstParent?.sequence : nil
        label = isKept ? job.options.label : nil
        startsAt = !job.state.hasEnded && job.waits.contains(.startTime) ? job.options.at?.milliseconds : nil

        if job.waits.contains(.batch) {
            mark = .inBatch
        } else if (job.pendingAction != nil && !job.isInBatch) || job.isSending {
            mark = .needsRecovery
        } else if job.occupiesLane, !isBehindInLane, job.state != .waiting {
            mark = .blockingLane
        } else if job.isBackingOff || job.isFilling {
            mark = .backingOff
        } else if job.reason == .dropped {
            mark = .dropped
        }
        timer = job.timer?.kind
        timerTime = job.timer?.time
    }
}
