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
        groups: [OptionGroup([.watch, .check])],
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

    static let doctor = Command(
        name: "doctor", summary: "Check the installation, and say how to mend it",
        details: [
            """
            Checks the socket and its permissions, the configuration, the disk, the store, the clock and each \
            configured upstream. Exits 1 if a check fails, and 69 if no daemon answers.
            """
        ]
    ) { arguments in
        let daemon = arguments.daemon
        var report = DoctorReport(checks: [])
        var status = ExitStatus.done
        do {
            let version = try await daemon.status().value.version
            report.checks = [.reached(socket: daemon.socket), .comparing(daemonVersion: version)]
            report.checks += try await Meter.during("Checking") { _ in try await daemon.doctor().value.checks }
            if report.checks.contains(where: { !$0.ok }) { status = .failed }
        } catch let error as DaemonUnreachable {
            report.checks = [DoctorReport.Check(failing: "daemon", error.summary, cure: error.cure)]
            status = .noDaemon
        } catch let refusal as DaemonRefusal {
            let cure = "Its log may say more: `journalctl -u netqueued`."
            report.checks.append(DoctorReport.Check(failing: "daemon", refusal.description, cure: cure))
            status = .failed
        }
        try await toleratingClosedOutput { [report] in
            let output = Output.standard
            try arguments.wantsJSON
                ? output.write(json: WireCoding.encode(report)) : output.print(report.lines(width: output.width))
        }
        return status
    }
}

extension DoctorReport.Check {
    fileprivate init(failing name: String, _ detail: String, cure: String) {
        self.init(name: name, ok: false, detail: detail)
        self.cure = cure
    }

    fileprivate static func reached(socket: String) -> Self {
        Self(name: "daemon", ok: true, detail: "answers at \(socket)")
    }

    fileprivate static func comparing(daemonVersion version: String) -> Self {
        if version == netqueueVersion { return Self(name: "version", ok: true, detail: version) }
        return Self(
            failing: "version", "the daemon is \(version), and this command is \(netqueueVersion)",
            cure: "Restart the daemon after an upgrade: `sudo systemctl restart netqueued`.")
    }
}
