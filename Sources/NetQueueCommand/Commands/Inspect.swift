import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension Command {
    static let list = Command(
        name: "list", summary: "List jobs, oldest first",
        details: ["On a terminal, columns are cut to fit. With --json, each job is one line."],
        groups: [.filters, OptionGroup(options: [.limit, .reveal])],
        examples: ["netqueue list --state failed --destination https://shop.example"]
    ) { arguments in
        let filter = try arguments.filter()
        var remaining = try arguments.number(.limit) ?? .max
        guard remaining > 0 else { throw InputError("--limit must be at least 1") }
        var cursor: String?
        var listing = PagedListing(isJSON: arguments.wantsJSON)
        while remaining > 0 {
            let page = try await arguments.daemon.jobs(
                filter, limit: min(remaining, 1000), cursor: cursor, reveal: arguments.has(.reveal))
            try listing.print(page, key: "jobs") { JobList.table($0.jobs, now: Date()) }
            cursor = page.value.next
            remaining = cursor == nil ? 0 : remaining - page.value.jobs.count
        }
        listing.noteIfEmpty(filter.isEmpty ? "No jobs." : "No jobs match.")
    }

    static let show = Command(
        name: "show", operands: .one("ID"), summary: "Show a job, its request and its attempts",
        details: ["Header values and query values are masked unless you add --reveal."],
        groups: [OptionGroup(options: [.reveal, .curl, .body])],
        examples: ["netqueue show k3f9x2m7qa1d5 --curl --reveal"]
    ) { arguments in
        let id = try arguments.jobID()
        if arguments.has(.body) {
            let body = try await arguments.daemon.requestBody(of: id)
            return try await Output.standard.write(body: body, meter: ProgressMeter("Reading"))
        }
        let reply = try await arguments.daemon.job(id, reveal: arguments.has(.reveal))
        if arguments.has(.curl) {
            try await printCurlCommand(for: reply.value, arguments)
        } else {
            try arguments.print(reply) { JobDetail(job: $0, now: Date(), width: Output.standard.width).lines }
        }
    }

    static let response = Command(
        name: "response", operands: .one("ID"), summary: "Print the body of a job's last response",
        details: [
            """
            A pipe or a file gets it byte for byte. On a terminal, control characters are written out. If the \
            response was cut, it prints nothing and exits 1.
            """
        ],
        groups: [OptionGroup(options: [.saveTo, .partial])]
    ) { arguments in
        let id = try arguments.jobID()
        let response = try await arguments.daemon.response(of: id)
        if response.isTruncated, !arguments.has(.partial) {
            throw response.truncationError("the response to job \(id)", of: id)
        }
        try await Output.writing(to: arguments[.saveTo]) {
            try await $0.write(body: response.body, meter: ProgressMeter("Reading"))
        }
    }

    static let wait = Command(
        name: "wait", operands: .one("ID"), summary: "Wait until a job has ended",
        details: ["Exits 0 if it is delivered, and 1 if it failed or was cancelled. It outlasts a daemon's restart."],
        groups: [OptionGroup(options: [.timeout])],
        examples: ["netqueue wait k3f9x2m7qa1d5 --timeout 5m"]
    ) { arguments in
        let timeout = try arguments.duration(.timeout)
        let reply = try await arguments.waitForEnd(of: arguments.jobID(), timeout: timeout)
        try await ignoringClosedOutput {
            try arguments.print(reply) { $0.state == .delivered ? [$0.headline] : [] }
        }
        if let failure = reply.value.failure { throw failure }
    }

    /// Prints a curl command that sends the same request as the job. A body over 16 KiB is piped in from the daemon.
    @MainActor
    private static func printCurlCommand(for job: JobView, _ arguments: Arguments) async throws {
        var body = CurlCommand.Body.bytes(Data())
        if job.bodySize > 16 << 10 {
            let socket = arguments[.socket].map { "--socket \($0.shellWord) " } ?? ""
            body = .input(from: "netqueue \(socket)show --body \(job.id)")
        } else if job.bodySize > 0 {
            body = .bytes(try await arguments.daemon.requestBody(of: job.id).collect(upTo: job.bodySize))
        }
        let stored = (job.headers ?? []).map { Header(Header.Name($0.first ?? ""), $0.dropFirst().joined()) }
        let headers = stored.filter { $0.name != .idempotencyKey } + [Header(.idempotencyKey, job.key)]
        let command = CurlCommand(HTTPMethod(rawValue: job.method), job.url, headers: headers, body: body)
        try Output.standard.write(command.text(wrapped: true) + "\n")
        let isMasked = job.url.contains(Header.mask) || headers.contains { $0.value == Header.mask }
        if isMasked, !arguments.has(.reveal) { warn("\(Header.mask) is a masked value; --reveal shows it") }
        if let name = job.credential { warn("the credential \(name.quoted) is left out; it never leaves the daemon") }
    }
}
