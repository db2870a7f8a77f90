import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueCredentials
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

private typealias Check = DoctorReport.Check

/// Serves `GET /v1/doctor`: checks the installation, and gives the cure for each fault. It changes nothing.
struct Doctor: Sendable {
    private static let clockTolerance = Duration.seconds(300)

    let components: DaemonComponents
    let socket: String
    private var paths: DaemonPaths { components.paths }

    func report() async throws -> DoctorReport {
        async let upstreams = upstreams()
        var checks = try await components.disk.run { [socketAccess(), stateFolder(), configuration(), clock()] }
        checks += try await storage()
        let encrypts = components.configuration.storage.encrypt
        if let check = await components.key?.check(encrypts: encrypts, paths: paths) { checks.append(check) }
        if let program = components.configuration.notify.command.first { checks.append(try await notify(program)) }
        return DoctorReport(checks: checks + (await upstreams))
    }

    private func storage() async throws -> [Check] {
        let inspection = StoreInspection(queue: components.queue)
        let status: StatusView
        do { status = try await components.status() } catch { return [inspection.unreadable(error)] }
        func failedCheck(_ name: String, kinds: String...) -> Check? {
            status.problems.first { kinds.contains($0.kind) }.map { problem in
                var check = Check.failed(name, problem.cause, cure: problem.cure)
                check.command = problem.command
                return check
            }
        }
        let usage = "jobs take \(status.storage.size.asByteSize) of \(status.storage.maxSize.asByteSize)"
        let free = status.storage.diskFree.map { "\($0.asByteSize) is free, and " } ?? ""
        let disk = failedCheck("disk", kinds: "low_disk", "full") ?? .passed("disk", free + usage)
        if let failure = status.problems.first(where: { $0.kind == "storage" }) {
            return [disk, inspection.failure(failure.cause)]
        }
        let jobs = try await inspection.run()
        return [disk, jobs.ok ? failedCheck("store", kinds: "loss") ?? jobs : jobs]
    }

    private func notify(_ program: String) async throws -> Check {
        let cure = "Mend [notify] in \(paths.configuration), or the program, and reload."
        guard try await components.disk.run({ Self.canRun(program) }) else {
            return .failed("notify", "\(program) is missing, or the daemon may not run it", cure: cure)
        }
        return components.notifier.lastFailure.map { .failed("notify", $0, cure: cure) }
            ?? .passed("notify", "runs \(program)")
    }

    private func upstreams() async -> [Check] {
        await withTaskGroup(of: Check.self) { group in
            for upstream in components.queue.settings.upstreams.values { group.addTask { await check(upstream) } }
            return await group.reduce(into: [Check]()) { $0.append($1) }.sorted { $0.name < $1.name }
        }
    }

    /// Opens a connection as a job would, after the upstream's probe if it has one, but sends no request on it.
    private func check(_ upstream: Upstream) async -> Check {
        let name = "upstream \(upstream.name)"
        let origin = upstream.url.origin
        var request = RawRequest(.head, upstream.url)
        request.transfer = upstream.delivery.transfer
        request.transfer.connectsOnly = true
        request.transfer.usesFreshConnection = true
        do {
            _ = try await RequestExecutor(transport: components.transport).send(request)
        } catch {
            let failure = error as? RequestError
            return .failed(name, "\(origin): \(failure?.message ?? "\(error)")", cure: cure(for: failure?.kind))
        }
        if let credential = upstream.credential, components.credentials[credential]?.origins.covers(origin) != true {
            return .failed(
                name, "\(origin) can be reached, but the credential \(credential.quoted) is not set for it",
                cure: "Set it, with the secret on standard input",
                command: "netqueue credential set \(credential.shellWord) "
                    + "--origin \(origin.description.shellWord) --bearer")
        }
        return .passed(name, "\(origin) can be reached")
    }

    private func cure(for kind: RequestError.Kind?) -> String {
        let file = paths.configuration
        return switch kind {
        case .untrusted?:
            "Check the clock, and whether the network wants a sign-in. For a private certificate, set ca_file in \(file)."
        case .portal?: "Sign in to the network in a browser, or correct the probe in \(file)."
        case .forbiddenAddress?: "Set public_only = false for this upstream in \(file)."
        case .local?: "Check ca_file, client_cert and client_key in \(file)."
        default: "Check the network and the server, and the url and any proxy in \(file)."
        }
    }

    // MARK: Files and the clock. These checks block, so they run off the event loop.

