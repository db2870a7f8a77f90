import FoundationEssentials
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
                "The request, as with curl",
                [.request, .header] + CurlData.options
                    + [.form, .formString, .uploadFile, .get, .user, .userAgent, .referer, .cookie, .pathAsIs]),
            OptionGroup("The job", Option.jobOptions),
            OptionGroup("The result", [.wait, .output]),
            OptionGroup("So that curl's command lines carry over", Option.curlHabits),
        ],
        examples: [
            #"netqueue send --json '{"sku":7}' --lane till https://shop.example/sales"#,
            "netqueue send -F photo=@site.jpg --wait shop:/photos",
            "netqueue send --replace ping --expire 10m https://monitor.example/ping",
        ]
    ) { arguments in
        let started = ContinuousClock.now
        let limit = try arguments.timeLimit()
        try Output.checkWritable(arguments[.output])
        let request = try await CurlRequest(arguments)
        for warning in request.warnings { warn(warning) }

        let late = Failure(
            .notNow, "the time of --max-time was up before the daemon confirmed the job",
            hint: request.job.options.key.map(Failure.resubmitting))
        let receipt = try await within(limit, else: late) {
            let meter = Meter("Queueing", unless: arguments.has(.silent))
            defer { meter?.clear() }
            return try await arguments.daemon.submit(request.job) { meter?.show($0.sent, of: $0.totalToSend) }
        }
        let id = receipt.value.id
        let job: DaemonClient.Reply<JobView>
        do {
            guard arguments.has(.wait) else {
                let output = try Output.open(arguments[.output])
                try arguments.wantsJSON ? output.write(json: receipt.json) : output.write("\(id)\n")
                return .done
            }
            job = try await arguments.waitForEnd(of: id, timeout: limit.map { $0 - started.duration(to: .now) })
            try await toleratingClosedOutput { [job] in try await printOutcome(of: job, arguments) }
        } catch  where !(error is OutputClosed) {
            throw Failure(error, afterQueueing: id)
        }
        if let failure = job.value.failure { throw failure }
        return .done
    }

    @MainActor
    private static func printOutcome(of reply: DaemonClient.Reply<JobView>, _ arguments: Arguments) async throws {
        let job = reply.value
        if arguments.wantsJSON { return try Output.open(arguments[.output]).write(json: reply.json) }
        let isWanted = job.state == .delivered || (job.state == .failed && !arguments.has(.fail))
        if isWanted, job.response != nil { try await arguments.printResponse(of: job.id, to: arguments[.output]) }
    }
}

extension Failure {
    /// Whatever goes wrong once the job is stored must name it, or a script would send a second one.
    fileprivate init(_ error: any Error, afterQueueing id: JobID) {
        let cause = Failure(error)
        self.init(
            cause.status == .noDaemon ? .noDaemon : .failed, "job \(id) is queued, but \(cause.message)",
            hint: "Do not send it again. See `netqueue show \(id)`.")
    }
}
