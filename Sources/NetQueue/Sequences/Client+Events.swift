extension Client {
    /// The server-sent events that a request is answered with, as they arrive.
    ///
    ///     for try await event in client.events(Request<Void>("feed")) { print(event.data) }
    ///
    /// When the connection ends or cannot be made, the request is sent again with `Last-Event-ID`. The sequence ends at
    /// a 204, or when its task is cancelled. Any other answer that is not an event stream is thrown. A POST or
    /// PATCH is sent again only if it has an `Idempotency-Key`.
    public func events(_ endpoint: some Endpoint) -> LiveSequence<ServerSentEvent> {
        let request = endpoint.map { _ in () }
        return LiveSequence { EventSource(client: self, endpoint: request) }
    }
}

/// Connects, reads events and reconnects, as `EventSource` does in the HTML Standard, section 9.2.3.
private actor EventSource: SequenceSource {
    private static let mediaType = "text/event-stream"
    private static let lastEventIDHeader: Header.Name = "Last-Event-ID"
    private static let defaultRetry = Duration.seconds(3)
    /// Tries that fail in a row back off within this range, unless the server asked for a longer wait. No wait is
    /// shorter, so that `retry: 0` cannot make a busy loop.
    private static let backoff = Duration.milliseconds(100)...Duration.seconds(30)

    private let client: Client
    private let endpoint: Request<Void>
    private var connection: (chunks: RawBody.AsyncIterator, parser: EventStreamParser)?
    /// Nil before the first connection, for which the request's own header stands.
    private var lastEventID: String?
    private var retry = defaultRetry
    /// How many tries in a row have found the server out of reach.
    private var failures = 0
    private var hasTried = false
    private var mayReconnect = true
    private var hasEnded = false

    init(client: Client, endpoint: Request<Void>) {
        self.client = client
        self.endpoint = endpoint
    }

    func next() async throws -> ServerSentEvent? {
        do {
            while !hasEnded {
                try Task.checkCancellation()
                if connection == nil { try await connect() }
                if let event = try await read() { return event }
                if !mayReconnect { hasEnded = true }
            }
            return nil
        } catch {
            hasEnded = true
            connection = nil
            if Task.isCancelled { return nil }
            throw error
        }
    }

    /// The connection's next event, or nil once it has ended or broken. An unfinished event is dropped with it.
    private func read() async throws -> ServerSentEvent? {
        guard var (chunks, parser) = connection.take() else { return nil }
        defer {
            lastEventID = parser.lastEventID
            retry = parser.retry ?? retry
        }
        do {
            while true {
                if let event = try parser.nextEvent() {
                    connection = (chunks, parser)
                    return event
                }
                guard let chunk = try await chunks.next() else { return nil }
                parser.append(chunk)
            }
        } catch let error as RequestError where error.isOutOfReach && mayReconnect {
            return nil
        }
    }

    /// Makes one try, after the wait that is due. `connection` stays nil if the server is out of reach.
    private func connect() async throws {
        let prepared = try PreparedRequest(endpoint, over: client.settings)
        var request = try await prepared.raw()
        if exchange(&hasTried, with: true) { try await prepared.settings.pipeline.clock.sleep(for: wait) }
        if request.cachePolicy != .offline { request.cachePolicy = .bypass }
        if request.headers[.accept]?.contains(Self.mediaType) != true { request.headers[.accept] = Self.mediaType }
        if !request.headers.contains(.cacheControl) { request.headers[.cacheControl] = "no-cache" }
        if let lastEventID { request.headers[Self.lastEventIDHeader] = lastEventID.isEmpty ? nil : lastEventID }

        let response: Response<RawBody>
        do {
            response = try await client.stream(request, settings: prepared.settings)
        } catch let error as RequestError where isWorthRetrying(error, of: request) {
            failures += 1
            return
        }
        failures = 0
        guard response.status != 204 else {
            hasEnded = true
            return
        }
        let type = response.headers[.contentType]?.fields(separatedBy: ";").first?.trimmed ?? ""
        guard type.equalsIgnoringCase(Self.mediaType) else {
            let message = "the server answered \(response.status) with the type \(type.quoted), not \(Self.mediaType)"
            var error = RequestError(.unexpectedResponse, message, request: request, mayHaveBeenSent: true)
            error.response = response.raw
            throw error
        }
        let parser = EventStreamParser(
            lastEventID: request.headers[Self.lastEventIDHeader] ?? "", limit: prepared.settings.pipeline.bodyLimit)
        connection = (response.makeAsyncIterator(), parser)
        // A write, such as a POST that is answered with events, must not be made twice.
        mayReconnect = request.isSafeToRepeat
    }

    private var wait: Duration {
        let least = max(retry, Self.backoff.lowerBound)
        guard failures > 0 else { return least }
        let most = max(least, Self.backoff.upperBound)
        return max(
            least, RetryPolicy.backoff(afterAttempt: failures, from: least, to: most, jitter: .random(in: 0...1)))
    }

    /// A certificate that does not verify is for the caller to deal with, as is a ``Deadline`` that passes before the
    /// stream has ever been open.
    private func isWorthRetrying(_ error: RequestError, of request: RawRequest) -> Bool {
        error.isOutOfReach && error.kind != .untrusted && (error.cause != .deadline || lastEventID != nil)
            && request.cachePolicy != .offline
            && (request.isSafeToRepeat || !error.mayHaveBeenSent)
    }
}

extension RawRequest {
    fileprivate var isSafeToRepeat: Bool { method.isIdempotent || headers.contains(.idempotencyKey) }
}
