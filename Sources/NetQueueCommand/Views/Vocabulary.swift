import FoundationEssentials
import NetQueueCore
import NetQueueJobs

// The words and colours that all views share.

extension JobState {
    var label: Line {
        switch self {
        case .waiting: Line(rawValue)
        case .running: Line(rawValue, .accent)
        case .held: Line(rawValue, .warning)
        case .delivered: Line(rawValue, .good)
        case .failed: Line(rawValue, .bad)
        case .cancelled: Line(rawValue, .faint)
        }
    }
}

extension DestinationState {
    var label: Line {
        switch self {
        case .online: Line(rawValue, .good)
        case .throttled, .paused: Line(rawValue, .warning)
        case .offline, .untrusted, .portal, .failing: Line(rawValue, .bad)
        }
    }
}

extension Date {
    /// The time from this moment to a later one in whole seconds, as "3h 4m".
    func span(to later: Date) -> String { Duration.seconds(max(0, later.milliseconds - milliseconds) / 1000).roughText }

    /// As "in 12s", or "now" once it is due.
    func due(at now: Date) -> String { self > now ? "in " + now.span(to: self + 0.999) : "now" }

    /// As "2026-01-31 09:05:00 UTC (3m 2s ago)".
    func described(at now: Date) -> Line {
        let distance = self > now ? due(at: now) : span(to: now) + " ago"
        return "\(String(RFC3339.format(self).prefix(10))) \(CivilTime(self).clock) UTC \("(\(distance))", .faint)"
    }
}

extension Double {
    /// As "0.4/s" or "1,250/s".
    var perSecond: String {
        let tenths = isFinite ? Int((Swift.min(Swift.max(self, 0), 1e12) * 10).rounded()) : 0
        if tenths == 0, self > 0 { return "<0.1/s" }
        return tenths < 100 && tenths % 10 != 0 ? "\(tenths / 10).\(tenths % 10)/s" : ((tenths + 5) / 10).grouped + "/s"
    }
}

extension [Line] {
    /// The items set apart by dots, on as few lines as hold them.
    func flowed(width: Int) -> [Line] {
        reduce(into: []) { lines, item in
            if let last = lines.last, last.width + 3 + item.width <= width {
                lines[lines.count - 1] += " \("·", .faint) \(item)"
            } else {
                lines.append(item.truncated(to: width))
            }
        }
    }
}
