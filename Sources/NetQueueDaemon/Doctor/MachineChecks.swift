import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

/// The doctor's checks of files and of the clock. They block.
struct MachineChecks: Sendable {
    typealias Check = DoctorReport.Check

    private static let clockTolerance = Duration.seconds(300)

    let paths: DaemonPaths
    let socket: String
    let running: Configuration

    func socketAccess() -> Check {
        guard let file = Self.status(of: socket) else {
            return .failed("socket", "\(socket) is gone, so nobody new can connect", cure: "Restart the daemon.")
        }
        let detail = "\(socket) has mode \(Self.mode(of: file))"
        guard file.st_mode & S_IWOTH == 0 else {
            return .failed(
                "socket", detail + ", which makes every user an operator",
                cure: "Close it to others", command: "chmod o-rwx \(socket.shellWord)")
        }
        let group = file.st_mode & S_IWGRP == 0 ? "" : " and group \(file.st_gid)"
        return .passed("socket", detail + ", for user \(file.st_uid)" + group)
    }

    func stateFolder() -> Check {
        let folder = paths.stateFolder
        guard let file = Self.status(of: folder), access(folder, W_OK) == 0 else {
            return .failed(
                "state", "\(folder) is gone, or cannot be written",
                cure: "See that its disk is mounted for writing, and that it belongs to user \(geteuid()). "
                    + "Then restart the daemon.")
        }
        let detail = "\(folder) has mode \(Self.mode(of: file))"
        return file.st_mode & 0o077 == 0
            ? .passed("state", detail)
            : .failed(
                "state", detail + ", so others can look in", cure: "Make it private",
                command: "chmod 700 \(folder.shellWord)")
    }

    func configuration() -> Check {
        let (name, path) = ("configuration", paths.configuration)
        let stored: Configuration
        do {
            stored = try paths.loadConfiguration()
        } catch {
            return .failed(
                name, "\(error)",
                cure: "The daemon would not start again. Mend the file, then",
                command: "netqueued --check-config --config \(path.shellWord)")
        }
        guard stored.file != nil else { return .passed(name, "there is no \(path), so the defaults apply") }
        if let file = Self.status(of: path), file.st_mode & S_IFMT == S_IFREG, file.st_mode & S_IWOTH != 0 {
            return .failed(
                name, "every user can change \(path), and so run programs as the daemon",
                cure: "Close it to others", command: "chmod o-w \(path.shellWord)")
        }
        guard stored.storage == running.storage else {
            return .failed(
                name, "[storage] in \(path) is not what the daemon started with",
                cure:
                    "Restart the daemon. Jobs do not follow a change of backend: export them first, and import them after."
            )
        }
        return .passed(name, "\(path) is valid")
    }

    /// A clock that is behind shows in files that were written later than it reads.
    func clock(storeFolder: String?) -> Check {
        let now = Date()
        let folder = storeFolder ?? paths.stateFolder
        let written = ((try? Files.names(in: folder)) ?? []).compactMap { Self.status(of: folder + "/" + $0) }
        return Self.clock(
            reading: now, lastWrite: written.map { Date(timeIntervalSince1970: Double($0.st_mtim.tv_sec)) }.max())
    }

    static func clock(reading now: Date, lastWrite: Date?) -> Check {
        let reading = "it reads \(RFC3339.format(now))"
        func wrong(_ how: String) -> Check {
            .failed(
                "clock", "\(reading), \(how)", cure: "Certificates and --at depend on it. Have it set from the network",
                command: "sudo timedatectl set-ntp true")
        }
        guard now >= QueueClock.earliestPlausibleDate else { return wrong("and has not been set") }
        let lag = Duration.milliseconds((lastWrite ?? now).milliseconds - now.milliseconds)
        return lag > clockTolerance
            ? wrong("\(lag.roughText) before the store was last written") : .passed("clock", reading)
    }

    /// Whether a program is there to be run, by its path or on `PATH`.
    static func canRun(_ program: String) -> Bool {
        let folders = (ProcessInfo.processInfo.environment["PATH"] ?? "/bin:/usr/bin").fields(separatedBy: ":")
        let candidates = program.contains("/") ? [program] : folders.map { $0 + "/" + program }
        return candidates.contains { access($0, X_OK) == 0 && status(of: $0).map { $0.st_mode & S_IFMT } == S_IFREG }
    }

    private static func status(of path: String) -> stat? {
        var status = stat()
        return stat(path, &status) == 0 ? status : nil
    }

    private static func mode(of file: stat) -> String { "0" + String(file.st_mode & 0o777, radix: 8) }
}
