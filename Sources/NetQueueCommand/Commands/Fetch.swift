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
            """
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
                let (response, server) = try await finalResponse(
                    to: request.job, redirectLimit: redirectLimit, output, arguments)
                if let warning = response.staleWarning { warn(warning) }
                let failure = response.headers[.netqueueFailure] ?? (response.status >= 400 ? response.summary : nil)
                do {
                    try await ignoringClosedOutput {
                        try await output.print(response, hasFailed: failure != nil)
                    }
                } catch let error as ResponseInterrupted {
                    throw CommandError(.tryLater, "the response from \(server) broke off: \(error.cause)")
                } catch let error as RequestError {
                    throw CommandError(error.isOutOfReach ? .tryLater : .failed, "from \(server), \(error.message)")
                }
                if let failure { throw CommandError(.failed, failure) }
            }
        }
    }

    /// Fetches, follows redirects if -L is given, and returns the last response with the server that it came from.
    @MainActor
    private static func finalResponse(
        to first: NewJob, redirectLimit: Int, _ output: CurlOutput, _ arguments: Arguments
    ) async throws -> (response: RawResponse, server: JobTarget.Base) {
        var request = first
        while true {
            var headers = request.headers
            if request.options.publicOnly { headers[JobOption.publicOnly.header] = "true" }
            let response = try await arguments.daemon.fetch(
                request.target, method: request.method, headers: headers, credential: request.options.credential,
                offline: arguments.has(.offline))
            let status = response.status
            output.received(status: status, headers: response.headers, from: request.target.description)
            guard [301, 302, 303, 307, 308].contains(status), let location = response.headers[.location],
                !response.headers.contains(.netqueueFailure)
            else {
                return (response, request.target.base)
            }
            guard arguments.has(.follow) else {
                let showsStatus = [.include, .head, .dumpHeader, .writeOut].contains(where: arguments.has)
                if !showsStatus { warn("the server answered \(status), a redirect; -L follows it") }
                return (response, request.target.base)
            }
            guard output.summary.redirects < redirectLimit else {
                throw CommandError(.failed, "the server redirected more than \(redirectLimit.counting("time"))")
            }
            try request.redirect(to: location)
            for option in [Option.protocols, .redirectProtocols] where !arguments.allows(request.target, by: option) {
                throw CommandError(.failed, "\(option.flag) does not allow the redirect to \(request.target.base)")
            }
            output.redirected(to: request)
        }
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
