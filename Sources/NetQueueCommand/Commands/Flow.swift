import NetQueueCore
import NetQueueWire

extension Command {
    static let flush = Command(
        name: "flush", summary: "Probe and retry now, without waiting out backoffs",
        details: ["A server's Retry-After and a job's own delay still hold."]
    ) { arguments in
        try arguments.print(await arguments.daemon.flush()) { [Flow.flushed($0)] }
        return .done
    }

    static let pause = pausing(
        true, "Stop sending to a destination, or to all",
        details: "Jobs are still accepted, and wait. A pause outlasts a restart of the daemon.")
    static let resume = pausing(false, "Send again after a pause", details: "Without one, all are resumed.")

    private static func pausing(_ isPaused: Bool, _ summary: String, details: String) -> Command {
        Command(
            name: isPaused ? "pause" : "resume", operands: .optional("DESTINATION"), summary: summary,
            details: ["DESTINATION is an origin, such as https://shop.example, or an upstream's name. " + details],
            groups: [OptionGroup(options: [.onlyGroup])]
        ) { arguments in
            let (destination, group) = (arguments.operands.first, arguments[.onlyGroup])
            guard destination != "", group != "" else { throw InputError("the destination or its group is empty") }
            guard destination != nil || group == nil else { throw InputError("--group needs a destination") }
            let reply = try await arguments.daemon.setPaused(isPaused, destination: destination, group: group)
            try arguments.print(reply) { [Flow.paused(isPaused, destination: destination, group: group, $0)] }
            return .done
        }
    }
}

/// What these commands, and the live view's keys, say that they did.
enum Flow {
    static func flushed(_ count: ChangeCount) -> Line {
        count.changed == 0 ? "Probing now." : "Probing now, and retrying \(count.changed.of("job")) early."
    }

    static func paused(_ isPaused: Bool, destination: String?, group: String?, _ count: ChangeCount) -> Line {
        let subject = (destination ?? "all destinations") + (group.map { " [\($0)]" } ?? "")
        if count.changed > 0 { return "\(isPaused ? "Paused" : "Resumed") \(subject)." }
        return isPaused ? "Already paused: \(subject)." : "No pause to end for \(subject)."
    }
}
