import NetQueueArguments
import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension Command {
    static let fetch = Command(
        name: "fetch", operands: .one("TARGET"), summary: "GET through the cache and print the body",
        details: [
            """
            When the server is out of reach, the stored copy is printed and standard error says that it is stale. \
            Exits 1 on a 4xx or 5xx answer or one that a rule calls a failure, and 75 if there is neither a whole \
            answer nor a usable copy. A file is replaced only by a whole body.
            """,
            """
            A body that breaks off is resumed, until three tries in a row have made no lasting progress. A later fetch \
            carries on from what this one got.
            """,
        ],
        groups: [
            OptionGroup(options: [.offline, .credential, .follow, .maxRedirects, .redirectProtocols]),
            OptionGroup(
                title: "The request, as with curl (data needs -G)",
                options: [.request, .header] + CurlData.options + Option.requestOptions),
            OptionGroup(title: "The result", options: Option.resultOptions),
            OptionGroup(title: "No effect, so that curl's command lines carry over", options: Option.ignored),
        ],
        examples: ["netqueue fetch shop:/products", "netqueue fetch --offline -o prices.json shop:/prices"]
    ) { arguments in
        let limit = try arguments.timeLimit()
        // For curl, -1 means no limit. It means 50 here, so that a redirect loop still ends.
        let redirectLimit = try arguments[.maxRedirects] == "-1" ? 50 : arguments.number(.maxRedirects) ?? 10
        let request = try await CurlRequest(arguments)
        guard [.get, .head].contains(request.job.method), request.job.body.length == 0 else {
            throw InputError("fetch only GETs; add -G to put data in the query, or use `netqueue send --wait`")
        }
        let output = try CurlOutput(arguments, for: request.job)
        for warning in request.warnings { warn(warning) }
        try await output.withWriteOut {
            try await withTimeLimit(limit, else: CommandError(.tryLater, "the time of --max-time is up")) {
                try await Fetch(request.job, redirectLimit: redirectLimit, output, arguments).run()
            }
        }
    }
}

/// One run of `netqueue fetch`: its request, with the redirects and the resumptions that follow from it.
@MainActor
private final class Fetch {
    private let first: NewJob
    private let redirectLimit: Int
    private let output: CurlOutput
    private let arguments: Arguments
    /// Where the latest response came from.
    private var target: JobTarget
    /// The redirects are followed again for each resumption, since a signed URL may expire, but are printed only once.
    private var hasAnswer = false

    init(_ request: NewJob, redirectLimit: Int, _ output: CurlOutput, _ arguments: Arguments) {
        first = request
        target = request.target
        self.redirectLimit = redirectLimit
        self.output = output
        self.arguments = arguments
    }

    func run() async throws {
        do {
            guard first.method == .get, !first.headers.contains("Range") else {
                return try await print(ResumingDownload.Answer(finalResponse(adding: [:])), to: nil)
            }
            let file = try output.plainFile.map {
                try DownloadFile(path: $0, url: first.target.description, headers: first.headers)
            }
            let download = ResumingDownload(
                isInterruption: {
                    $0 is ResponseInterrupted || (502...504).contains(($0 as? DaemonRefusal)?.status ?? 0)
                },
                canStartAgain: output.canPrintAgain, send: finalResponse)
            try await ResumingDownload.run(download, from: file?.open()) { try await print($0, to: file) }
        } catch let error as ResponseInterrupted {
            throw CommandError(.tryLater, "the response from \(target.base) broke off: \(error.cause)")
        } catch let error as RequestError where hasAnswer {
            throw CommandError(error.isOutOfReach ? .tryLater : .failed, "from \(target.base), \(error.message)")
        }
    }

    private func print(_ answer: ResumingDownload.Answer, to file: DownloadFile?) async throws {
        let response = answer.response
        output.received(status: response.status, headers: response.headers, from: target.description)
        let showsStatus = [.include, .head, .dumpHeader, .writeOut].contains(where: arguments.has)
        if response.followableLocation != nil, !showsStatus {
            warn("the server answered \(response.status), a redirect; -L follows it")
        }
        if let warning = response.staleWarning { warn(warning) }
        let failure = response.headers[.netqueueFailure] ?? (response.status >= 400 ? response.summary : nil)
        if let file, answer.offset > 0 || (response.status == 200 && failure == nil) {
            try await output.save(answer, to: file)
        } else {
            try await ignoringClosedOutput { try await self.output.print(response, hasFailed: failure != nil) }
        }
        if let failure { throw CommandError(.failed, failure) }
    }

    /// Fetches, follows redirects if -L is given, and returns the last response.
    private func finalResponse(adding added: Headers) async throws -> RawResponse {
        var request = first
        for _ in 0...redirectLimit {
            var headers = request.headers
            for header in added { headers[header.name] = header.value }
            if request.options.publicOnly { headers[JobOption.publicOnly.header] = "true" }
            var response = try await arguments.daemon.fetch(
                request.target, method: request.method, headers: headers, credential: request.options.credential,
                offline: arguments.has(.offline))
            target = request.target
            guard arguments.has(.follow), let location = response.followableLocation else {
                if response.staleWarning != nil { response.source = .stale }
                if target != first.target, case .origin(let origin) = target.base {
                    response.redirectedTo = RawURL(origin: origin, target: target.path)
                }
                hasAnswer = true
                return response
            }
            if !hasAnswer {
                output.received(status: response.status, headers: response.headers, from: target.description)
                if output.summary.redirects == redirectLimit { break }
            }
            try request.redirect(to: location)
            for option in [Option.protocols, .redirectProtocols] where !arguments.allows(request.target, by: option) {
                throw CommandError(.failed, "\(option.flag) does not allow the redirect to \(request.target.base)")
            }
            if !hasAnswer { output.redirected(to: request) }
        }
        throw CommandError(.failed, "the server redirected more than \(redirectLimit.counting("time"))")
    }
}

extension RawResponse {
    /// The `Location` of a redirect, unless a rule calls the response a failure.
    fileprivate var followableLocation: String? {
        [301, 302, 303, 307, 308].contains(status) && !headers.contains(.netqueueFailure) ? headers[.location] : nil
    }
}

extension NewJob {
    /// Follows a redirect. Another origin gets neither the credential nor any header that could hold a secret.
    mutating func redirect(to location: String) throws {
        let next: RawURL
        do {
            if case .origin(let origin) = target.base {
                next = try RawURL(origin: origin, target: target.path).resolving(location)
            } else {
                next = try RawURL(location)
            }
        } catch {
            throw CommandError(.failed, "cannot follow the server's redirect: \(error)")
        }
        if target.base != .origin(next.origin) {
            headers.removeAll { !$0.name.hasPrefix("Accept") && $0.name != .userAgent }
            options.credential = nil
        }
        target = JobTarget(next)
    }
}
