/// A part of `max_in_flight`. The two reserves are used only while the shared pool is full.
enum SlotPool: CaseIterable {
    /// For any host.
    case shared
    /// For hosts that have been answering, so that any number of servers which hang cannot hold them up.
    case answering
    /// For destinations with nothing under way, so that a few busy ones cannot hold up a new one.
    case idle
}

/// One value for each ``SlotPool``.
struct PerPool<Value> {
    private var shared: Value
    private var answering: Value
    private var idle: Value

    init(_ value: Value) {
        shared = value
        answering = value
        idle = value
    }

    subscript(pool: SlotPool) -> Value {
        get {
            switch pool {
            case .shared: shared
            case .answering: answering
            case .idle: idle
            }
        }
        _modify {
            switch pool {
            case .shared: yield &shared
            case .answering: yield &answering
            case .idle: yield &idle
            }
        }
    }
}

/// Divides `max_in_flight` into pools, and gives each pool's free slots to the waiting hosts in round robin.
struct SlotPools {
    private var limit = 0
    /// The size of each reserve.
    private var reserve = 0
    private var used = PerPool(0)
    private var waiting = PerPool(FIFO<HostQueue>())
    /// Attempts under way, and slots that are set aside for a claim.
    private(set) var sending = 0
    /// Attempts that are over, and whose outcomes are not committed yet.
    var recording = 0

    var waitingHosts: Int { waiting[.shared].count }

    /// Sending goes on while outcomes are synced, up to twice the limit, since a crash sends all of those again.
    private var free: Int { min(limit - sending, 2 * limit - sending - recording) }

    mutating func resize(to limit: Int, keepsReserves: Bool) {
        self.limit = limit
        reserve = keepsReserves ? limit / 16 : 0
    }

    /// Lets a host wait for a slot.
    mutating func add(_ host: HostQueue) {
        add(host, to: .shared)
        add(host, to: .idle)
        if host.isAnswering { add(host, to: .answering) }
    }

    /// Drops the waiting hosts that have no groups left, once they far outnumber the `live` ones. Under a steady
    /// backlog a reserve's list may never get its turn.
    mutating func prune(live: Int) {
        for pool in SlotPool.allCases { waiting[pool].prune(live: live) { !$0.groups.isEmpty } }
    }

    /// The next host to serve, and the most slots that it may take.
    mutating func next() -> (host: HostQueue, pool: SlotPool, slots: Int)? {
        guard free > 0 else { return nil }
        let shared = min(free, limit - 2 * reserve - used[.shared])
        guard shared > 0 else { return next(in: .answering) ?? next(in: .idle) }
        if let host = pop(.shared) { return (host, .shared, shared) }
        // Every host has been served, so none needs a reserve.
        while pop(.answering) != nil || pop(.idle) != nil {}
        return nil
    }

    /// Takes slots, or gives them back if `count` is negative.
    mutating func take(_ count: Int, from pool: SlotPool, for host: HostQueue) {
        used[pool] += count
        host.slots[pool] += count
        sending += count
    }

    /// No host gets all of a reserve, since it may be about to hang.
    private mutating func next(in pool: SlotPool) -> (host: HostQueue, pool: SlotPool, slots: Int)? {
        let hostLimit = max(1, pool == .idle ? reserve / 2 : reserve / 4)
        while used[pool] < reserve, let host = pop(pool) {
            let slots = min(free, reserve - used[pool], hostLimit - host.slots[pool])
            if slots > 0, pool == .idle || host.isAnswering { return (host, pool, pool == .idle ? 1 : slots) }
        }
        return nil
    }

    private mutating func add(_ host: HostQueue, to pool: SlotPool) {
        guard !host.isWaiting[pool] else { return }
        host.isWaiting[pool] = true
        waiting[pool].append(host)
    }

    private mutating func pop(_ pool: SlotPool) -> HostQueue? {
        let host = waiting[pool].popFirst()
        host?.isWaiting[pool] = false
        return host
    }
}
