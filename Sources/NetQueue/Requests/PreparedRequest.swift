import FoundationEssentials
import NetQueueSystem

/// A request with its parts applied to its client's settings. `Client` and `RequestQueue` use it to build the
/// `RawRequest`, and then to turn the response into a typed result.
struct PreparedRequest<Value: Sendable>: Sendable {
    private let request: Request<Value>
    var settings: RequestSettings

    init(_ endpoint: some Endpoint<Value>, over settings: RequestSettings) throws {
        request = endpoint.mergedRequest
        self.settings = settings
        do {
            try request.parts.apply(to: &self.settings)
            try self.settings.placeParameters(for: request.method)
        } catch {
            throw RequestError.buildFailure(error)
        }
    }

    /// Builds the URL, encodes the body and opens its files.
    func raw() async throws -> RawRequest {
        var raw = try await rawWithPlaceholders()
        guard (try? Placeholder.extract(from: &raw))?.isEmpty == true else {
            throw RequestError(.invalidRequest, "a placeholder is filled in only by a queue, so enqueue this request")
        }
        return raw
    }

    func rawWithPlaceholders() async throws -> RawRequest {
        do {
            let query = settings.query.entries.urlEncoded
            let url = try request.path.url(under: settings.base, version: settings.version, query: query)
            var raw = RawRequest(request.method, url, headers: Headers(settings.headers.entries.map(\.value)))
            raw.transfer = settings.transfer
            raw.cachePolicy = settings.cachePolicy
            raw.identity = settings.identity(sending: raw.headers)
            if !raw.headers.contains(.accept), let type = request.parser.accepts(settings.coding) {
                raw.headers.append(Header(.accept, type.rawValue))
            }
            if let body = settings.body {
                let encoded = try await body.encode(Body.EncodingContext(coding: settings.coding, headers: raw.headers))
                raw.body = encoded.content
                if !raw.headers.contains(.contentType) { raw.headers.append(.contentType(encoded.type)) }
            }
            if !request.method.isSafe { raw.writeEffects = try writeEffects() }
            try raw.validate()
            let headerBytes = raw.headers.reduce(0) { $0 + $1.name.rawValue.utf8.count + $1.value.utf8.count + 4 }
            try check(raw.url.target.utf8.count, of: "the path and query", against: Limits.target)
            try check(headerBytes, of: "the headers", against: Limits.headers)
            try check(raw.body.length ?? 0, of: "the body", against: Limits.requestBody)
            return raw
        } catch {
            throw RequestError.buildFailure(error)
        }
    }

    private func writeEffects() throws -> WriteEffects? {
        let statuses = settings.job.successOn + settings.checks.expectedBeyondSuccess
        return WriteEffects(
            stalePaths: try settings.stalePaths.map(settings.prefix), successStatuses: statuses.filter { $0 >= 400 })
    }

    /// Sends the request through the pipeline, and reads its result.
    func send(_ raw: RawRequest) async throws -> Response<Value> {
        // Only a request with a deadline pays for the closure and the tasks.
        if settings.deadline != nil {
            var unbounded = self
            unbounded.settings.deadline = nil
            return try await settings.withinDeadline { [unbounded] in try await unbounded.send(raw) }
        }
        var response = try await (settings.executor ?? settings.pipeline.makeExecutor()).send(raw)
        return try read(await response.collect(upTo: settings.pipeline.bodyLimit, answering: raw))
    }

    /// Checks a response and parses its body.
    func read(_ response: Response<Data>) throws(RequestError) -> Response<Value> {
        try settings.checks.run(on: response, coding: settings.coding)
        do {
            return response.with(value: try request.parser.parse(response, settings.coding))
        } catch {
            throw RequestError(decoding: Value.self, from: response, failedWith: error)
        }
    }

    private func check(_ size: Int, of what: String, against limit: Int) throws(InputError) {
        if size > limit { throw InputError("\(what) would take \(size) bytes, over the limit of \(limit.asByteSize)") }
    }
}

extension RequestError {
    /// The error for a request that could not be built.
    static func buildFailure(_ error: any Error) -> any Error {
        switch error {
        case is RequestError, is CancellationError: error
        case is SystemError: RequestError(.local, "\(error)")
        case EncodingError.invalidValue(_, let context):
            RequestError(.invalidRequest, "cannot encode \(context.codingPath.keyPath()): \(context.debugDescription)")
        default: RequestError(.invalidRequest, "\(error)")
        }
    }

    /// Attaches the request to an error from the pipeline. The errors of an app's own middleware pass unchanged.
    static func addingContext(_ error: any Error, request: RawRequest) -> any Error {
        if error is SystemError || error is InputError {
            return RequestError(.local, "\(error)", request: request, mayHaveBeenSent: true)
        }
        guard var error = error as? RequestError else { return error }
        error.request = error.request ?? request
        return error
    }
}
