import NetQueueCore
import NetQueueTesting

/// The network, the servers behind it, and the tokens that they accept.
final class Servers: @unchecked Sendable {
    enum Weather: CaseIterable {
        case fine, flaky, offline, untrusted, portal
    }

    static let hosts = ["a.example", "b.example"]

    var weather: [String: Weather] = [:]
    /// The identities whose tokens have expired.
    var expired: Set<String> = []
    private let model: Model
    private let threads: SimulatedThreads
    private let clock: ManualClock

    init(model: Model, threads: SimulatedThreads, clock: ManualClock) {
        (self.model, self.threads, self.clock) = (model, threads, clock)
    }

    /// A transport that goes dead with the process that it was made for.
    var transport: any Transport { Link(servers: self, restarts: model.restarts) }

    private struct Link: Transport {
        let servers: Servers
        let restarts: Int

        func send(_ request: RawRequest) async throws -> RawResponse {
            guard servers.model.restarts == restarts else { throw CancellationError() }
            return try await servers.answer(request, restarts: restarts)
        }
    }

    private func answer(_ raw: RawRequest, restarts: Int) async throws -> RawResponse {
        let weather = weather[raw.url.origin.host] ?? .flaky
        switch weather {
        case .offline: throw RequestError(.offline, "refused", request: raw)
        case .untrusted: throw RequestError(.untrusted, "expired", request: raw)
        case .portal: throw RequestError(.portal, "probe failed", request: raw)
        case .fine, .flaky: if raw.transfer.connectsOnly { return RawResponse(status: 204) }
        }
        if let name = raw.identity?.name, expired.contains(name) {
            model.count("logins needed")
            var response = RawResponse(status: 401)
            response.needsLogin = true
            return response
        }

        let request = model.arrived(raw)
        request.doubtfulArrivals += 1
        defer { if model.restarts == restarts { request.isAtServer = false } }
        try await clock.sleep(for: .milliseconds(threads.dice.pick([0, 0, 5, 300, 4000])))
        guard model.restarts == restarts else { throw CancellationError() }

        let status = weather == .fine ? 200 : threads.dice.pick([200, 200, 200, 200, 400, 429, 500, 503, 0])
        model.log("answer \(request.number): \(status)")
        request.answers.insert(status)
        if status == 400 || status == 429 { request.doubtfulArrivals -= 1 }
        guard status != 0 else {
            model.count("lost responses")
            throw RequestError(.connectionLost, "reset", request: raw, mayHaveBeenSent: true)
        }
        var response = RawResponse(status: status, text: #"{"number":\#(request.number)}"#)
        if status == 429 {
            response.headers[.retryAfter] = "7"
            request.notBefore = model.now + .seconds(7)
        }
        return response
    }
}
