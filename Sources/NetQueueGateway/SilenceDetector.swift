import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import Synchronization

/// Detects that a gateway's upstream is silent: it accepts requests and answers none, as behind a link that drops every
/// byte. The gateway then queues writes without trying them.
///
/// One unanswered request may only be slow, so it starts a probe, which is a GET of the upstream's `url`. If the probe
/// also times out, the upstream counts as silent until any request is answered.
final class SilenceDetector: Sendable {
    private static let probeTimeout = Duration.seconds(2)
    /// A caller that disconnects sooner than this does not count as an unanswered request.
    private static let minCallerWait = Duration.milliseconds(400)

    private struct State {
        var upstream: Upstream
        var answeredAt = QueueTime.distantPast
        var silentSince: QueueTime?
        /// Ends when the first probe is answered or times out.
        var deadline: Task<Void, Never>?
        /// Sends GETs until one is answered.
        var probing: Task<Void, Never>?
    }

    private let executor: RequestExecutor
    private let events: EventHub
    private let clock: QueueClock
    private let state: Mutex<State>

    init(_ upstream: Upstream, dependencies: Gateways.Dependencies) {
        executor = RequestExecutor(transport: dependencies.relay.transport)
        events = dependencies.queue.events
        clock = dependencies.queue.traits.clock
        state = Mutex(State(upstream: upstream))
    }

    /// When the server was found to be silent, if it still is.
    var silentSince: QueueTime? { state.withLock { $0.silentSince } }

    /// Whether the server is silent. If that is just being checked, this waits for the result.
    func isSilent() async -> Bool {
        await state.withLock { $0.deadline }?.value
        return silentSince != nil
    }

    /// Sends a request. A response ends any silence; a timeout, or a caller that gives up, starts a probe.
    func observe(_ send: () async throws -> RawResponse) async throws -> RawResponse {
        let start = clock.now
        do {
            let response = try await send()
            if response.source == .network || response.source == .revalidated { recordAnswer() }
            // The cache serves a stale copy when the server has kept the read waiting.
            if response.source == .stale, clock.now - start >= Self.minCallerWait {
                startProbing(unansweredSince: start)
            }
            return response
        } catch {
            let hasCallerGivenUp = error is CancellationError && clock.now - start >= Self.minCallerWait
            if hasCallerGivenUp || (error as? RequestError)?.kind == .timedOut { startProbing(unansweredSince: start) }
            throw error
        }
    }

    func recordAnswer() {
        if let upstream = reset(answeredAt: clock.now) { Log.info("\(upstream.url.origin) is no longer silent") }
    }

    /// Applies reloaded settings. The state is kept if the origin is the same.
    func update(_ upstream: Upstream) {
        let old = state.withLock { exchange(&$0.upstream, with: upstream) }
        if old.url.origin != upstream.url.origin { stop() }
    }

    func stop() { _ = reset(answeredAt: .distantPast) }

    /// Ends any probing. Returns the upstream if it was silent.
    private func reset(answeredAt: QueueTime) -> Upstream? {
        let old = state.withLock { exchange(&$0, with: State(upstream: $0.upstream, answeredAt: answeredAt)) }
        old.deadline?.cancel()
        old.probing?.cancel()
        return old.silentSince == nil ? nil : old.upstream
    }

    private func startProbing(unansweredSince start: QueueTime) {
        state.withLock { state in
            guard state.probing == nil, state.answeredAt < start else { return }
            let wait = min(Self.probeTimeout, state.upstream.delivery.transfer.timeout)
            state.deadline = Task {
                guard (try? await self.clock.source.sleep(for: wait)) != nil else { return }
                self.markSilent(since: start)
            }
            state.probing = Task { await self.probeUntilAnswered() }
        }
    }

    private func markSilent(since start: QueueTime) {
        let origin = state.withLock { state -> Origin? in
            guard !Task.isCancelled else { return nil }
            state.silentSince = start
            return state.upstream.url.origin
        }
        if let origin { events.warn("\(origin) does not answer, so its gateway queues writes without trying them") }
    }

    /// Probes with backoff. A quick failure, such as a refused connection, also ends the silence, because a write that
    /// fails that way is queued and not lost.
    private func probeUntilAnswered() async {
        for failures in 1... {
            let upstream = state.withLock { $0.upstream }
            let start = clock.now
            let delivery = upstream.delivery
            var probe = RawRequest.probe(upstream.url(for: "/"), like: delivery.transfer)
            probe.transfer.usesFreshConnection = true
            do {
                _ = try await executor.send(probe)
                break
            } catch {
                if Task.isCancelled { return }
                if clock.now - start < min(Self.probeTimeout, probe.transfer.timeout) / 2 { break }
            }
            let shortest = min(delivery.retry.backoffMin, .seconds(1), delivery.probeMax)
            let delay = RetryPolicy.backoff(afterAttempt: failures, from: shortest, to: delivery.probeMax, jitter: 0.5)
            guard (try? await clock.source.sleep(for: delay)) != nil else { return }
        }
        recordAnswer()
    }
}
