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