    private func socketAccess() -> Check {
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

    private func stateFolder() -> Check {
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

    private func configuration() -> Check {
        let name = "configuration"
        let path = paths.configuration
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
        guard stored.storage == components.configuration.storage else {
            return .failed(
                name, "[storage] in \(path) is not what the daemon started with",
                cure: "Restart the daemon. Jobs do not follow a change of backend: export them first, "
                    + "and import them after.")
        }
        return .passed(name, "\(path) is valid")
    }

    /// Detects a clock that is behind by comparing it with the modification times of the store's files.
    private func clock() -> Check {
        let folder = components.queue.traits.folder ?? paths.stateFolder
        let now = Date()
        let files = ((try? Files.names(in: folder)) ?? []).compactMap { Self.status(of: folder + "/" + $0) }
        let lastWrite = files.map { Date(timeIntervalSince1970: Double($0.st_mtim.tv_sec)) }.max()
        let reading = "it reads \(RFC3339.format(now))"
        func wrong(_ how: String) -> Check {
            .failed(
                "clock", "\(reading), \(how)", cure: "Certificates and --at depend on it. Have it set from the network",
                command: "sudo timedatectl set-ntp true")
        }
        guard now >= QueueClock.earliestPlausibleDate else { return wrong("and has not been set") }
        let lag = Duration.milliseconds((lastWrite ?? now).milliseconds - now.milliseconds)
        return lag > Self.clockTolerance
            ? wrong("\(lag.roughText) before the store was last written") : .passed("clock", reading)
    }

    /// Whether `program` is an executable file, given by its path or found on `PATH`.
    private static func canRun(_ program: String) -> Bool {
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

/// The doctor's check of the store. It reads back the unfinished and failed jobs, and verifies their checksums and
/// index entries. It reads a page at a time, so that new jobs are accepted in between.
private struct StoreInspection {
    /// The check starts at the oldest job and stops after this long, even if jobs remain.
    private static let timeLimit = Duration.seconds(20)
    private static let maxNamedJobs = 10

    let queue: JobQueue

    func run() async throws -> Check {
        let deadline = ContinuousClock.now + Self.timeLimit
        var filter = JobFilter()
        filter.states = [.waiting, .held, .failed]
        var checked = 0
        var damaged = [JobID]()
        var cursor = Optional(0)
        do {
            pages: while let after = cursor {
                let page = try await queue.jobs(matching: filter, after: after, limit: 250)
                guard try await queue.hasIndexed(page.jobs) else { return failure("an index has lost some jobs") }
                for job in page.jobs {
                    // One page of large bodies can take far longer than the limit.
                    guard ContinuousClock.now < deadline else { break pages }
                    checked += 1
                    if try await !isIntact(job) { damaged.append(job.id) }
                }
                cursor = page.next
            }
        } catch  where !(error is CancellationError) {
            return unreadable(error)
        }
        let extent = (cursor == nil ? "" : "the oldest ") + checked.counting("job")
        guard damaged.isEmpty else {
            let named = damaged.prefix(Self.maxNamedJobs)
            let which = named.count < damaged.count ? "the first \(named.count)" : "them"
            return .failed(
                "store", "checked \(extent), and found \(damaged.count) damaged",
                cure: "Check the disk, and send them again from their source. To drop \(which)",
                command: "netqueue remove " + named.map(\.description).joined(separator: " "))
        }
        let warning = queue.traits.isTransient ? "; it keeps nothing across a restart" : ""
        return .passed("store", "\(queue.traits.backend): checked \(extent), and found no damage" + warning)
    }

    func unreadable(_ error: any Error) -> Check { failure("it cannot be read: \(error)") }

    /// A failed check for the store as a whole. The cure differs for a shared database and for local files.
    func failure(_ detail: String) -> Check {
        guard queue.traits.peerChanges == nil else {
            return .failed(
                "store", detail,
                cure: "Check the database server, the network, and url in [storage]. Work then resumes by itself.")
        }
        return .failed(
            "store", detail, cure: "Check the disk. Then save the jobs, to import them into a new state folder",
            command: "netqueue export -o jobs.jsonl")
    }

    private func isIntact(_ job: QueuedJob) async throws -> Bool {
        guard !job.isDamaged else { return false }
        do {
            _ = try await queue.message(.request, of: job.id)
        } catch QueueError.noSuchJob, QueueError.gone {
            // It has been delivered or removed meanwhile.
        } catch RecordError.damaged {
            return false
        }
        return true
    }
}
