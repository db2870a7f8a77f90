import NetQueueArguments
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// The commands that change what the queue does: to single jobs, to all that match a filter, or to a destination.
extension Command {
    static let retry = jobCommand(
        .retry, "Send jobs again, each at its old place in its lane",
        details: "A --url without a path moves each job to that origin or upstream and keeps its path. "
            + "With filters, one that has a path is taken only if the jobs all have the same.",
        edits: [.newURL, .newHeader, .newCredential, .newKey],
        example: "netqueue retry --state failed --destination https://shop.example")
    static let cancel = jobCommand(
        .cancel, "Stop jobs from being sent",
        details: "A running job is cancelled when its attempt ends, unless that delivers it. "
            + "A resumable upload or download is stopped at once.",
        example: "netqueue cancel --lane till")
    static let hold = jobCommand(
        .hold, "Keep jobs back until they are released", details: "The lane of a held job waits for it.",
        example: "netqueue hold --group acme")
    static let release = jobCommand(.release, "Let held jobs go", example: "netqueue release --all")
    static let remove = jobCommand(
        .remove, "Delete jobs for good", details: "A job's key goes with it. A running job cannot be removed.",
        example: "netqueue remove --state failed")

    private static func jobCommand(
        _ action: DaemonClient.Action, _ summary: String, details: String? = nil, edits: [Option] = [], example: String
    ) -> Command {
        Command(
            name: action.rawValue, operands: Operands(synopsis: "[ID...]", count: 0...Int.max), summary: summary,
            details: ["Name the jobs by their ids, or choose them with filters." + (details.map { " " + $0 } ?? "")],
            groups: [.filters] + (edits.isEmpty ? [] : [OptionGroup(title: "Changes", options: edits)]),
            examples: [example]
        ) { arguments in
            let filter = try arguments.filterUnlessIDs(for: action.rawValue)
            let edit = try edits.contains(where: arguments.has) ? RetryBody(arguments) : nil
            guard let filter else { return try await changeEach(action, edit: edit, arguments) }
            let count = try await ProgressMeter.during("Changing jobs") { _ in
                try await arguments.daemon.perform(action, onAll: filter, with: edit)
            }
            try arguments.print(count) { ["\(action.pastTense) \($0.changed.pluralized("job"))."] }
        }
    }

    /// Applies the action to each id. A job that is missing or in the wrong state is reported, and the rest go on.
    @MainActor
    private static func changeEach(
        _ action: DaemonClient.Action, edit: RetryBody?, _ arguments: Arguments
    ) async throws {
        var status = ExitStatus.done
        for operand in arguments.operands {
            do {
                let id = try JobID(operand: operand)
                let reply = try await arguments.daemon.perform(action, on: id, with: edit)
                try await ignoringClosedOutput {
                    if let reply {
                        try arguments.print(reply) { [action.confirmation(for: $0)] }
                    } else if !arguments.wantsJSON {
                        try Output.standard.print("Removed \(id.description).")
                    }
                }
            } catch {
                guard error is CommandError || error is DaemonRefusal else { throw error }
                status = await CommandError(error, from: arguments.daemon).report()
            }
        }
        if status != .done { throw CommandError(status) }
    }

    static let flush = Command(
        name: "flush", summary: "Probe and retry now, without waiting out backoffs",
        details: [
            "A server's Retry-After and a job's own delay still hold.",
            "With --wait it exits 0 once no job that matches is unfinished, or 1 if one failed meanwhile. It exits 75 "
                + "at the timeout, or at once if all that is left waits for servers that are out of reach, "
                + "or for an unmetered link.",
        ],
        groups: [OptionGroup(options: [.untilDelivered, .timeout]), .filters],
        examples: ["netqueue flush --wait --timeout 20s"]
    ) { arguments in
        let filter = try arguments.filter()
        let timeout = try arguments.duration(.timeout)
        guard arguments.has(.untilDelivered) else {
            guard timeout == nil else { throw UsageError(message: "--timeout needs --wait", command: "flush") }
            return try arguments.print(await arguments.daemon.flush(filter)) { [$0.flushMessage] }
        }
        let reply = try await ProgressMeter.during("Waiting for the backlog") { _ in
            try await arguments.daemon.drain(filter, timeout: timeout ?? .longest)
        }
        let error = reply.value.error
        try await ignoringClosedOutput { try arguments.print(reply) { _ in error == nil ? ["Nothing is left."] : [] } }
        if let error { throw error }
    }

