import FoundationEssentials
import NetQueueSystem
import NetQueueWire

extension Submission {
    init(_ request: RawRequest, settings: Settings, client: Client) throws {
        var headers = request.headers
        if let header = headers.first(where: { $0.name.hasPrefix(JobOption.headerPrefix) }) {
            throw InputError("the header \(header.name) is reserved; use QueueOptions")
        }
        var options = settings.job
        options.key = options.key ?? headers[.idempotencyKey]
        headers[.idempotencyKey] = nil
        if options.lane == nil, settings.usesClientLane { options.lane = client.jobName }
        options.label = JobTag.label(client: client.jobName)
        // The queue must take for a success what the request itself would.
        options.successOn += (300..<600).filter(settings.checks.expects)
        try options.validate()
        self.init(request.method, JobTarget(request.url), headers: headers, body: request.body, options: options)
    }
}

extension Client {
    /// The name as lanes, identities and errors have it. These reach logs, and a base URL's path may hold a secret.
    var jobName: String {
        let digest = Digest(of: Data(name.utf8))
        if givenName == nil, let base = settings.base, base.origin.host.utf8.count < 200 {
            return base.origin.description + (base.path == "/" ? "" : "#\(digest.description.prefix(16))")
        }
        let fits = (1...Limits.name).contains(name.utf8.count) && name == name.printable.trimmed
        return fits ? name : "client-\(digest)"
    }
}
