import FoundationEssentials
import Synchronization

extension Client {
    /// The stored copy at once, then the server's answer, and then a new one whenever a write makes it stale.
    ///
    ///     for try await response in client.updates(of: ListTodos()) { show(response.value, response.source) }
    ///
    /// While a copy stands in for a server that is out of reach, the sequence keeps trying. It throws what
    /// `send` would, after which its iterator can go on. It ends when its task is cancelled.
    public func updates<Value>(of endpoint: some Endpoint<Value>) -> LiveSequence<Response<Value>> {
        LiveSequence { [request = endpoint.mergedRequest] in UpdateSource(client: self, endpoint: request) }
    }
}

/// Fetches one request again each time that it is out of date.
private actor UpdateSource<Value: Sendable>: SequenceSource {
    private static var retryDelays: ClosedRange<Duration> { .milliseconds(500)...Duration.seconds(15) }

    /// What the handlers of other requests need in order to wake the reader.
    private final class Trigger: Sendable {
        let signal = ChangeSignal()
        /// The request's URL, and the one that it was last redirected to.
        let urls = Mutex<[RawURL]>([])
        let awaitsNetwork = Atomic(false)

        func notice(_ changes: [ResourceChange]) {
            let urls = urls.withLock { $0 }
            if changes.contains(where: { urls.contains(where: $0.covers) }) { signal.raise() }
        }
    }

    private let client: Client
    private let endpoint: Request<Value>
    private let trigger = Trigger()
    private var subscription: Cleanup?
    /// Whether the request could not be built. That ends the sequence, since no later try could do better.
    private var isUnsendable = false
    private var hasFetched = false
    /// How many fetches in a row have not brought an answer from the server.
    private var failures = 0
    /// How long the last fetch's refusal asked the client to wait, with `Retry-After`.
    private var askedWait: Duration?
    /// The body that the reader was last given, if that was a stored copy.
    private var shownCopy: Data?

    init(client: Client, endpoint: Request<Value>) {
        self.client = client
        self.endpoint = endpoint
    }

    func next() async throws -> Response<Value>? {
        if isUnsendable { return nil }
        do {
            return try await nextResponse()
        } catch  where Task.isCancelled {
            return nil
        } catch {
            // The reader may show the error in place of the copy, so the copy is news again.
            shownCopy = nil
            throw error
        }
    }

    private func nextResponse() async throws -> Response<Value>? {
        isUnsendable = true
        let prepared = try PreparedRequest(endpoint, over: client.settings)
        var request = try await prepared.raw()
        try Task.checkCancellation()
        guard request.method.isSafe else {
            throw RequestError(.invalidRequest, "updates repeats its request, so that cannot be a \(request.method)")
        }
        isUnsendable = false
        let policy = request.cachePolicy
        if subscription == nil {
            subscribe(to: request.url, settings: prepared.settings)
            if let copy = await storedCopy(for: request, prepared) {
                hasFetched = policy == .offline
                shownCopy = copy.raw.body.data
                return copy
            }
        }
        if policy == .standard || policy == .revalidate { request.cachePolicy = .refresh }
        while await isDue(on: prepared.settings.pipeline.clock) {
            let response = try await fetch(request, prepared)
            let copy = response.isCopy ? response.raw.body.data : nil
            if exchange(&shownCopy, with: copy) != copy || copy == nil { return response }
        }
        return nil
    }

    private func subscribe(to url: RawURL, settings: RequestSettings) {
        trigger.urls.withLock { $0 = [url] }
        let target = ChangeTarget(cache: settings.pipeline.steps.cache, fallback: client.observers.watchers)
        let stopWatching = target.watchers.add { [trigger] in trigger.notice($0) }
        let traces = client.observeDirectly { [trigger, hasCache = target.cache != nil] trace in
            guard let response = trace.response else { return }
            // A cache reports writes itself, once it has outdated its copies.
            if !hasCache { trigger.notice(trace.request.changes(given: response)) }
            // Another request has got through, so there is no need to wait for the next try.
            if trace.error == nil, response.isSuccess, response.source == .network || response.source == .revalidated,
                trigger.awaitsNetwork.exchange(false, ordering: .relaxed)
            {
                trigger.signal.raise()
            }
        }
        subscription = Cleanup { [observers = client.observers] in
            stopWatching()
            traces.cancel()
            observers.updateDeliveryFollowers()
        }
        client.observers.updateDeliveryFollowers()
    }

    /// Waits until there is a reason to fetch. Returns false if the task is cancelled.
    private func isDue(on clock: any TimeSource) async -> Bool {
        guard exchange(&hasFetched, with: true) else { return true }
        guard failures > 0 else { return await trigger.signal.wait(atMost: nil, on: clock) }
        let backoff = RetryPolicy.backoff(
            afterAttempt: failures, from: Self.retryDelays.lowerBound, to: Self.retryDelays.upperBound,
            jitter: .random(in: 0...1))
        return await trigger.signal.wait(atMost: max(backoff, askedWait ?? .zero), on: clock)
    }

    private func fetch(_ request: RawRequest, _ prepared: PreparedRequest<Value>) async throws -> Response<Value> {
        let policy = request.cachePolicy
        askedWait = nil
        trigger.awaitsNetwork.store(false, ordering: .relaxed)
        failures = policy == .offline ? 0 : failures + 1
        defer { trigger.awaitsNetwork.store(failures > 0 && askedWait == nil, ordering: .relaxed) }
        do {
            let response = try await client.response(to: request, prepared)
            trigger.urls.withLock { $0 = [request.url, response.url] }
            if !response.isCopy || (policy == .preferCache && response.source == .cache) { failures = 0 }
            return response
        } catch let error as RequestError {
            if let refusal = error.response {
                askedWait = RetryPolicy.retryAfter(in: refusal.headers, now: prepared.settings.pipeline.clock.now)
            }
            // The cache has not seen a timeout that is the `Deadline`'s.
            guard error.kind == .timedOut, let copy = await storedCopy(for: request, prepared) else { throw error }
            return copy
        }
    }

    /// The copy that would be served offline. One that the request cannot read, as from an older release, is none.
    private func storedCopy(for request: RawRequest, _ prepared: PreparedRequest<Value>) async -> Response<Value>? {
        guard prepared.settings.pipeline.steps.cache != nil, ![.reload, .bypass].contains(request.cachePolicy) else {
            return nil
        }
        var request = request
        request.cachePolicy = .offline
        return try? await prepared.send(request)
    }
}

extension Response {
    /// Whether it came from the cache without the server's confirmation.
    fileprivate var isCopy: Bool { source == .cache || source == .stale }
}
