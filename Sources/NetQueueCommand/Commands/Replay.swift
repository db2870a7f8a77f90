import NetQueueArguments
import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension Command {
    /// The ids must fit in the target of one request.
    private static let maxReplayIDs = 400

    static let replay = Command(
        name: "replay", operands: Operands(synopsis: "[ID...]", count: 0...Int.max),
        summary: "Send delivered jobs again, after the server has lost data",
        details: [
            "Name the jobs by their ids, or choose them with filters. Each lane goes in its first order, and each "
                + "job with its first key.",
            "A batch goes again whole. An at-most-once job goes only if it is named by its id. A job that a later one "
                + "has replaced is skipped. If a job's body is gone, it is named and the command exits 1.",
        ],
        groups: [
            OptionGroup(title: "Filters", options: Option.filters(byTime: "delivered")),
            OptionGroup(options: [.newKey, .dryRun]),
        ],
        examples: ["netqueue replay --since 6h --destination shop"]
    ) { arguments in
        let filter = try arguments.filterUnlessIDs(for: "replay") ?? JobFilter()
        let ids = try arguments.operands.map(JobID.init(operand:))
        guard ids.count <= maxReplayIDs else {
            throw InputError("replay takes at most \(maxReplayIDs) ids; name the oldest first, as with xargs -n")
        }
        let options = ReplayOptions(renewsKeys: arguments.has(.newKey), isDryRun: arguments.has(.dryRun))
        let reply = try await ProgressMeter.during("Finding jobs") { _ in
            try await arguments.daemon.replay(ids, or: filter, options)
        }
        try await ignoringClosedOutput { try arguments.print(reply) { $0.lines(isDryRun: options.isDryRun) } }
        let lost = reply.value.skipped.first { $0.reason == .bodyGone }?.count ?? 0
        guard lost > 0, !options.isDryRun else { return }
        throw CommandError(
            .failed, "\(lost.pluralized("job")) could not be replayed",
            hint: "To keep the bodies of later jobs, set keep_bodies = true under [storage].")
    }
}

extension ReplayReport {
    fileprivate func lines(isDryRun: Bool) -> [TextLine] {
        let heading: TextLine = "\(isDryRun ? "Would replay" : "Replaying") \(replayed.pluralized("job"))."
        return [heading]
            + skipped.flatMap { group -> [TextLine] in
                let more = group.count - group.ids.count
                return ["\(isDryRun ? "Would skip" : "Skipped") \(group.count.pluralized("job")): \(group.reason.text)"]
                    + (group.reason.isListed ? group.ids.map { "  \($0.description)" } : [])
                    + (group.reason.isListed && more > 0 ? [TextLine("  and \(more.grouped) more", .faint)] : [])
            }
    }
}

extension ReplayReport.SkipReason {
    fileprivate var text: String {
        switch self {
        case .bodyGone: "the body is no longer kept"
        case .atMostOnce: "at most once, so replayed only by id"
        case .superseded: "replaced by a later job"
        case .gotError: "the caller got an error from the server"
        case .parentSkipped: "following a job that was skipped, so replayed only by id"
        }
    }

    /// Whether an operator may have to do something about each such job.
    fileprivate var isListed: Bool { self != .superseded && self != .gotError }
}
