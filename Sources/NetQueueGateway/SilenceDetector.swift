import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import Synchronization

/// Finds out that a gateway's server takes requests and answers none, as behind a link that drops every byte.
///
/// One request without an answer proves little, since the server may only be slow at it. So that starts a GET of the
/// upstream's `url`. If this gets no answer either, the server is silent until something is answered again.
final class SilenceDetector: Sendable {
    /// How long the GET may take before the server counts as silent.
    private static let probeWait = Duration.seconds(2)
    /// A caller that hangs up sooner than this has not waited for an answer.
    private static let shortestWait = Duration.milliseconds(400)

    private struct State {
        var upstream: Upstream
        var answeredAt = QueueTime.distantPast
        var silentSince: QueueTime?
        /// Ends when the first GET has been answered, or has had its time.
        var check: Task<Void, Never>?
        /// Sends GETs until one is answered.
        var probing: Task<Void, Never>?
    }

    private let transport: any Transport
    private let events: EventHub
    private let clock: QueueClock
    private let state: Mutex<State>

    init(upstream: Upstream, transport: any Transport, queue: JobQueue) {
        self.transport = transport
        events = queue.events
        clock = queue.traits.clock
        state = Mutex(State(upstream: upstream))
    }

    /// When the server was found to be silent, if it still is.
    var silentSince: QueueTime? { state.withLock { $0.silentSince } }

    /// Whether the server is silent. If that is just being checked, this waits for the result.
    func isSilent() async -> Bool {
        await state.withLock { $0.check }?.value
        return silentSince != nil
    }

    /// Runs an exchange with the server, and learns from how it ends.
    func observe(_ exchange: () async throws -> RawResponse) async throws -> RawResponse {
        let start = clock.now
        do {
            let response = try await exchange()
            if response.source == .network || response.source == .revalidated { noteAnswer() }
            return response
        } catch {
            let hasCallerGivenUp = error is CancellationError && clock.now - start >= Self.shortestWait
            if hasCallerGivenUp || (error as? RequestError)?.kind == .timedOut { startProbing(unansweredSince: start) }
            throw error
        }
    }

    func noteAnswer() {
        guard let upstream = reset(answeredAt: clock.now) else { return }
        Log.info("\(upstream.url.origin) is no longer silent")
    }

    /// Takes on new settings. What was known still holds if the server is the same.
    func update(_ upstream: Upstream) {
        let old = state.withLock { exchange(&$0.upstream, with: upstream) }
        if old.url.origin != upstream.url.origin { stop() }
    }

    func stop() { _ = reset(answeredAt: .distantPast) }

    /// Ends any probing. Returns the upstream if it was silent.
    private func reset(answeredAt: QueueTime) -> Upstream? {
        let old = state.withLock { exchange(&$0, with: State(upstream: $0.upstream, answeredAt: answeredAt)) }
        old.check?.cancel()
        old.probing?.cancel()
        return old.silentSince == nil ? nil : old.upstream
    }

    private func startProbing(unansweredSince start: QueueTime) {
        state.withLock { state in
            guard state.probing == nil, state.answeredAt < start else { return }
            let wait = min(Self.probeWait, state.upstream.delivery.transfer.timeout)
            state.check = Task(executorPreference: EventLoop.background) {
                guard (try? await self.clock.source.sleep(for: wait)) != nil else { return }
                self.markSilent(since: start)
            }
            state.probing = Task(executorPreference: EventLoop.background) { await self.probeUntilAnswered() }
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

    /// Any quick end will do, a refused connection too: a write that meets one is queued without being lost.
    private func probeUntilAnswered() async {
        for failures in 1... {
            let (upstream, start) = (state.withLock { $0.upstream }, clock.now)
            let delivery = upstream.delivery
            var probe = RawRequest.probe(upstream.url(for: "/"), like: delivery.transfer)
            probe.transfer.usesFreshConnection = true
            do {
                _ = try await RequestExecutor(transport: transport).send(probe)
                break
            } catch {
                if Task.isCancelled { return }
                if clock.now - start < min(Self.probeWait, probe.transfer.timeout) / 2 { break }
            }
            let shortest = min(delivery.retry.backoffMin, .seconds(1), delivery.probeMax)
            let gap = RetryPolicy.backoff(afterAttempt: failures, from: shortest, to: delivery.probeMax, jitter: 0.5)
            guard (try? await clock.source.sleep(for: gap)) != nil else { return }
        }
        noteAnswer()
    }
}
