import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension Command {
    static let list = Command(
        name: "list", summary: "List jobs, oldest first",
        details: ["On a terminal, columns are cut to fit. With --json, each job is one line."],
        groups: [OptionGroup("Filters", Option.filters), OptionGroup([.limit, .reveal])],
        examples: ["netqueue list --state failed --destination https://shop.example"]
    ) { arguments in
        let filter = try arguments.filter()
        var remaining = try arguments.number(.limit) ?? .max
        guard remaining > 0 else { throw InputError("--limit must be at least 1") }
        var cursor: String?
        var table = PagedGrid(width: Output.standard.size?.columns)
        while remaining > 0 {
            let page = try await arguments.daemon.jobs(
                filter, limit: min(remaining, 1000), cursor: cursor, reveal: arguments.has(.reveal))
            if arguments.wantsJSON {
                try arguments.printLines(of: "jobs", in: page)
            } else {
                try Output.standard.print(table.lines(of: JobList.grid(page.value.jobs, now: Date())))
            }
            cursor = page.value.next
            remaining = cursor == nil ? 0 : remaining - page.value.jobs.count
        }
        if table.isEmpty, !arguments.wantsJSON { Output.error.note(filter.isEmpty ? "No jobs." : "No jobs match.") }
        return .done
    }

    static let show = Command(
        name: "show", operands: .one("ID"), summary: "Show a job, its request and its attempts",
        details: ["Header values and query values are masked unless you add --reveal."],
        groups: [OptionGroup([.reveal, .curl, .body])],
        examples: ["netqueue show k3f9x2m7qa1d5 --curl --reveal"]
    ) { arguments in
        let id = try arguments.jobID()
        if arguments.has(.body) {
            try await Output.standard.write(body: arguments.daemon.requestBody(of: id), meter: Meter("Reading"))
            return .done
        }
        let reply = try await arguments.daemon.job(id, reveal: arguments.has(.reveal))
        if arguments.has(.curl) {
            try await printCurlCommand(for: reply.value, arguments)
        } else {
            try arguments.print(reply) { JobDetail(job: $0, now: Date(), width: Output.standard.width).lines }
        }
        return .done
    }

    static let response = Command(
        name: "response", operands: .one("ID"), summary: "Print the body of a job's last response",
        details: ["A pipe or a file gets it byte for byte. On a terminal, control characters are written out."],
        groups: [OptionGroup([.saveTo])]
    ) { arguments in
        try await arguments.printResponse(of: arguments.jobID(), to: arguments[.saveTo])
        return .done
    }

    static let wait = Command(
        name: "wait", operands: .one("ID"), summary: "Wait until a job has ended",
        details: ["Exits 0 if it is delivered, and 1 if it failed or was cancelled. It outlasts a daemon's restart."],
        groups: [OptionGroup([.timeout])],
        examples: ["netqueue wait k3f9x2m7qa1d5 --timeout 5m"]
    ) { arguments in
        let timeout = try arguments.duration(.timeout)
        let reply = try await arguments.waitForEnd(of: arguments.jobID(), timeout: timeout)
        try await toleratingClosedOutput {
            try arguments.print(reply) { $0.state == .delivered ? [$0.headline] : [] }
        }
        if let failure = reply.value.failure { throw failure }
        return .done
    }

    @MainActor
    private static func printCurlCommand(for job: JobView, _ arguments: Arguments) async throws {
        let isSmall = (1...JobAsCurl.inlineLimit).contains(job.bodySize)
        let body = isSmall ? try await arguments.daemon.requestBody(of: job.id).collect(upTo: job.bodySize) : nil
        let command = JobAsCurl(job: job, body: body, socket: arguments[.socket])
        try Output.standard.write(command.text + "\n")
        if command.isMasked, !arguments.has(.reveal) { warn("\(Header.mask) is a masked value; --reveal shows it") }
        if let name = job.credential { warn("the credential \(name.quoted) is left out; it never leaves the daemon") }
    }
}

extension JobID {
    /// Text that cannot be an id is simply a job that does not exist.
    init(operand text: String) throws {
        guard let id = JobID(text.trimmed) else { throw Failure(.failed, "there is no job \(text.quoted)") }
        self = id
    }
}

extension Arguments {
    func jobID() throws -> JobID { try JobID(operand: operands.first ?? "") }

    func filter() throws -> JobFilter {
        var filter = JobFilter()
        for (option, value) in given where option != .everything && Option.filters.contains(option) {
            // To the daemon an empty filter is none, so an unset shell variable would select every job.
            guard !value.trimmed.isEmpty else { throw InputError("\(option.flag) is empty") }
            try filter.set(option.name, to: String(decoding: value, as: UTF8.self))
        }
        return filter
    }

    /// Waits, showing on a terminal what the job is waiting for.
    func waitForEnd(of id: JobID, timeout: Duration?) async throws -> DaemonClient.Reply<JobView> {
        let meter = Meter("Waiting for \(id)", unless: has(.silent))
        defer { meter?.clear() }
        return try await daemon.waitForEnd(
            of: id, timeout: timeout, justSubmitted: has(.wait), interval: .seconds(meter == nil ? 30 : 1)
        ) {
            meter?.show(Line($0.note ?? $0.state.rawValue))
        }
    }

    @MainActor
    func printResponse(of id: JobID, to path: String?) async throws {
        let response = try await daemon.response(of: id)
        try await Output.open(path).write(body: response.body, meter: Meter("Reading", unless: has(.silent)))
        if response.headers.contains("Netqueue-Truncated") {
            warn("the response was cut at the limit of \(Limits.storedResponse.asByteSize)")
        }
    }
}

extension JobView {
    /// How a command that waited for this job ends, unless it was delivered.
    var failure: Failure? {
        let why = (reason.map { " (\($0.rawValue))" } ?? "") + (note.map { ": \($0)" } ?? "")
        return switch state {
        case .delivered: nil
        case .failed: Failure(.failed, "job \(id) failed\(why)", hint: "See `netqueue show \(id)`.")
        case .cancelled: Failure(.failed, "job \(id) was cancelled\(why)")
        case .waiting, .running, .held:
            Failure(.notNow, "job \(id) is still \(state)\(why)", hint: "It stays queued. See `netqueue wait \(id)`.")
        }
    }
}
