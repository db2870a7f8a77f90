import FoundationEssentials
import NetQueueCore
import NetQueueWire

// The text of `netqueue link`, and the link's line in status.
extension LinkView {
    private static let labelWidth = 11

    var lines: [TextLine] {
        let directions: TextLine = "\(sent.asByteSize) sent, \(received.asByteSize) received"
        let room = budgetReturnsAt.map { "used up; it has room again \($0.due(at: Date()))" }
        return labelled(
            [
                ("Link", ["\(state) (\(reason))"]), ("Mode", [TextLine(mode.rawValue)]),
                ("Used", [usage, directions]), ("Budget", room.map { [TextLine($0, .bad)] } ?? []),
                ("Bandwidth", speed.map { [TextLine($0)] } ?? []),
            ], labelWidth: Self.labelWidth)
    }

    /// The facts for status. There are none for a link that is unmetered and has no limits.
    var facts: [TextLine] {
        guard metered || budget != nil || bandwidth != nil else { return [] }
        return [state] + (metered || budget != nil ? [usage] : []) + (speed.map { ["at most \($0)"] } ?? [])
    }

    var state: TextLine {
        overBudget ? TextLine("metered, over budget", .bad) : metered ? TextLine("metered", .warning) : "unmetered"
    }

    private var usage: TextLine {
        let period = Duration.seconds(min(periodSeconds, Duration.longest.seconds)).roughText
        return "\(used.asByteSize)\(budget.map { " of \($0.asByteSize)" } ?? "") in the last \(period)"
    }

    private var speed: String? { bandwidth.map { "\($0.asByteSize)/s" } }
}
