import NetQueueCore
import NetQueueJobs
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
            return try await WatchSession.run(with: arguments.daemon)
        }
        let reply = try await arguments.daemon.status()
        try await ignoringClosedOutput {
            let output = Output.standard
            try arguments.print(reply) {
                let status = $0.withSocket(arguments.daemon.socket)
                return StatusSummary(status: status, width: output.width, foldsCommands: output.isTerminal).lines
            }
        }
        if arguments.has(.check), !reply.value.problems.isEmpty { throw CommandError(.failed) }
    }

    static let doctor = Command(
        name: "doctor", summary: "Check the installation, and say how to mend it",
        details: [
            """
            Checks the socket and its permissions, the configuration, the disk, the store, the clock, an \
            encrypted store's key and each configured upstream. Exits 1 if a check fails, and 69 if no daemon answers.
            """
        ]
    ) { arguments in
        let daemon = arguments.daemon
        var report = DoctorReport(checks: [.passed("daemon", "answers at \(daemon.socket)")])
        var status = ExitStatus.done
        do {
            report.checks += try await ProgressMeter.during("Checking") { _ in
                try await versionCheck(of: daemon) + daemon.doctor().value.checks
            }
            if report.checks.contains(where: { !$0.ok }) { status = .failed }
        } catch let error as DaemonUnreachable {
            report.checks = [.failed("daemon", error.summary, cure: error.cure)]
            status = .noDaemon
        } catch let refusal as DaemonRefusal {
            report.checks = [
                .failed("daemon", refusal.description, cure: "Its log may say more", command: "journalctl -u netqueued")
            ]
            status = .failed
        }
        try await ignoringClosedOutput { [report] in
            let output = Output.standard
            try arguments.wantsJSON
                ? output.write(json: WireCoding.encode(report))
                : output.print(report.lines(width: output.width, socket: daemon.socket))
        }
        if status != .done { throw CommandError(status) }
    }

    static let events = Command(
        name: "events", summary: "Follow changes to jobs and destinations",
        details: ["One line for each change, with its time in UTC. Exits 69 when the daemon stops."],
        examples: [#"netqueue events --json | jq 'select(.state == "failed")'"#]
    ) { arguments in
        var events = try await arguments.daemon.events()
        if Output.error.isTerminal { Output.error.note(TextLine("Following changes. Ctrl-C stops.", .faint)) }
        while let event = try await events.next() { try arguments.print(event) { [$0.line] } }
        throw CommandError(.noDaemon, "the daemon has stopped")
    }

    /// Compares versions. Empty if the status request fails, as with a broken store; the daemon's checks then say why.
    private static func versionCheck(of daemon: DaemonClient) async throws -> [DoctorReport.Check] {
        let version: String
        do { version = try await daemon.status().value.version } catch is DaemonRefusal { return [] }
        if version == netqueueVersion { return [.passed("version", version)] }
        return [
            .failed(
                "version", "the daemon is \(version), and this command is \(netqueueVersion)",
                cure: "Restart the daemon after an upgrade", command: "sudo systemctl restart netqueued")
        ]
    }
}

extension EventView {
    var line: TextLine {
        let time = TextLine(CivilTime(at).clock, .faint)
        if type == "gap" { return "\(time)  \("some events were missed", .warning)" }
        if let progress, let id {
            return [time, TextLine(type, .accent).padded(to: 9), "\(id.description)", "\(progress.summary)"].joined(
                by: "  ")
        }
        let word = state ?? type
        let label = JobState(rawValue: word)?.label ?? DestinationState(rawValue: word)?.label ?? TextLine(word)
        let details: [String?] = [
            id?.description, origin, group.map { "[\($0)]" }, lane.map { "lane " + $0 }, status.map(String.init),
            reason?.rawValue, error,
        ]
        return ([time, label.padded(to: 9)] + details.compactMap { $0.map { TextLine($0) } }).joined(by: "  ")
    }
}

extension DoctorReport {
    func lines(width: Int, socket: String? = nil) -> [TextLine] {
        let nameWidth = min(24, checks.map { TextLine($0.name).width }.max() ?? 0)
        let indent = 6 + nameWidth + 2
        let rows = checks.flatMap { check -> [TextLine] in
            let passed = check.warning == true ? TextLine("WARN", .warning) : TextLine("ok", .good)
            let mark = check.ok ? passed : TextLine("FAIL", .bad)
            let start = (mark.padded(to: 6) + TextLine(check.name).truncated(to: nameWidth)).padded(to: indent)
            let cure = Cure(check.cure ?? "", command: check.command, socket: socket)
            let command = cure.commandLines(width: .max).indented(by: 2)
            let text = [check.detail, cure.advice].flatMap { $0.lines(width: width - indent) } + command
            return text.hanging(after: start)
        }
        let failures = checks.count { !$0.ok }
        let warnings = checks.count { $0.warning == true }
        let passed: TextLine =
            warnings == 0 ? "All is well." : "No check failed, with \(warnings.pluralized("warning"))."
        return rows + ["", failures == 0 ? passed : "\(failures.pluralized("check") + " failed.", .strong)"]
    }
}
