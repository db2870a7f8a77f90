import NetQueueArguments
import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension Command {
    static let link = Command(
        name: "link", operands: .optional("MODE", completes: .words(NetworkLink.Mode.allCases.map(\.rawValue))),
        summary: "Show whether the link is metered, or set it",
        details: [
            "MODE is metered, unmetered or auto. It applies to every destination, and outlasts a restart of the "
                + "daemon. Under auto, the default, the link is metered when NetworkManager says or guesses so.",
            "The bytes that are shown are those sent and received while the link was metered.",
        ],
        examples: ["netqueue link", "netqueue link metered"]
    ) { arguments in
        let mode = try arguments.operands.first.map { try NetworkLink.Mode(word: $0, "mode") }
        try arguments.print(await arguments.daemon.link(settingTo: mode)) { $0.lines }
    }
}
