import NetQueueCore

/// What a job does while the link is metered: its `metered` option, or that key of its route or its upstream.
package enum Metering: Equatable, Sendable, CustomStringConvertible {
    /// It goes until the budget is used up.
    case allow
    /// It waits for an unmetered link.
    case wait
    /// It waits until this long after it was accepted, and then goes as under `allow`.
    case waitAtMost(Duration)
    /// It goes even when the budget is used up.
    case always

    package static let words = ["wait", "allow", "always"]

    /// Reads one of ``words``, or a duration.
    package init(parsing text: String, duration: (String) throws -> Duration = { try Duration(parsing: $0) }) throws {
        switch text.trimmed.lowercased() {
        case "allow": self = .allow
        case "wait": self = .wait
        case "always": self = .always
        case let other where other.utf8.first?.isDigit == true: self = .waitAtMost(try duration(text))
        default: throw InputError("\(text.quoted) is not wait, allow, always or a duration such as 6h")
        }
    }

    package var description: String {
        switch self {
        case .allow: "allow"
        case .wait: "wait"
        case .waitAtMost(let limit): limit.exactText
        case .always: "always"
        }
    }

    /// The links that a request may use when it is first made.
    package var linkUse: LinkUse {
        switch self {
        case .allow, .waitAtMost(.zero): .withinBudget
        case .wait, .waitAtMost: .unmeteredOnly
        case .always: .always
        }
    }
}

extension ResolvedTarget {
    /// For jobs that have no `metered` option of their own.
    package var metering: Metering { route?.metered ?? delivery.metered }
}

extension QueueSettings {
    /// Every `metered` key as text, which changes whenever a job's metering may. Nil if none makes a difference.
    var meteringRules: String? {
        let isUsed = upstreams.values.contains { upstream in
            upstream.delivery.metered != .allow || upstream.routes.contains { $0.metered ?? .allow != .allow }
        }
        guard isUsed || delivery.metered != .allow else { return nil }
        let lines = upstreams.values.map { upstream in
            let routes = upstream.routes.map { "\($0.path) \($0.metered ?? upstream.delivery.metered)" }
            return "\(upstream.name) \(upstream.url) \(upstream.delivery.metered) \(routes)"
        }
        return ([delivery.metered.description] + lines.sorted()).joined(separator: "\n")
    }
}

extension QueuedJob {
    /// When it stops waiting for an unmetered link, if it ever does.
    package var meteredUntil: QueueTime? { hasSections ? sections.meteredUntil : nil }

    /// Moves the job to the partition for these links, with a time at which it leaves that again.
    mutating func restrict(to use: LinkUse, until: QueueTime? = nil) {
        if partition.linkUse != use { partition = partition.with(use) }
        if meteredUntil != until { sections.meteredUntil = until }
    }
}
