import NetQueueCore
import NetQueueTesting

/// The network, the servers behind it, and the tokens that they accept.
final class Servers: @unchecked Sendable {
    enum Weather: CaseIterable {
        case fine, flaky, offline, untrusted, portal
        /// A portal redirects everything to its own page. Over https it fails the certificate's check instead.
        case redirectingPortal
        /// A front end answers for the server, which a rule calls `offline`.
        case maintenance
        /// Connections are taken, and no answer ever comes.
        case silent
    }

    /// What a server that is reached can answer.
    enum Answer {
        case accepted, invalid, tooMany, overQuota, broken, unavailable, lost
        /// The work is done, and a 303 points to its result on another port.
        case seeOther
        /// A 200 that a rule calls `retry`.
        case notOK
        /// A 410 that a rule calls `pause`.
        case gone

        var status: Int {
            switch self {
            case .accepted, .notOK: 200
            case .seeOther: 303
            case .invalid: 400
            case .overQuota: 403
            case .gone: 410
            case .tooMany: 429
            case .broken: 500
            case .unavailable: 503
            case .lost: 0
            }
        }
    }

    static let hosts = ["a.example", "b.example"]
    static let groups = ["red", "green", "blue"]
    static let rules = [
        AnswerRule(status: 200, json: ["/ok": false], means: .retry),
        AnswerRule(status: 503, body: "maintenance", means: .offline),
        AnswerRule(status: 410, means: .pause),
    ]

    /// The second host speaks plain http, where a portal can answer in its place.
    static func origin(of host: String) -> Origin { Origin(isSecure: host == hosts[0], host: host) }

    var weather: [String: Weather] = [:] {
        didSet { if weather != oldValue { model.weatherChanged() } }
    }
    /// The identities whose tokens have expired.
    var expired: Set<String> = []
    /// How many connections each host has refused.
    var refusals: [String: Int] = [:]
    private let model: Model
    private let threads: SimulatedThreads
    private let clock: ManualClock

    init(model: Model, threads: SimulatedThreads, clock: ManualClock) {
        (self.model, self.threads, self.clock) = (model, threads, clock)
    }

    /// A transport that goes dead with the process that it was made for.
    var transport: any Transport { RequestExecutor(transport: Link(servers: self, restarts: model.restarts)) }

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
        case .offline:
            refusals[raw.url.origin.host, default: 0] += 1
            throw RequestError(.offline, "refused", request: raw)
        case .untrusted: throw RequestError(.untrusted, "expired", request: raw)
        case .portal: throw RequestError(.portal, "probe failed", request: raw)
        case .redirectingPortal where raw.url.origin.isSecure: throw RequestError(.untrusted, "portal", request: raw)
        case _ where raw.transfer.connectsOnly: return RawResponse(status: 204)
        case .redirectingPortal:
            if raw.method != .get { model.intercepted(raw) }
            return RawResponse(status: 302, headers: [.location: "http://portal.example/"])
        case .maintenance:
            model.count("maintenance pages")
            return RawResponse(status: 503, text: "down for maintenance")
        case .silent where raw.method == .get: throw try await timeout(of: raw)
        case .fine, .flaky, .silent: if raw.method == .get { return RawResponse(status: 404) }
        }
        if weather != .silent, let name = raw.identity?.name, expired.contains(name) {
            model.count("logins needed")
            var response = RawResponse(status: 401)
            response.needsLogin = true
            return response
        }

        let request = model.arrived(raw)
        request.doubtfulArrivals += 1
        defer { if model.restarts == restarts { request.isAtServer = false } }
        if weather == .silent { throw try await timeout(of: raw) }
        try await clock.sleep(for: .milliseconds(threads.dice.pick([0, 0, 5, 300, 4000])))
        guard model.restarts == restarts else { throw CancellationError() }

        let faults: [Answer] = [.invalid, .tooMany, .overQuota, .broken, .unavailable, .lost, .seeOther, .notOK]
        let usual = Array(repeating: Answer.accepted, count: 7) + faults
        let answer = weather == .fine ? .accepted : threads.dice.chance(2) ? .gone : threads.dice.pick(usual)
        return try give(answer, to: request, raw: raw)
    }

    private func timeout(of raw: RawRequest) async throws -> RequestError {
        try await clock.sleep(for: .seconds(5))
        model.count("timeouts")
        return RequestError(.timedOut, "nothing moved", request: raw, mayHaveBeenSent: true)
    }

    private func give(_ answer: Answer, to request: Model.Request, raw: RawRequest) throws -> RawResponse {
        model.log("answer \(request.number): \(answer)")
        model.count("\(answer) answers")
        request.answers.append(answer)
        if (400..<500).contains(answer.status) { request.doubtfulArrivals -= 1 }
        guard answer != .lost else { throw RequestError(.connectionLost, "reset", request: raw, mayHaveBeenSent: true) }
        var response = RawResponse(
            status: answer.status, text: #"{"number":\#(request.number),"ok":\#(answer != .notOK)}"#)
        if answer == .seeOther { response.headers[.location] = "http://\(request.host):8080/done" }
        if answer == .tooMany || answer == .overQuota {
            response.headers[.retryAfter] = "7"
            request.notBefore = model.now + .seconds(7)
        }
        return response
    }
}
