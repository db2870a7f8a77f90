import NetQueueCore
import NetQueueWire

extension Command {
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
        var report = DoctorReport(checks: [.passed("daemon", "answers at \(daemon.socket)")])
        var status = ExitStatus.done
        do {
            report.checks += try await Meter.during("Checking") { _ in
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
        try await toleratingClosedOutput { [report] in
            let output = Output.standard
            try arguments.wantsJSON
                ? output.write(json: WireCoding.encode(report))
                : output.print(report.lines(width: output.width, socket: daemon.socket))
        }
        return status
    }

    /// Empty if the daemon has no status to give, as when its store fails. Its own checks then say why.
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
