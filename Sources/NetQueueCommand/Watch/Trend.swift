import FoundationEssentials
import NetQueueWire

/// Throughput and backlog over time, sampled from the daemon's status about once a second.
struct Trend {
    private static let capacity = 400
    private static let levels = Array("▁▂▃▄▅▆▇█")

    /// Deliveries a second.
    private(set) var throughput: [Double] = []
    private(set) var backlog: [Double] = []
    private var last: (uptime: Duration, startedAt: Date, delivered: Int)?

    mutating func add(_ status: StatusView, at uptime: Duration) {
        var rate = 0.0
        if let last {
            // Key presses cause extra looks, which would stretch the time axis.
            guard uptime - last.uptime >= .milliseconds(750) else { return }
            // The daemon's counts start again when it does.
            let before = last.startedAt == status.startedAt ? last.delivered : 0
            rate = Double(max(0, status.totals.delivered - before)) / (uptime - last.uptime).seconds
        }
        let unfinished = status.jobs.waiting + status.jobs.running + status.jobs.held
        throughput = throughput.suffix(Self.capacity - 1) + [rate]
        backlog = backlog.suffix(Self.capacity - 1) + [Double(unfinished)]
        last = (uptime, status.startedAt, status.totals.delivered)
    }

    /// The latest values, newest on the right, from zero to their peak. Only zero gets the lowest bar.
    static func sparkline(_ values: [Double], width: Int) -> Line {
        let shown = values.suffix(max(0, width))
        let step = (shown.max() ?? 0) / Double(levels.count - 1)
        let bars = shown.map { levels[$0 > 0 ? min(levels.count - 1, Int(($0 / step).rounded(.up))) : 0] }
        return Line(String(repeating: "·", count: max(0, width - bars.count)), .faint) + Line(String(bars), .accent)
    }
}
