import NetQueueCore
import NetQueueWire

extension Command {
    static let status = Command(
        name: "status", summary: "Show what is queued, what is stuck, and what to do",
        details: [
            """
            In the live view, the arrow keys choose a job and Enter shows all of it. r retries it, c cancels it, h \
            holds or releases it, and p pauses or resumes its destination; P does that for all. f flushes, Tab \
            changes which jobs are listed, s shows every problem with its cure, and q quits.
            """
        ],
        groups: [OptionGroup(options: [.watch, .check])],
        examples: ["netqueue status --watch", "netqueue status --check >/dev/null || page-me"]
    ) { arguments in
        if arguments.has(.watch) {
            guard !arguments.has(.check), !arguments.wantsJSON else {
                throw InputError("--watch does not go with --check or --json; scripts can follow `netqueue events`")
            }
            try await WatchSession.run(with: arguments.daemon)
            return .done
        }
        let reply = try await arguments.daemon.status()
        try await toleratingClosedOutput {
            let output = Output.standard
            try arguments.print(reply) {
                let status = $0.addressing(socket: arguments.daemon.socket)
                return StatusSummary(status: status, width: output.width, foldsCommands: output.isTerminal).lines
            }
        }
        return arguments.has(.check) && !reply.value.problems.isEmpty ? .failed : .done
    }

    static let events = Command(
        name: "events", summary: "Follow changes to jobs and destinations",
        details: ["One line for each change, with its time in UTC. Exits 69 when the daemon stops."],
        examples: [#"netqueue events --json | jq 'select(.state == "failed")'"#]
    ) { arguments in
        var events = try await arguments.daemon.events()
        if Output.error.isTerminal { Output.error.note(Line("Following changes. Ctrl-C stops.", .faint)) }
        while let event = try await events.next() { try arguments.print(event) { [$0.line] } }
        throw Failure(.noDaemon, "the daemon has stopped")
    }
}
