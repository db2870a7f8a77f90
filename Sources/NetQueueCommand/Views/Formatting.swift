import FoundationEssentials
import NetQueueCore
import NetQueueJobs

// How all views format states, times and numbers.

extension JobState {
    var label: TextLine {
        switch self {
        case .waiting: TextLine(rawValue)
        case .running: TextLine(rawValue, .accent)
        case .held: TextLine(rawValue, .warning)
        case .delivered: TextLine(rawValue, .good)
        case .failed: TextLine(rawValue, .bad)
        case .cancelled: TextLine(rawValue, .faint)
        }
    }
}

extension DestinationState {
    var label: TextLine {
        switch self {
        case .online: TextLine(rawValue, .good)
        case .throttled, .paused: TextLine(rawValue, .warning)
        case .offline, .untrusted, .portal, .failing: TextLine(rawValue, .bad)
        }
    }
}

extension Date {
    /// The time from this moment to a later one in whole seconds, as "3h 4m".
    func elapsed(until later: Date) -> String {
        Duration.seconds(max(0, later.milliseconds - milliseconds) / 1000).roughText
    }

    /// As "in 12s", or "now" once it is due.
    func due(at now: Date) -> String { self > now ? "in " + now.elapsed(until: self + 0.999) : "now" }

    /// As "2026-01-31 09:05:00 UTC (3m 2s ago)".
    func described(at now: Date) -> TextLine {
        let distance = self > now ? due(at: now) : elapsed(until: now) + " ago"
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

extension Int {
    /// The number with its thousands set apart, as "12,400".
    var grouped: String { self < 1000 ? String(self) : (self / 1000).grouped + "," + (self % 1000).padded(3) }

    /// This many of something, as "1 job" or "12,400 jobs".
    func pluralized(_ noun: String) -> String { "\(grouped) \(noun)\(self == 1 ? "" : "s")" }
}
