import NetQueueArguments
import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension Command {
    static let send = Command(
        name: "send", operands: .one("TARGET"), summary: "Queue a request and print its id",
        details: [
            """
            TARGET is an http or https URL, or NAME:/path under a configured upstream. Once the id is printed, the \
            job is on disk and its files may be deleted. A file named - is standard input.
            """,
            "A DURATION is a number and ms, s, m, h or d.",
        ],
        groups: [
            OptionGroup(
                title: "The request, as with curl",
                options: [.request, .header] + CurlData.options + [.form, .formString, .uploadFile]
                    + Option.requestOptions),
            OptionGroup(title: "The job", options: Option.jobOptions),
            OptionGroup(title: "The result (a response needs --wait)", options: [.wait] + Option.resultOptions),
            OptionGroup(
                title: "No effect, so that curl's command lines carry over",
                options: Option.redirecting + Option.ignored),
        ],
        examples: [
            #"netqueue send --json '{"sku":7}' --lane till https://shop.example/sales"#,
            "netqueue send -F photo=@site.jpg --wait shop:/photos",
            "netqueue send --upload tus -T clip.mp4 https://files.example/files/",
            "netqueue send --download https://updates.example/firmware.img",
            "netqueue send --replace ping --expire 10m https://monitor.example/ping",
        ]
    ) { arguments in
        let deadline = try arguments.timeLimit().map { ContinuousClock.now + $0 }
        let request = try await CurlRequest(arguments)
        let output = try CurlOutput(arguments, for: request.job)
        for warning in request.warnings { warn(warning) }
        if output.needsResponse, !arguments.has(.wait), !arguments.has(.silent) {
            warn("without --wait there is no response for -i, -D or -w to show")
        }
        try await output.withWriteOut {
            let receipt = try await submit(request.job, arguments)
            let id = receipt.value.id
            var failure: CommandError?
            do {
                guard arguments.has(.wait) else {
                    return try await Output.writing(to: output.path) {
                        try arguments.wantsJSON ? $0.write(json: receipt.json) : $0.write("\(id)\n")
                    }
                }
                let job = try await arguments.waitForEnd(of: id, timeout: deadline.map { $0 - .now })
                failure = job.value.failure
                try await ignoringClosedOutput {
                    let truncation = try await printOutcome(of: job, to: output, arguments)
                    if let truncation, failure != nil { warn(truncation.message) }
                    failure = failure ?? truncation
                }
            } catch  where !(error is OutputClosed) {
                throw CommandError(error, afterQueueing: id)
            }
            if let failure { throw failure }
        }
    }

    @MainActor
    private static func submit(_ job: NewJob, _ arguments: Arguments) async throws -> DaemonClient.Reply<Receipt> {
        let timeout = CommandError(
            .tryLater, "the time of --max-time was up before the daemon confirmed the job",
            hint: job.options.key.map(CommandError.resubmitHint))
        return try await withTimeLimit(arguments.timeLimit(), else: timeout) {
            let meter = ProgressMeter("Queueing", unless: arguments.hidesProgress)
            defer { meter?.clear() }
            do {
                return try await arguments.daemon.submit(job) { meter?.show($0.sent, of: $0.totalToSend) }
            } catch let refusal as DaemonRefusal {
                throw await CommandError(refusal, from: arguments.daemon)
            }
        }
    }

    /// Prints an ended job's response. If that is truncated, nothing is printed and the error for it is returned.
    @MainActor
    private static func printOutcome(
        of reply: DaemonClient.Reply<JobView>, to output: CurlOutput, _ arguments: Arguments
    ) async throws -> CommandError? {
        let id = reply.value.id
        let state = reply.value.state
        let isAnswered = reply.value.response != nil && (state == .delivered || state == .failed)
        if isAnswered {
            let job = try await arguments.daemon.job(id, reveal: true).value
            let lines = (job.response?.headers ?? []).filter { $0.count == 2 }.map { Header(Header.Name($0[0]), $0[1]) }
            output.received(status: job.response?.status ?? 0, headers: Headers(lines), from: job.url)
        }
        if arguments.wantsJSON {
            if isAnswered { try await output.dumpHeads() }
            try await Output.writing(to: output.path) { try $0.write(json: reply.json) }
        } else if isAnswered {
            var response = try await arguments.daemon.response(of: id)
            response.status = reply.value.response?.status ?? response.status
            if response.isTruncated, !output.discardsBody {
                try await output.dumpHeads()
                let subject = state == .delivered ? "job \(id) was delivered, but its response" : "the response"
                return response.truncationError(subject, of: id)
            }
            try await output.print(response, hasFailed: state == .failed)
        }
        return nil
    }
}
