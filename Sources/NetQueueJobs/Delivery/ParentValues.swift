import FoundationEssentials
import NetQueueCore
import NetQueueSystem

// Reading values from the responses of a job's parents, and putting them into its request.
extension GroupCommitter {
    fileprivate static let ifMatch: Header.Name = "If-Match"

    /// Fills in the placeholders and tokens that `options` call for. Throws `InputError` if a value cannot be had.
    func fillValues(in request: inout RawRequest, options: JobOptions, bodySize: Int) async throws {
        if options.fillsTextPlaceholders, let parent = options.after {
            try await fillPlaceholders(in: &request, bodySize: bodySize, from: parent)
        } else if !options.substitutions.isEmpty {
            try await substitute(options.substitutions, in: &request, bodySize: bodySize)
        }
        if let earlier = options.ifMatchAfter, request.headers.contains(Self.ifMatch),
            let tag = try await read({ try $0.entityTag(after: earlier) })
        {
            request.headers[Self.ifMatch] = tag
        }
    }

    private func fillPlaceholders(in request: inout RawRequest, bodySize: Int, from parent: JobID) async throws {
        let isSearched = Placeholders.apply(toBodyOf: request.headers, size: bodySize)
        let body = isSearched ? try await request.body.collect(upTo: Limits.storedResponse) : Data()
        let isInBody = try await BlockingExecutor.compute(bytes: body.count) { Placeholders.occur(in: body) }
        guard isInBody || Placeholders.occur(in: request.url.target.utf8) else { return }

        let placeholders = try await withResponse(of: parent) { try await self.placeholders(from: $0, $1, of: parent) }
        let filled = try await BlockingExecutor.compute(bytes: body.count + placeholders.size) {
            [target = request.url.target] in
            (target: try placeholders.fill(target: target), body: isInBody ? try placeholders.fill(json: body) : nil)
        }
        request.url.target = filled.target
        if let body = filled.body { request.body = RawBody(body) }
    }

    private func substitute(_ substitutions: [Substitution], in request: inout RawRequest, bodySize: Int) async throws {
        var values: [(substitution: Substitution, value: JSON)] = []
        var size = 0
        for substitution in substitutions {
            let value = try await value(for: substitution)
            size += value.encoded().count
            guard size <= Limits.storedResponse else {
                throw InputError("the values that it needs are over the limit of \(Limits.storedResponse.asByteSize)")
            }
            values.append((substitution, value))
        }
        let isSearched = TokenRewriter.applies(toBodyOf: request.headers, size: bodySize)
        let body = isSearched ? try await request.body.collect(upTo: Limits.storedResponse) : nil
        request = try await BlockingExecutor.compute(bytes: size + (body?.count ?? 0)) { [values, request] in
            let rewriter = TokenRewriter(values)
            var filled = request
            filled.url.target = try rewriter.rewrite(target: request.url.target)
            filled.headers = try rewriter.rewrite(headers: request.headers)
            if let body { filled.body = RawBody(try rewriter.rewrite(body: body, headers: request.headers)) }
            return filled
        }
    }

    /// Throws `InputError` if the value is not there.
    fileprivate func value(for substitution: Substitution) async throws -> JSON {
        do {
            return try await value(at: substitution.source, inResponseOf: substitution.job)
        } catch let error as InputError where substitution.fallsBackToLocation {
            let location = try? await value(at: .header(.location), inResponseOf: substitution.job).string
            guard let id = location.flatMap(Substitution.lastSegment(ofLocation:)) else { throw error }
            let number = substitution.token.allBytes { $0.isDigit } ? Int(id) : nil
            return number.map { JSON($0) } ?? .string(id)
        }
    }

    private func value(at source: Substitution.Source, inResponseOf job: JobID) async throws -> JSON {
        try await withResponse(of: job) { response, payload in
            switch source {
            case .header(let name):
                let missing = InputError("the response of job \(job), which it follows, has no \(name.rawValue) header")
                return .string(try payload.headers()[name].orThrow(missing))
            case .pointer(let pointer):
                let values = try await placeholders(from: response, payload, of: job)
                return try await BlockingExecutor.compute(bytes: values.size) { try values.value(at: pointer) }
            }
        }
    }

