import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension Command {
    static let export = Command(
        name: "export", summary: "Print jobs as JSON Lines",
        details: [
            """
            Without a filter: the unfinished and the failed jobs. Keys, order, options and dependencies are kept. \
            Headers and URLs are not masked, so a file made by -o is readable only by you.
            """
        ],
        groups: [.filters, OptionGroup(options: [.saveTo])],
        examples: ["netqueue export -o backlog.jsonl"]
    ) { arguments in
        var filter = try arguments.filter()
        if arguments.has(.allJobs), filter.states.isEmpty { filter.states = Set(JobState.allCases) }
        let jobs = try await arguments.daemon.export(filter)
        try await Output.writing(to: arguments[.saveTo], isPrivate: true) {
            try await $0.write(body: jobs, meter: ProgressMeter("Exporting"))
        }
    }

    static let importFile = Command(
        name: "import", operands: .one("FILE", completes: .file), summary: "Queue the jobs in a JSON Lines file",
        details: [
            """
            A line needs only url. It may have method, headers, one of body, body_base64 and json, and the job \
            options of send, with underscores. Known keys are skipped. If a line is bad, nothing is imported. A FILE \
            named - is standard input.
            """
        ],
        examples: ["netqueue import backlog.jsonl"]
    ) { arguments in
        let file = try InputFile(arguments.operands.first ?? "-").streamed
        let reply = try await ProgressMeter.during("Importing") { meter in
            try await arguments.daemon.importJobs(file) { meter?.show($0.sent, of: $0.totalToSend) }
        }
        try arguments.print(reply) { count in
            let skipped = count.skipped == 0 ? "" : "; skipped \(count.skipped.grouped) already known"
            return ["Imported \(count.imported.pluralized("job"))\(skipped)."]
        }
    }
}
