import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

/// `GET /v1/doctor`: looks the installation over, and gives the cure for each fault. It changes nothing.
struct Doctor: Sendable {
    typealias Check = DoctorReport.Check

    let services: Services

    func report() async throws -> DoctorReport {
        async let upstreams = upstreams()
        let machine = MachineChecks(paths: services.paths, socket: services.socketPath, running: services.configuration)
        let folder = services.queue.traits.folder
        var checks = try await services.disk.run {
            [
                machine.socketAccess(), machine.stateFolder(), machine.configuration(),
                machine.clock(storeFolder: folder),
            ]
        }
        checks += try await storage()
        if let program = services.configuration.notify.command.first {
            checks.append(try await notify(program))
        }
        return DoctorReport(checks: checks + (await upstreams))
    }

    private func storage() async throws -> [Check] {
        let inspection = StoreInspection(queue: services.queue)
        let status: StatusView
        do { status = try await services.status() } catch { return [inspection.unreadable(error)] }
        func trouble(_ name: String, kinds: String...) -> Check? {
            status.problems.first { kinds.contains($0.kind) }.map { Check(name, failingWith: $0) }
        }
        let room = "jobs take \(status.storage.size.asByteSize) of \(status.storage.maxSize.asByteSize)"
        let free = status.storage.diskFree.map { "\($0.asByteSize) is free, and " } ?? ""
        let disk = trouble("disk", kinds: "low_disk", "full") ?? .passed("disk", free + room)
        if let failure = status.problems.first(where: { $0.kind == "storage" }) {
            return [disk, inspection.failure(failure.cause)]
        }
        let jobs = try await inspection.run()
        return [disk, jobs.ok ? trouble("store", kinds: "loss") ?? jobs : jobs]
    }

    private func notify(_ program: String) async throws -> Check {
        let cure = "Mend [notify] in \(services.paths.configuration), or the program, and reload."
        guard try await services.disk.run({ MachineChecks.canRun(program) }) else {
            return .failed("notify", "\(program) is missing, or the daemon may not run it", cure: cure)
        }
        return services.notifier.lastFailure.map { .failed("notify", $0, cure: cure) }
            ?? .passed("notify", "runs \(program)")
    }

    private func upstreams() async -> [Check] {
        await withTaskGroup(of: Check.self) { group in
            for upstream in services.queue.settings.upstreams.values { group.addTask { await check(upstream) } }
            return await group.reduce(into: [Check]()) { $0.append($1) }.sorted { $0.name < $1.name }
        }
    }

    /// Connects as a job would, after the upstream's probe if it has one, and sends nothing.
    private func check(_ upstream: Upstream) async -> Check {
        let (name, origin) = ("upstream \(upstream.name)", upstream.url.origin)
        var request = RawRequest(.head, upstream.url)
        request.transfer = upstream.delivery.transfer
        (request.transfer.connectsOnly, request.transfer.usesFreshConnection) = (true, true)
        do {
            _ = try await services.transport.send(request)
        } catch {
            let failure = error as? RequestError
            return .failed(name, "\(origin): \(failure?.message ?? "\(error)")", cure: cure(for: failure?.kind))
        }
        if let credential = upstream.credential, services.credentials[credential]?.origins.covers(origin) != true {
            return .failed(
                name, "\(origin) can be reached, but the credential \(credential.quoted) is not set for it",
                cure: "Set it, with the secret on standard input",
                command: "netqueue credential set \(credential.shellWord) "
                    + "--origin \(origin.description.shellWord) --bearer")
        }
        return .passed(name, "\(origin) can be reached")
    }

    private func cure(for kind: RequestError.Kind?) -> String {
        let file = services.paths.configuration
        return switch kind {
        case .untrusted?:
            "Check the clock, and whether the network wants a sign-in. For a private certificate, set ca_file in \(file)."
        case .portal?: "Sign in to the network in a browser, or correct the probe in \(file)."
        case .forbiddenAddress?: "Set public_only = false for this upstream in \(file)."
        case .local?: "Check ca_file, client_cert and client_key in \(file)."
        default: "Check the network and the server, and the url and any proxy in \(file)."
        }
    }
}

extension DoctorReport.Check {
    fileprivate init(_ name: String, failingWith problem: StatusView.Problem) {
        self = .failed(name, problem.cause, cure: problem.cure)
        command = problem.command
    }
}