    private func withResponse<Value>(of parent: JobID, _ use: (QueuedJob.Response, Payload) async throws -> Value)
        async throws -> Value
    {
        do {
            let (job, payload) = try await read { (try $0.job(parent), try $0.store.payload(.response, of: parent)) }
            // A job that was accepted after its parent had joined a batch could take the value of another record.
            guard job.lastBatch?.count ?? 1 == 1 else {
                throw InputError("job \(parent), which it follows, went in a batch, and has no response of its own")
            }
            return try await use(
                job.response.orThrow(QueueError.noResponse(parent)), payload.orThrow(RecordError.damaged))
        } catch  where error is QueueError || error as? RecordError == .damaged {
            throw InputError("the response of job \(parent), which it follows, is no longer there")
        }
    }

    private func placeholders(from response: QueuedJob.Response, _ payload: Payload, of parent: JobID) async throws
        -> Placeholders
    {
        guard !response.isTruncated else {
            throw InputError("the response of job \(parent), which it follows, was cut short")
        }
        func load() async throws -> RawBody { try await traits.spool.load(response.body, from: payload) }
        guard response.body.size > BlockingExecutor.largeInput, response.body.place != .dropped else {
            return try Placeholders(response: Array(await load().collect(upTo: BlockingExecutor.largeInput)))
        }
        return try await ParentResponseCache.shared.placeholders(from: response.body, load: load)
    }
}

extension JobStateMachine {
    /// How many undelivered writes in a row are passed over in search of a tag.
    private static let maxTagSteps = 256

    /// The `ETag` that a resource has after a job. If the job changed nothing, it is the one that the job expected.
    fileprivate func entityTag(after id: JobID) throws -> String? {
        var expected: String?
        var next = Optional(id)
        for _ in 0..<Self.maxTagSteps {
            guard let job = try next.flatMap(find) else { break }
            let didWrite = job.stateAsParent == .delivered && job.response?.status ?? 400 < 400
            let headers = try? store.payload(didWrite ? .response : .request, of: job.id)?.headers()
            if didWrite { return headers?[.eTag] ?? expected }
            expected = headers?[GroupCommitter.ifMatch] ?? expected
            next = job.options.ifMatchAfter
        }
        return expected
    }
}

extension JobQueue {
    /// The `If-Match` that a job would be sent with if its `ifMatchAfter` were this job, which has ended.
    package func entityTag(after id: JobID) async throws -> String? {
        try await committer.read { try $0.entityTag(after: id) }
    }

    /// The value that a substitution stands for. Throws `InputError` if its job has not been delivered with it.
    package func value(for substitution: Substitution) async throws -> JSON {
        guard try await committer.read({ try $0.find(substitution.job)?.stateAsParent }) == .delivered else {
            throw InputError("job \(substitution.job) has not been delivered")
        }
        return try await committer.value(for: substitution)
    }

    /// A job's request with the values of its delivered parents filled in, and those parents dropped from its options.
    /// Throws `InputError` if a value cannot be had.
    package func filledRequest(of id: JobID) async throws -> StoredMessage {
        var message = try await committer.message(.request, of: id)
        let job = message.job
        guard job.options.hasParents else { return message }
        let awaited = try await committer.read { machine in
            Set(job.waits.contains(.parent) ? try machine.awaitedParents(of: job.options).map(\.id) : [])
        }
        var delivered = job.options
        delivered.mapParents { awaited.contains($0) ? nil : $0 }
        let url = RawURL(origin: Origin(isSecure: false, host: ""), target: job.path)
        var request = RawRequest(job.method, url, headers: message.headers, body: message.body)
        try await committer.fillValues(in: &request, options: delivered, bodySize: job.body.size)
        message.job.options.mapParents { awaited.contains($0) ? $0 : nil }
        message.job.path = request.url.target
        message.headers = request.headers
        message.body = request.body
        return message
    }
}
