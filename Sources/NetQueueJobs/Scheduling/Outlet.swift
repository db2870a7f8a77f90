import NetQueueCore

/// The settings that pace some channels, which share this one copy.
final class Pace {
    let settings: DeliverySettings

    init(_ settings: DeliverySettings) { self.settings = settings }
}

/// The worker's view of one scope that has unfinished jobs.
final class Channel {
    let scope: Scope
    /// Nil while its upstream is not configured.
    var outlet: Outlet?
    var pace: Pace
    /// When it may next have a job to claim. Only the store knows for sure.
    var due: QueueTime?
    /// Why its jobs wait for a login, if they do.
    var login: (cause: String, since: QueueTime)?
    /// The job that probed last, if the next probe should be another.
    var lastProbe = ClaimPosition.start

    init(_ scope: Scope, pace: Pace) { (self.scope, self.pace) = (scope, pace) }

    func offer(at time: QueueTime?) {
        if let time { due = min(due ?? time, time) }
    }
}

/// The worker's view of one destination: its health, its channels, and the attempts under way.
final class Outlet {
    /// What an outlet can do now.
    enum Plan {
        case claim([Channel], limit: Int)
        case sleep(until: QueueTime)
        /// Nothing, until an attempt ends or a job comes.
        case idle
    }

    /// How many channels one claim looks at. The others get their turn next.
    private static let channelsPerClaim = 16

    let destination: Destination
    var channels: [Channel] = []
    var health: DestinationHealth
    /// The setting or the party to blame for the latest attempt that did not reach it.
    var errorCause: RequestError.Cause?
    /// Answers that a rule calls `pause`, and whose pauses are not on disk yet.
    var pendingPauses = 0
    var limiter = RateLimiter()
    var deliveries = RateMeter()
    /// Attempts under way, and slots that a claim is about to fill.
    var sending = 0
    /// Attempts that are over, and whose outcomes are not on disk yet.
    var recording = 0
    var isQueued = false
    var wakesAt: QueueTime?

    private var turn = 0

    init(_ destination: Destination, at now: QueueTime) {
        self.destination = destination
        health = DestinationHealth(at: now)
    }

    /// `slots` is how many more attempts the other destinations leave room for.
    func plan(slots: Int, at now: QueueTime) -> Plan {
        var due: [Channel] = []
        var next: QueueTime?
        let most = health.state == .online ? Self.channelsPerClaim : 1
        for offset in channels.indices where due.count < most {
            let channel = channels[(turn + offset) % channels.count]
            guard let time = channel.due, channel.login == nil else { continue }
            if time > now {
                next = min(next ?? time, time)
            } else if due.isEmpty || channel.pace === due[0].pace {
                due.append(channel)
            }
        }
        guard let first = due.first else { return next.map(Plan.sleep) ?? .idle }

        let settings = first.pace.settings
        let limit = health.limit(concurrency: settings.concurrency, at: now)
        guard limit > 0 else { return .sleep(until: health.nextProbe) }
        // Sending goes on while outcomes are synced, but only so far: after a crash they are all sent again.
        var free = min(slots, limit - sending, 2 * limit - sending - recording)
        if health.state != .online, recording > 0 { free = 0 }
        guard free > 0 else { return .idle }
        if let rate = settings.rate {
            free = min(free, limiter.allowance(rate: rate, at: now))
            guard free > 0 else { return .sleep(until: limiter.nextAllowance(rate: rate)) }
        }
        turn = (channels.firstIndex { $0 === first } ?? 0) + 1
        return .claim(due, limit: free)
    }
}
