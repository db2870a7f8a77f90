import NetQueueCore

/// Decides which destinations may claim how many jobs, and when to look again. It does no I/O.
///
/// Its memory grows with the number of destinations that have work, never with the number of jobs.
final class Scheduler {
    /// Slots that are set aside until the store has answered a claim.
    struct Reservation {
        var outlet: Outlet
        var channels: [Channel]
        var request: ClaimRequest
    }

    /// When thousands of destinations are due for a probe, starting them a few at a time leaves room for new jobs
    /// in between, and those that fail at once never pile up.
    private static let outletsPerClaim = 16

    private(set) var settings: QueueSettings
    private(set) var restraints = Restraints()
    private(set) var channels: [Scope.ID: Channel] = [:]
    private(set) var outlets: [Destination: Outlet] = [:]
    /// By the upstream's name.
    private var paces: [String?: Pace] = [:]
    /// The outlets that may have something to do, in the order that they get slots.
    private var queue: ArraySlice<Outlet> = []
    /// Those that were passed over because the last slots are kept for outlets with none.
    private var passedOver: [Outlet] = []
    private var agenda = Agenda<Outlet>()
    private(set) var sending = 0
    private var recording = 0
    /// How many outlets have an attempt under way.
    private var busyOutlets = 0

    init(settings: QueueSettings) { self.settings = settings }

    // A channel and its outlet hold each other.
    deinit { for channel in channels.values { channel.outlet = nil } }

    var nextWake: QueueTime? { agenda.earliest }

    /// Notes that a scope has a job that can be claimed at `time`.
    func offer(_ scope: Scope, at time: QueueTime, now: QueueTime) {
        let channel = channels[scope.id] ?? Channel(scope, pace: pace(of: scope))
        if channels.updateValue(channel, forKey: scope.id) == nil { connect(channel, at: now) }
        channel.offer(at: time)
        if let outlet = channel.outlet { wake(outlet) }
    }

    /// Forgets a scope that has no unfinished job.
    func forget(_ scope: Scope) {
        guard let channel = channels.removeValue(forKey: scope.id), let outlet = channel.outlet else { return }
        outlet.channels.removeAll { $0 === channel }
        wake(outlet)
    }

    func update(_ new: QueueSettings, at now: QueueTime) {
        (settings, paces) = (new, [:])
        for outlet in outlets.values { outlet.channels = [] }
        for channel in channels.values {
            channel.pace = pace(of: channel.scope)
            connect(channel, at: now)
        }
        probeAll()
    }

    func update(_ new: Restraints, at now: QueueTime) {
        guard new.reading >= restraints.reading else { return }
        let pausesChanged = new.pausesAll != restraints.pausesAll || new.pauses != restraints.pauses
        restraints = new
        for destination in new.throttles.keys { outlets[destination].map { applyThrottle(to: $0, at: now) } }
        if pausesChanged { for outlet in outlets.values { wake(outlet) } }
    }

    func probeAll() {
        for outlet in outlets.values {
            outlet.health.probeNow()
            wake(outlet)
        }
    }

    /// Lets the jobs that wait for a login try again: those of one identity, or all.
    func clearLogins(of name: String?) {
        for channel in channels.values
        where channel.login != nil && (name == nil || channel.scope.identity?.name == name) {
            channel.login = nil
            if let outlet = channel.outlet { wake(outlet) }
        }
    }

    func wake(_ outlet: Outlet) {
        guard !outlet.isQueued else { return }
        outlet.isQueued = true
        queue.append(outlet)
    }

