import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension Option {
    fileprivate static let follow = Option("location", short: "L", "Follow redirects. No secret goes to another origin")
}

extension Command {
    static let fetch = Command(
        name: "fetch", operands: .one("TARGET"), summary: "GET through the cache and print the body",
        details: [
            """
            When the server is out of reach, the stored copy is printed and standard error says that it is stale. \
            Exits 1 on a 4xx or 5xx answer, and 75 if there is neither an answer nor a usable copy.
            """
        ],
        groups: [
            OptionGroup([.include, .offline, .output, .credential, .follow]),
            OptionGroup(
                "The request, as with curl (data needs -G)",
                [.request, .header, .get] + CurlData.options + [.user, .userAgent, .referer, .cookie, .pathAsIs]),
            OptionGroup("So that curl's command lines carry over", Option.curlHabits.filter { $0 != .location }),
        ],
        examples: ["netqueue fetch shop:/products", "netqueue fetch --offline -o prices.json shop:/prices"]
    ) { arguments in
        let limit = try arguments.timeLimit()
        try Output.checkWritable(arguments[.output])
        let request = try await CurlRequest(arguments)
        guard request.job.method == .get, request.job.body.length == 0 else {
            throw InputError("fetch only GETs; add -G to put data in the query, or use `netqueue send --wait`")
        }
        for warning in request.warnings { warn(warning) }
        return try await within(limit, else: Failure(.notNow, "the time of --max-time is up")) {
            let response = try await finalResponse(to: request.job, arguments)
            if let remark = response.staleness { warn(remark) }
            try await toleratingClosedOutput { try await printFetched(response, arguments) }
            guard response.status < 400 else { throw Failure(.failed, "the server answered \(response.status)") }
            return .done
        }
    }

    @MainActor
    private static func finalResponse(to first: Submission, _ arguments: Arguments) async throws -> RawResponse {
        var request = first
        for _ in 0...10 {
            var headers = request.headers
            if request.options.publicOnly { headers[JobOption.publicOnly.header] = "true" }
            let response = try await arguments.daemon.fetch(
                request.target, headers: headers, credential: request.options.credential,
                offline: arguments.has(.offline))
            let status = response.status
            guard [301, 302, 303, 307, 308].contains(status), let location = response.headers[.location] else {
                return response
            }
            guard arguments.has(.follow) else {
                if !arguments.has(.include) { warn("the server answered \(status), a redirect; -L follows it") }
                return response
            }
            try request.redirect(to: location)
        }
        throw Failure(.failed, "the server redirected more than 10 times")
    }

    @MainActor
    private static func printFetched(_ response: RawResponse, _ arguments: Arguments) async throws {
        if response.status >= 400, arguments.has(.fail) { return }
        let output = try Output.open(arguments[.output])
        if arguments.has(.include) {
            var head = Array("HTTP/1.1 \(response.status)\r\n".utf8)
            for header in response.headers {
                header.appendLine(to: &head)
                head += "\r\n".utf8
            }
            try await output.write(body: RawBody(Data(head + "\r\n".utf8)))
        }
        try await output.write(body: response.body, meter: Meter("Fetching", unless: arguments.has(.silent)))
    }
}

extension Submission {
    /// Another origin gets neither the credential nor any header that could hold a secret.
    mutating func redirect(to location: String) throws {
        let next: RawURL
        do {
            if case .origin(let origin) = target.base {
                next = try RawURL(origin: origin, target: target.path).resolving(location)
            } else {
                next = try RawURL(location)
            }
        } catch {
            throw Failure(.failed, "cannot follow the server's redirect: \(error)")
        }
        if target.base != .origin(next.origin) {
            headers.removeAll { !$0.name.hasPrefix("Accept") && $0.name != .userAgent }
            options.credential = nil
        }
        target = JobTarget(next)
    }
}

extension RawResponse {
    /// Says so if the daemon's entry in `Cache-Status`, the last, has no lifetime left (RFC 9211, section 2.4).
    var staleness: String? {
        let parameters = headers["Cache-Status"]?.fields(separatedBy: ",").last?.fields(separatedBy: ";").map(\.trimmed)
        guard parameters?.contains(where: { $0.hasPrefix("ttl=-") }) == true else { return nil }
        let age = headers["Age"].flatMap { Int(digits: $0.utf8) }.map { ", \(Duration.seconds($0).roughText) old" }
        return "this is a stale copy from the cache\(age ?? "")"
    }
}
