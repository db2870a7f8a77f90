/// The bytes that have crossed a metered link lately, as a sliding window.
///
/// They are kept in about sixty intervals, each of which leaves the window whole, one period after its last byte. So
/// no stretch of one period holds more than the budget, on whichever day the carrier's month begins.
package struct LinkUsage: Equatable, Sendable {
    package struct Interval: Equatable, Sendable {
        /// The uptimes of its first and last bytes. They are negative for bytes from before the machine started.
        package var first: Duration
        package var last: Duration
        package var sent: Int
        package var received: Int

        package init(first: Duration, last: Duration, sent: Int, received: Int) {
            self.first = first
            self.last = last
            self.sent = sent
            self.received = received
        }
    }

    static let intervalsPerPeriod = 60

    /// Oldest first.
    package private(set) var intervals: [Interval]
    package private(set) var sent: Int
    package private(set) var received: Int

    package init(_ intervals: [Interval] = []) {
        self.intervals = intervals
        sent = intervals.reduce(0) { $0 + $1.sent }
        received = intervals.reduce(0) { $0 + $1.received }
    }

    package var total: Int { sent + received }

    mutating func add(sent: Int, received: Int, at now: Duration, period: Duration) {
        if intervals.last.map({ now - $0.first >= period / Self.intervalsPerPeriod }) ?? true {
            intervals.append(Interval(first: now, last: now, sent: 0, received: 0))
        }
        intervals[intervals.count - 1].last = now
        intervals[intervals.count - 1].sent += sent
        intervals[intervals.count - 1].received += received
        self.sent += sent
        self.received += received
    }

    mutating func forget(before start: Duration) {
        guard let oldest = intervals.first, oldest.last <= start else { return }
        self = LinkUsage(intervals.filter { $0.last > start })
    }

    /// The uptime at which a budget has room for `bytes`, or nil if it has that now.
    func uptime(withRoomFor bytes: Int, in budget: LinkSettings.Budget) -> Duration? {
        var rest = total
        var time: Duration?
        for interval in intervals where rest + bytes > budget.size {
            rest -= interval.sent + interval.received
            time = interval.last + budget.period
        }
        return time
    }
}