    /// Hands the free slots to the outlets that can use them, in turn.
    func reserve(at now: QueueTime) -> [Reservation] {
        while let (time, outlet) = agenda.takeDue(at: now) {
            guard outlet.wakesAt == time else { continue }
            outlet.wakesAt = nil
            wake(outlet)
        }
        var reservations: [Reservation] = []
        while case let free = min(settings.maxInFlight - sending, 2 * settings.maxInFlight - sending - recording),
            free > 0, reservations.count < Self.outletsPerClaim,
            let outlet = queue.popFirst()
        {
            let slots = slots(for: outlet, outOf: free)
            guard slots > 0 else {
                passedOver.append(outlet)
                continue
            }
            outlet.isQueued = false
            switch isPaused(outlet) ? .idle : outlet.plan(slots: slots, at: now) {
            case .claim(let channels, let limit):
                var request = ClaimRequest(scopes: channels.map(\.scope.id), limit: limit)
                if outlet.health.state != .online { request.after = channels[0].lastProbe }
                for channel in channels { channel.due = nil }
                count(sending: limit, at: outlet)
                reservations.append(Reservation(outlet: outlet, channels: channels, request: request))
            case .sleep(let time):
                wake(outlet, at: time)
            case .idle:
                dropIfUnused(outlet, at: now)
            }
        }
        return reservations
    }

    /// How many of a reservation's jobs may still start, since a pause or a 429 may have come in the meantime.
    func allowance(for reservation: Reservation, at now: QueueTime) -> Int {
        let (outlet, channel) = (reservation.outlet, reservation.channels[0])
        guard channel.outlet === outlet, !isPaused(outlet) else { return 0 }
        let others = outlet.sending - reservation.request.limit
        return outlet.health.limit(concurrency: channel.pace.settings.concurrency, at: now) - others
    }

    /// Moves an outlet's counts of attempts under way and of outcomes being recorded.
    func count(sending change: Int = 0, recording recordingChange: Int = 0, at outlet: Outlet) {
        busyOutlets += (outlet.sending + change > 0 ? 1 : 0) - (outlet.sending > 0 ? 1 : 0)
        outlet.sending += change
        outlet.recording += recordingChange
        sending += change
        recording += recordingChange
        guard change <= 0 else { return }
        wake(outlet)
        if change < 0, !passedOver.isEmpty {
            queue += passedOver
            passedOver = []
        }
    }

    private func isPaused(_ outlet: Outlet) -> Bool {
        outlet.pendingPauses > 0 || restraints.isPaused(outlet.destination)
    }

    /// An even share of `max_in_flight`. A large pool also keeps an eighth for outlets with nothing under way, so
    /// that servers which hang cannot take every slot.
    private func slots(for outlet: Outlet, outOf free: Int) -> Int {
        let spare = settings.maxInFlight >= 64 && outlets.count > 1 ? settings.maxInFlight / 8 : 0
        let rivals = busyOutlets + (outlet.sending == 0 ? 1 : 0) + min(queue.count, settings.maxInFlight)
        let share = max(1, settings.maxInFlight / rivals)
        return max(min(share, free - spare), outlet.sending == 0 ? 1 : 0)
    }

    private func wake(_ outlet: Outlet, at time: QueueTime) {
        guard time < outlet.wakesAt ?? .distantFuture else { return }
        outlet.wakesAt = time
        agenda.add(outlet, at: time)
    }

    private func connect(_ channel: Channel, at now: QueueTime) {
        channel.outlet = settings.destination(of: channel.scope).map { destination in
            let outlet = outlets[destination] ?? Outlet(destination, at: now)
            outlets[destination] = outlet
            outlet.channels.append(channel)
            applyThrottle(to: outlet, at: now)
            return outlet
        }
    }

    private func pace(of scope: Scope) -> Pace {
        let upstream = settings.upstream(pacing: scope)
        let pace = paces[upstream?.name] ?? Pace(upstream?.delivery ?? settings.delivery)
        paces[upstream?.name] = pace
        return pace
    }

    private func applyThrottle(to outlet: Outlet, at now: QueueTime) {
        guard let until = restraints.throttles[outlet.destination], until > now else { return }
        outlet.health.throttle(
            until: until, cause: outlet.health.cause ?? "it asked for a wait with Retry-After", at: now)
    }

    private func dropIfUnused(_ outlet: Outlet, at now: QueueTime) {
        guard outlet.channels.isEmpty, outlet.sending == 0, outlet.recording == 0 else { return }
        guard outlet.limiter.isRested(at: now) else { return wake(outlet, at: outlet.limiter.restsAt) }
        if outlets[outlet.destination] === outlet { outlets[outlet.destination] = nil }
    }
}
