import NetQueueCore
import NetQueueJobs

/// Asks a server whether a login is good, at an upstream's `identity_check`.
///
/// A 2xx proves nothing by itself: the path may be public, a captive portal may have answered, or a cookie beside a
/// forged token may be what the server accepted. So a control request without the login must be refused.
struct IdentityCheck: Sendable {
    enum Result: Sendable {
        case accepted
        /// The server said that the login is not good.
        case refused
        /// The server answered, but not in a way that settles it.
        case unproven
        /// The path also lets in a caller with no login.
        case pathIsPublic
        /// There was no answer, or an error that may pass.
        case unavailable
    }

    private let url: RawURL
    private let source: IdentitySource
    private let delivery: DeliverySettings
    private let executor: RequestExecutor

    init(path: String, source: IdentitySource, upstream: Upstream, transport: any Transport) {
        url = upstream.url(for: path)
        self.source = source
        delivery = upstream.delivery
        executor = RequestExecutor(transport: transport)
    }

    func result(for login: Login) async -> Result {
        switch source {
        case .cookie, .header:
            return await compare(login.secrets, control: Headers())
        case .basic, .jwt:
            let others = Headers(login.secrets.filter { $0.name != .authorization })
            let alone = await compare(Headers(login.secrets.filter { $0.name == .authorization }), control: Headers())
            guard !others.isEmpty, alone == .refused || alone == .unproven else { return alone }
            // Some servers want an API key as well.
            let together = await compare(login.secrets, control: others)
            return together == .pathIsPublic ? alone : together
        }
    }

    private func compare(_ secrets: Headers, control: Headers) async -> Result {
        let result = await ask(with: secrets)
        guard result == .accepted else { return result }
        switch await ask(with: control) {
        case .refused, .unproven: return .accepted
        case .accepted, .pathIsPublic: return .pathIsPublic
        case .unavailable: return .unavailable
        }
    }

    private func ask(with secrets: Headers) async -> Result {
        var request = RawRequest.probe(url, like: delivery.transfer)
        request.headers[.accept] = "*/*"
        for header in secrets { request.headers.append(header) }
        request.answerRules = delivery.answerRules
        guard let response = try? await executor.send(request) else { return .unavailable }
        if response.isUnauthorized || response.status == 403 { return .refused }
        if response.status >= 500 || response.status == 408 || response.status == 429 { return .unavailable }
        return response.isSuccess && !response.isFailureByRule ? .accepted : .unproven
    }
}
