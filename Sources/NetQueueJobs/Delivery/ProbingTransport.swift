import NetQueueCore
import NetQueueSystem
import Synchronization

/// A transport that uses upstreams' `probe` URLs to catch captive portals which answer 200.
///
/// Over plain http anything can answer, so the probe is fetched before a request, unless it has just passed, and
/// again after the answer, before that is believed. Over https only the server can answer, so the probe is just the
/// first thing sent after a failure. Concurrent requests share probes.
package final class ProbingTransport: Transport {
    private struct ProbeState {
        var passedAt: Duration?
        var running: (startedAt: Duration, task: Task<Void, any Error>)?
    }

    private static let freshness = Duration.seconds(1)

    private let transport: any Transport
    private let time: any TimeSource
    private let settings = Mutex<QueueSettings?>(nil)
    private let probes = Mutex<[Upstream.Probe: ProbeState]>([:])

    package init(_ transport: any Transport, time: any TimeSource = SystemTime()) {
        self.transport = transport
        self.time = time
    }

    /// Takes on new upstreams, and forgets which probes have passed.
    package func update(_ new: QueueSettings) {
        settings.withLock { $0 = new.upstreams.values.contains { $0.probe != nil } ? new : nil }
        probes.withLock { $0 = [:] }
    }

    package func send(_ request: RawRequest) async throws -> RawResponse {
        guard !request.transfer.publicOnly, let probe = settings.withLock({ $0?.upstream(above: request.url)?.probe })
        else { return try await transport.send(request) }

        let isSecure = request.url.origin.isSecure
        try await check(probe, for: request, since: isSecure ? .zero : time.uptime - Self.freshness)
        let response: RawResponse
        do {
            response = try await transport.send(request)
        } catch {
            // A request that the metered link held back says nothing of portals, and another probe would cost bytes.
            if (error as? RequestError)?.cause != .link { probes.withLock { $0[probe]?.passedAt = nil } }
            throw error
        }
        guard !isSecure, !request.transfer.connectsOnly else { return response }
        do {
            // The request may have used up the link's budget, and its answer must be checked all the same.
            var answered = request
            answered.transfer.linkUse = .always
            try await check(probe, for: answered, since: time.uptime)
        } catch var error as RequestError where error.kind == .portal {
            error.mayHaveBeenSent = true
            throw error
        } catch is RequestError {
            // A portal would have answered. The link has merely dropped since the server did.
        }
        return response
    }

    /// Returns once a probe that started no earlier than `since` has passed.
    private func check(_ probe: Upstream.Probe, for request: RawRequest, since: Duration) async throws {
        let task = probes.withLock { probes -> Task<Void, any Error>? in
            if let passedAt = probes[probe]?.passedAt, passedAt > since { return nil }
            if let running = probes[probe]?.running, running.startedAt > since { return running.task }
            let startedAt = time.uptime
            let task = Task {
                try await self.fetch(probe, like: request, startedAt: startedAt)
            }
            probes[probe, default: ProbeState()].running = (startedAt, task)
            return task
        }
        try await task?.value
    }

    private func fetch(_ probe: Upstream.Probe, like original: RawRequest, startedAt: Duration) async throws {
        var hasPassed = false
        defer {
            probes.withLock { probes in
                probes[probe]?.passedAt = hasPassed ? startedAt : nil
                if probes[probe]?.running?.startedAt == startedAt { probes[probe]?.running = nil }
            }
        }
        let status: Int
        do {
            status = try await RequestExecutor(transport: transport).send(.probe(probe.url, like: original.transfer))
                .status
        } catch var error as RequestError {
            if error.kind != .untrusted { error.kind = .offline }
            throw error.asFailedProbe(before: original)
        }
        guard status == probe.status else {
            throw RequestError(.portal, "its probe answered \(status), not \(probe.status)", request: original)
        }
        hasPassed = true
    }
}