    static let pause = pauseCommand(
        true, "Stop sending to a destination, or to all",
        details: "Jobs are still accepted, and wait. A pause outlasts a restart of the daemon.")
    static let resume = pauseCommand(false, "Send again after a pause", details: "Without one, all are resumed.")

    private static func pauseCommand(_ isPaused: Bool, _ summary: String, details: String) -> Command {
        Command(
            name: isPaused ? "pause" : "resume", operands: .optional("DESTINATION"), summary: summary,
            details: ["DESTINATION is an origin, such as https://shop.example, or an upstream's name. " + details],
            groups: [OptionGroup(options: [.onlyGroup])]
        ) { arguments in
            let destination = arguments.operands.first
            let group = arguments[.onlyGroup]
            guard destination != "", group != "" else { throw InputError("the destination or its group is empty") }
            guard destination != nil || group == nil else { throw InputError("--group needs a destination") }
            let reply = try await arguments.daemon.setPaused(isPaused, destination: destination, group: group)
            try arguments.print(reply) { [$0.pauseMessage(isPaused: isPaused, destination: destination, group: group)] }
        }
    }
}

extension DaemonClient.Action {
    var pastTense: String {
        switch self {
        case .retry: "Requeued"
        case .cancel: "Cancelled"
        case .hold: "Held"
        case .release: "Released"
        case .remove: "Removed"
        }
    }

    func confirmation(for job: JobView) -> TextLine {
        let id = job.id.description
        return switch (self, job.state) {
        case (.cancel, .running), (.hold, .running):
            "\(id) is running; it will be \(pastTense.lowercased()) unless this attempt delivers it."
        case (.cancel, .waiting), (.hold, .waiting):
            "\(id) is in a batch; it will be \(pastTense.lowercased()) unless that delivers it."
        case (.retry, .running): "\(id) is running already."
        case (.retry, .held): "\(id) is still held. To let it go: netqueue release \(id)"
        default: "\(pastTense) \(id)."
        }
    }
}

extension RetryBody {
    fileprivate init(_ arguments: Arguments) throws {
        self.init()
        let custom = try CurlHeaders(arguments.bytes(.newHeader))
        let pairs = custom.removed.map { [$0.rawValue] } + custom.added.map { [$0.name.rawValue, $0.value] }
        url = arguments[.newURL]
        headers = pairs.isEmpty ? nil : pairs
        credential = arguments[.newCredential]
        newKey = arguments.has(.newKey) ? true : nil
    }
}

extension DrainResult {
    fileprivate var error: CommandError? {
        let failures = "\(failed.pluralized("job")) failed"
        let cause: String
        switch outcome.known {
        case .finished:
            return failed == 0 ? nil : CommandError(.failed, failures, hint: "See `netqueue list --state failed`.")
        case .unreachable:
            cause = "the jobs that are left wait for a server that is out of reach, or for an unmetered link"
        case .timeout, nil: cause = "the time is up, and some jobs are unfinished"
        }
        return CommandError(
            .tryLater, cause + (failed > 0 ? "; " + failures : ""), hint: "They stay queued. See `netqueue status`.")
    }
}

/// The confirmations that these commands print. The live view shows the same ones for its keys.
extension ChangeCount {
    var flushMessage: TextLine {
        changed == 0 ? "Probing now." : "Probing now, and retrying \(changed.pluralized("job")) early."
    }

    func pauseMessage(isPaused: Bool, destination: String?, group: String?) -> TextLine {
        let subject = (destination ?? "all destinations") + (group.map { " [\($0)]" } ?? "")
        if changed > 0 { return "\(isPaused ? "Paused" : "Resumed") \(subject)." }
        return isPaused ? "Already paused: \(subject)." : "No pause to end for \(subject)."
    }
}
