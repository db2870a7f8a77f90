import NetQueueArguments
import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension Command {
    static let retry = changing(
        .retry, "Send jobs again, each at its old place in its lane",
        details: "A --url without a path moves each job to that origin or upstream and keeps its path. "
            + "With filters, one that has a path is taken only if the jobs all have the same.",
        edits: [.newURL, .newHeader, .newCredential, .newKey],
        example: "netqueue retry --state failed --destination https://shop.example")
    static let cancel = changing(
        .cancel, "Stop jobs from being sent",
        details: "A running job is cancelled when its attempt ends, unless that delivers it.",
        example: "netqueue cancel --lane till")
    static let hold = changing(
        .hold, "Keep jobs back until they are released", details: "The lane of a held job waits for it.",
        example: "netqueue hold --group acme")
    static let release = changing(.release, "Let held jobs go", example: "netqueue release --all")
    static let remove = changing(
        .remove, "Delete jobs for good", details: "A job's key goes with it. A running job cannot be removed.",
        example: "netqueue remove --state failed")

    private static func changing(
        _ action: DaemonClient.Action, _ summary: String, details: String? = nil, edits: [Option] = [], example: String
    ) -> Command {
        Command(
            name: action.rawValue, operands: Operands(synopsis: "[ID...]", count: 0...Int.max), summary: summary,
            details: ["Name the jobs by their ids, or choose them with filters." + (details.map { " " + $0 } ?? "")],
            groups: [.filters] + (edits.isEmpty ? [] : [OptionGroup(title: "Changes", options: edits)]),
            examples: [example]
        ) { arguments in
            let filter = try arguments.filter()
            let hasFilter = !filter.isEmpty || arguments.has(.everything)
            guard hasFilter == arguments.operands.isEmpty else {
                let problem = hasFilter ? "takes ids or filters, not both" : "needs ids, a filter or --all"
                throw UsageError(message: "\(action) \(problem)", command: action.rawValue)
            }
            let edit = try edits.contains(where: arguments.has) ? RetryBody(arguments) : nil
            guard hasFilter else { return try await changeEach(action, edit: edit, arguments) }
            let count = try await Meter.during("Changing jobs") { _ in
                try await arguments.daemon.perform(action, onAll: filter, with: edit)
            }
            try arguments.print(count) { ["\(action.pastTense) \($0.changed.of("job"))."] }
            return .done
        }
    }

    /// One job that is missing or in the wrong state does not keep the others from being changed.
    @MainActor
    private static func changeEach(
        _ action: DaemonClient.Action, edit: RetryBody?, _ arguments: Arguments
    ) async throws -> ExitStatus {
        var status = ExitStatus.done
        for operand in arguments.operands {
            do {
                let id = try JobID(operand: operand)
                let reply = try await arguments.daemon.perform(action, on: id, with: edit)
                try await toleratingClosedOutput {
                    if let reply {
                        try arguments.print(reply) { [action.outcome(for: $0)] }
                    } else if !arguments.wantsJSON {
                        try Output.standard.print("Removed \(id.description).")
                    }
                }
            } catch {
                guard error is Failure || error is DaemonRefusal else { throw error }
                status = Failure(error).report()
            }
        }
        return status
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

    func outcome(for job: JobView) -> Line {
        let id = job.id.description
        return switch (self, job.state) {
        case (.cancel, .running), (.hold, .running):
            "\(id) is running; it will be \(pastTense.lowercased()) unless this attempt delivers it."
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
        let pairs = custom.removed.map { [$0.rawValue] } + custom.written.map { [$0.name.rawValue, $0.value] }
        url = arguments[.newURL]
        headers = pairs.isEmpty ? nil : pairs
        credential = arguments[.newCredential]
        newKey = arguments.has(.newKey) ? true : nil
    }
}
